//! All in which OpenCL C and CUDA C differ.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    OpenCl,
    Cuda,
}

const OPENCL: &str = "\
#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef long i64; typedef ulong u64;
#define GLOBAL __global
#define SHARED __local
#define RESTRICT restrict
#define FUNCTION static
#define ITEM(axis, name) get_global_id(axis)
#define LANE(axis, name) get_local_id(axis)
#define GROUP(axis, name) get_group_id(axis)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define F32_OF(bits) as_float((u32)(bits))
#define BITS_OF_F32(value) as_uint(value)
#define LOWEST_BIT(word) (63 - clz((u64)(word) & -(u64)(word)))
";

const CUDA: &str = "\
typedef signed char i8; typedef long long i64; typedef unsigned long long u64;
#define GLOBAL
#define SHARED __shared__
#define RESTRICT __restrict__
#define FUNCTION static __device__
#define ITEM(axis, name) ((i64)blockIdx.name * blockDim.name + threadIdx.name)
#define LANE(axis, name) threadIdx.name
#define GROUP(axis, name) blockIdx.name
#define BARRIER() __syncthreads()
#define F32_OF(bits) __uint_as_float((u32)(bits))
#define BITS_OF_F32(value) __float_as_uint(value)
#define LOWEST_BIT(word) (__ffsll(word) - 1)
";

impl Dialect {
    fn choose(self, opencl: &'static str, cuda: &'static str) -> &'static str {
        if self == Dialect::OpenCl { opencl } else { cuda }
    }

    pub(super) fn prelude(self) -> &'static str {
        self.choose(OPENCL, CUDA)
    }

    /// What a text with `f64` needs beside that.
    pub(super) fn doubles(self) -> &'static str {
        self.choose(
            "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n\
             #define F64_OF(bits) as_double((u64)(bits))\n\
             #define BITS_OF_F64(value) as_ulong(value)",
            "#define F64_OF(bits) __longlong_as_double((i64)(bits))\n\
             #define BITS_OF_F64(value) ((u64)__double_as_longlong(value))",
        )
    }

    /// Likewise for one that can fail.
    pub(super) fn atomics(self) -> &'static str {
        self.choose(
            "#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable\n#define LOWER atom_min",
            "#define LOWER atomicMin",
        )
    }

    /// The body of a function that gives `a * b + c`, rounded once where that is faster.
    pub(super) fn mul_add(self) -> &'static str {
        self.choose("\n#pragma OPENCL FP_CONTRACT ON\nreturn a * b + c;", "return fma(a, b, c);")
    }

    /// What comes before the name of a kernel, whose groups may have a fixed side.
    pub(super) fn kernel(self, group: Option<usize>) -> String {
        match (self, group) {
            (Dialect::OpenCl, None) => "__kernel void".into(),
            (Dialect::OpenCl, Some(side)) => {
                format!("__kernel __attribute__((reqd_work_group_size({side}, {side}, 1))) void")
            }
            (Dialect::Cuda, _) => "extern \"C\" __global__ __launch_bounds__(256) void".into(),
        }
    }
}
