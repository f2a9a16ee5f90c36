//! Scalar programs, each as a kernel and as the same Rust.

pub const N_BODY: &str = "
    for _ in 0..steps {
        for i in 0..len(m) {
            for j in i + 1..len(m) {
                let (dx, dy, dz) = (x[i,0] - x[j,0], x[i,1] - x[j,1], x[i,2] - x[j,2])
                let squared = dx * dx + dy * dy + dz * dz
                let scale = 0.01 / (squared * sqrt(squared))
                let (a, b) = (m[j] * scale, m[i] * scale)
                v[i,0] -= dx * a; v[i,1] -= dy * a; v[i,2] -= dz * a
                v[j,0] += dx * b; v[j,1] += dy * b; v[j,2] += dz * b
            }
        }
        for i in 0..len(m) {
            x[i,0] += 0.01 * v[i,0]; x[i,1] += 0.01 * v[i,1]; x[i,2] += 0.01 * v[i,2]
        }
    }";

pub fn n_body(steps: i64, m: &[f64], x: &mut [[f64; 3]], v: &mut [[f64; 3]]) {
    for _ in 0..steps {
        for i in 0..m.len() {
            for j in i + 1..m.len() {
                let d = [0, 1, 2].map(|axis| x[i][axis] - x[j][axis]);
                let squared = d[0] * d[0] + d[1] * d[1] + d[2] * d[2];
                let scale = 0.01 / (squared * squared.sqrt());
                let (a, b) = (m[j] * scale, m[i] * scale);
                (0..3).for_each(|axis| v[i][axis] -= d[axis] * a);
                (0..3).for_each(|axis| v[j][axis] += d[axis] * b);
            }
        }
        for (x, v) in x.iter_mut().zip(&*v) {
            (0..3).for_each(|axis| x[axis] += 0.01 * v[axis]);
        }
    }
}

pub const MANDELBROT: &str = "
    fn escape(a, b) {
        let (mut x, mut y) = (0.0, 0.0)
        for step in 0..200 {
            if x * x + y * y > 4 { return step }
            (x, y) = (x * x - y * y + a, 2 * x * y + b)
        }
        200
    }
    image[i,j] = escape(re[j], im[i])";

pub fn mandelbrot(re: &[f64], im: &[f64], image: &mut [i64]) {
    fn escape(a: f64, b: f64) -> i64 {
        let (mut x, mut y) = (0.0, 0.0);
        for step in 0..200 {
            if x * x + y * y > 4.0 {
                return step;
            }
            (x, y) = (x * x - y * y + a, 2.0 * x * y + b);
        }
        200
    }
    for (row, &b) in image.chunks_mut(re.len()).zip(im) {
        row.iter_mut().zip(re).for_each(|(pixel, &a)| *pixel = escape(a, b));
    }
}

pub const NEWTON: &str = "
    fn root(a) {
        let mut r = a + 1
        while r * r - a > 1e-10 { r = (r + a / r) / 2 }
        r
    }
    y[i] = root(x[i])";

pub fn newton(x: &[f64], y: &mut Vec<f64>) {
    let root = |&a: &f64| {
        let mut r = a + 1.0;
        while r * r - a > 1e-10 {
            r = (r + a / r) / 2.0;
        }
        r
    };
    y.clear();
    y.extend(x.iter().map(root));
}

pub const STATE_AS_VECTOR: &str = "
    x = start
    for step in 0..100000 {
        let y[i] += A[i,j] * x[j]
        x[i] = y[i] + 1
    }
    x";

pub const STATE_AS_SCALARS: &str = "
    (a, b) = (start[0], start[1])
    for step in 0..100000 {
        (a, b) = (A[0,0] * a + A[0,1] * b + 1, A[1,0] * a + A[1,1] * b + 1)
    }
    [a, b]";

pub const ARGMAX: &str = "(_[i], at[i]) argmax= (A[i,j], j)";

pub const ARGMAX_IN_TWO_PASSES: &str =
    "m[i] max= A[i,j]; at[i] min= if A[i,j] == m[i] { j } else { len(A, 1) }";

pub const TRIDIAGONAL: &str = "
    fn thomas(below: f64[n], middle: f64[n], above: f64[n], right: f64[n]) {
        let (mut ratio, mut x) = ([0.0; n], [0.0; n])
        let (mut r, mut y) = (0.0, 0.0)
        for i in 0..n {
            let pivot = middle[i] - below[i] * r
            (r, y) = (above[i] / pivot, (right[i] - below[i] * y) / pivot)
            ratio[i] = r
            x[i] = y
        }
        for i in (0..n - 1).rev() {
            y = x[i] - ratio[i] * y
            x[i] = y
        }
        x
    }
    thomas(below, middle, above, right)";

/// The caller keeps `ratio`, so that no call allocates.
pub fn tridiagonal([below, middle, above, right]: [&[f64]; 4], ratio: &mut [f64], x: &mut [f64]) {
    let (n, mut r, mut y) = (x.len(), 0.0, 0.0);
    for i in 0..n {
        let pivot = middle[i] - below[i] * r;
        (r, y) = (above[i] / pivot, (right[i] - below[i] * y) / pivot);
        (ratio[i], x[i]) = (r, y);
    }
    for i in (0..n - 1).rev() {
        y = x[i] - ratio[i] * y;
        x[i] = y;
    }
}

pub const RK4: &str = "
    fn lorenz((x, y, z)) = (10 * (y - x), x * (28 - z) - y, x * y - 8.0 / 3.0 * z)
    fn rk4(f, y, h) {
        let a = f(y)
        let b = f(y + h / 2 * a)
        let c = f(y + h / 2 * b)
        let d = f(y + h * c)
        y + h / 6 * (a + 2 * b + 2 * c + d)
    }
    let mut y = (1.0, 1.0, 1.0)
    for _ in 0..steps { y = rk4(lorenz, y, h) }
    [y.0, y.1, y.2]";

pub fn rk4(steps: i64, h: f64) -> [f64; 3] {
    let f = |[x, y, z]: [f64; 3]| [10.0 * (y - x), x * (28.0 - z) - y, x * y - 8.0 / 3.0 * z];
    let along = |y: [f64; 3], h: f64, k: [f64; 3]| [0, 1, 2].map(|at| y[at] + h * k[at]);
    let mut y = [1.0; 3];
    for _ in 0..steps {
        let a = f(y);
        let b = f(along(y, h / 2.0, a));
        let c = f(along(y, h / 2.0, b));
        let d = f(along(y, h, c));
        y = along(y, h / 6.0, [0, 1, 2].map(|at| a[at] + 2.0 * b[at] + 2.0 * c[at] + d[at]));
    }
    y
}

/// A program of about `count` statements of one kind, with the inputs `x`, a vector, and `s`.
pub fn long(kind: &str, count: usize) -> String {
    let statement = |n: usize| match (kind, n % 10) {
        ("tensors", _) => format!("x[i] = x[i] * {n}.5 + s"),
        ("mixed", 0) => format!("if s > {n} {{ x[{n} % len(x)] = s }}"),
        ("mixed", 3) => format!("for i in 0..len(x) {{ s = s * 0.5 + x[i] * {n}.5 }}"),
        ("mixed", 6) => format!("x[{n} % len(x)] += s"),
        _ => format!("s = s * {n}.5 + x[0]"),
    };
    (0..count).map(|n| statement(n) + "\n").collect::<String>() + "x[0] + s"
}
