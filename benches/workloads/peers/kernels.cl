// Rows as OpenCL kernels written by hand. Each takes the inputs' arrays, the result, room for partial sums, and three sizes.
// `T` is the type of the elements.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define IN(name) __global const T* restrict name
#define REST __global T* restrict out, __global T* restrict partials, long m, long n, long depth
#define CSR __global const uint* restrict starts, __global const uint* restrict columns, IN(values)

__kernel void fused(IN(x), IN(z), REST) {
    long i = get_global_id(0);
    if (i < m) out[i] = (T)2.5 * x[i] + (T)0.5 * z[i] - x[i] * z[i];
}

__kernel void maths(IN(x), IN(z), REST) {
    long i = get_global_id(0);
    if (i < m) out[i] = exp(-x[i] * x[i]) * sin(z[i]) + log(1 + x[i] * x[i]);
}

__kernel void stencil(IN(a), REST) {
    long j = get_global_id(0), i = get_global_id(1), row = n + 2;
    if (j < n && i < m)
        out[i * n + j] = (T)0.25 * (a[i * row + j + 1] + a[(i + 2) * row + j + 1] + a[(i + 1) * row + j] + a[(i + 1) * row + j + 2]);
}

// Each item takes a stretch, in eight lanes.
__kernel void distance_parts(IN(x), IN(z), REST) {
    long each = (depth + get_global_size(0) - 1) / get_global_size(0), i = get_global_id(0) * each, end = min(i + each, depth);
    T8 sums = 0;
    for (; i + 8 <= end; i += 8) {
        T8 d = vload8(0, x + i) - vload8(0, z + i);
        sums += d * d;
    }
    T sum = sums.s0 + sums.s1 + sums.s2 + sums.s3 + sums.s4 + sums.s5 + sums.s6 + sums.s7;
    for (; i < end; i++) sum += (x[i] - z[i]) * (x[i] - z[i]);
    partials[get_global_id(0)] = sum;
}

__kernel void distance_total(IN(x), IN(z), REST) {
    T sum = 0;
    for (int part = 0; part < 16; part++) sum += partials[part];
    out[0] = sum;
}

// A group of 16 by 16 items takes 64 by 64 elements, and its operands pass through local memory.
#define TILED(name, START, STEP)                                                                                 \
    __kernel __attribute__((reqd_work_group_size(16, 16, 1))) void name(IN(a), IN(b), REST) {                    \
        __local T left[16][65], right[16][65];                                                                   \
        long x = get_local_id(0), y = get_local_id(1), row = get_group_id(1) * 64, column = get_group_id(0) * 64; \
        T sums[4][4];                                                                                            \
        _Pragma("unroll") for (int cell = 0; cell < 16; cell++) sums[cell / 4][cell % 4] = START;                \
        for (long first = 0; first < depth; first += 16) {                                                       \
            _Pragma("unroll") for (int part = 0; part < 64; part += 16) {                                        \
                left[x][y + part] = a[min(row + y + part, m - 1) * depth + min(first + x, depth - 1)];           \
                right[y][x + part] = b[min(first + y, depth - 1) * n + min(column + x + part, n - 1)];           \
            }                                                                                                    \
            barrier(CLK_LOCAL_MEM_FENCE);                                                                        \
            for (long k = 0; k < min(16L, depth - first); k++)                                                   \
                _Pragma("unroll") for (int cell = 0; cell < 16; cell++) {                                        \
                    T p = left[k][y + cell / 4 * 16], q = right[k][x + cell % 4 * 16], s = sums[cell / 4][cell % 4]; \
                    sums[cell / 4][cell % 4] = STEP;                                                             \
                }                                                                                                \
            barrier(CLK_LOCAL_MEM_FENCE);                                                                        \
        }                                                                                                        \
        _Pragma("unroll") for (int cell = 0; cell < 16; cell++) {                                                \
            long i = row + y + cell / 4 * 16, j = column + x + cell % 4 * 16;                                    \
            if (i < m && j < n) out[i * n + j] = sums[cell / 4][cell % 4];                                       \
        }                                                                                                        \
    }
TILED(matmul, 0, s + p * q)

__kernel void spmv(CSR, IN(x), REST) {
    long i = get_global_id(0);
    if (i >= m) return;
    T sum = 0;
    for (uint entry = starts[i]; entry < starts[i + 1]; entry++) sum += values[entry] * x[columns[entry]];
    out[i] = sum;
}
