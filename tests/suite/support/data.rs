//! Test data of any type, in any layout.

use fastrand::Rng;
use redpoll::{Complex, DType, Element, Scalar, Tensor, View, ViewMut};

pub const DTYPES: [DType; 8] = [
    DType::Bool,
    DType::U8,
    DType::I32,
    DType::U32,
    DType::I64,
    DType::U64,
    DType::F32,
    DType::F64,
];

/// The types that are computed in others.
pub const NEWER_DTYPES: [DType; 7] =
    [DType::I8, DType::I16, DType::U16, DType::F16, DType::BF16, DType::C32, DType::C64];

pub fn all_dtypes() -> impl Iterator<Item = DType> + Clone {
    DTYPES.into_iter().chain(NEWER_DTYPES)
}

/// Evaluates an expression with `$t` standing for the Rust type of a `DType`.
macro_rules! typed {
    ($dtype:expr, $t:ident => $body:expr) => {
        $crate::support::typed!(@ $dtype, $t, $body, Bool bool, U8 u8, I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64,
            I8 i8, I16 i16, U16 u16, F16 redpoll::f16, BF16 redpoll::bf16, C32 redpoll::Complex<f32>, C64 redpoll::Complex<f64>)
    };
    (@ $dtype:expr, $t:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $(redpoll::DType::$variant => {
                type $t = $type;
                $body
            })*
            #[allow(unreachable_patterns)]
            _ => unreachable!(),
        }
    };
}
pub(crate) use typed;

/// Converts with `as`.
pub trait Sample: Element {
    fn from_f64(value: f64) -> Self;
    /// The values at which operations on this type go wrong.
    fn edges() -> Vec<Self>;
}

impl Sample for bool {
    fn from_f64(value: f64) -> bool {
        value > 0.0
    }

    fn edges() -> Vec<bool> {
        vec![false, true]
    }
}

macro_rules! samples {
    ($($integer:ty),*; $($float:ty),*) => {
        $(impl Sample for $integer {
            fn from_f64(value: f64) -> Self {
                value as i64 as Self
            }

            fn edges() -> Vec<Self> {
                let small = [0i64, 1, 2, 3, 7, 8, 31, 32, 63, 64, 200, -1, -2, -7, (1 << 24) + 1, (1 << 53) + 1, (1 << 60) + (1 << 36) + 1];
                let large = [Self::MIN, Self::MIN + 1, Self::MAX, Self::MAX - 1, Self::MAX / 2, Self::MAX / 2 + 1, Self::MAX / 2 + 2];
                small.iter().map(|&value| value as Self).chain(large).collect()
            }
        })*
        $(impl Sample for $float {
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            fn edges() -> Vec<Self> {
                let sizes = [0.0, 0.5, 1.0, 1.5, 2.5, 3.0, 255.5, (1u64 << 31) as Self, (1u64 << 32) as Self, (1u64 << 63) as Self, 1.5e19, 1e30];
                let extremes = [Self::MIN_POSITIVE, Self::MIN_POSITIVE / 8.0, Self::MAX, Self::INFINITY];
                sizes.iter().chain(&extremes).flat_map(|&size| [size, -size]).chain([Self::NAN]).collect()
            }
        })*
    };
}
samples!(u8, i8, u16, i16, i32, u32, i64, u64; f32, f64);

macro_rules! halves {
    ($($half:ty),*) => {$(
        impl Sample for $half {
            fn from_f64(value: f64) -> Self {
                <$half>::from_f64(value)
            }

            fn edges() -> Vec<Self> {
                let own = [Self::MAX, Self::MIN, Self::MIN_POSITIVE, Self::MIN_POSITIVE_SUBNORMAL, Self::ONE + Self::EPSILON];
                f32::edges().into_iter().map(Self::from_f32).chain(own).collect()
            }
        }
    )*};
}
halves!(redpoll::f16, redpoll::bf16);

impl<T: Sample> Sample for Complex<T>
where
    Complex<T>: Element,
{
    /// The numbers that serve as fills stay real.
    fn from_f64(value: f64) -> Self {
        let imaginary =
            if value.is_finite() && value != 0.0 && value != 1.0 { 1.0 - value } else { 0.0 };
        Complex::new(T::from_f64(value), T::from_f64(imaginary))
    }

    fn edges() -> Vec<Self> {
        let parts = [0.0, -0.0, -1.5, 1e30, f64::INFINITY, f64::NAN].map(T::from_f64);
        parts.iter().flat_map(|&re| parts.map(|im| Complex::new(re, im))).collect()
    }
}

pub fn tensor<T: Element>(values: &[T], shape: &[usize]) -> Tensor {
    Tensor::new(values.to_vec(), shape).unwrap()
}

pub fn vector<T: Element>(values: &[T]) -> Tensor {
    tensor(values, &[values.len()])
}

pub fn filled(dtype: DType, shape: &[usize], mut value: impl FnMut() -> f64) -> Tensor {
    typed!(dtype, T => Tensor::new((0..shape.iter().product()).map(|_| T::from_f64(value())).collect(), shape).unwrap())
}

/// Small whole numbers, on which float arithmetic is exact in any order.
pub fn small(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    filled(dtype, shape, || rng.i32(-3..=4).into())
}

pub fn elements(view: &View<'_>) -> Vec<Scalar> {
    typed!(view.dtype(), T => view.to_vec::<T>().unwrap().into_iter().map(Scalar::from).collect())
}

/// A tensor's elements, laid out with other strides in a larger buffer.
#[derive(Clone)]
pub struct Laid {
    buffer: Tensor,
    shape: Vec<usize>,
    pub strides: Vec<isize>,
    offset: usize,
}

impl Laid {
    /// Permutes, reverses and spreads the axes at random. The gaps hold a value that no test uses.
    pub fn scrambled(rng: &mut Rng, tensor: &Tensor) -> Laid {
        let shape = tensor.shape().to_vec();
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if rng.bool() {
            rng.shuffle(&mut order);
        }
        let (mut strides, mut span, mut offset) = (vec![0; shape.len()], 1, 8);
        for axis in order {
            let stride = span * if rng.u8(..4) == 0 { 2 } else { 1 };
            let reversed = rng.u8(..5) == 0;
            strides[axis] = if reversed { -(stride as isize) } else { stride as isize };
            offset += if reversed { stride * shape[axis].saturating_sub(1) } else { 0 };
            span = stride * shape[axis].max(1) + rng.usize(..3);
        }
        let mut laid =
            Laid { buffer: filled(tensor.dtype(), &[span + 16], || 77.0), shape, strides, offset };
        let positions = laid.positions();
        typed!(tensor.dtype(), T => {
            let buffer = laid.buffer.as_mut_slice::<T>().unwrap();
            positions.into_iter().zip(tensor.to_vec::<T>().unwrap()).for_each(|(at, value)| buffer[at] = value);
        });
        laid
    }

    fn positions(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.strides).fold(
            vec![self.offset],
            |starts, (&extent, &stride)| {
                starts
                    .iter()
                    .flat_map(|start| {
                        (0..extent).map(move |at| start.wrapping_add_signed(at as isize * stride))
                    })
                    .collect()
            },
        )
    }

    pub fn view(&self) -> View<'_> {
        typed!(self.buffer.dtype(), T => View::strided(self.buffer.as_slice::<T>().unwrap(), &self.shape, &self.strides, self.offset).unwrap())
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let Laid { buffer, shape, strides, offset } = self;
        typed!(buffer.dtype(), T => ViewMut::strided(buffer.as_mut_slice::<T>().unwrap(), shape, strides, *offset).unwrap())
    }

    /// The elements of the buffer that are not the tensor's.
    pub fn gaps(&self) -> Vec<Scalar> {
        let mut all: Vec<_> = elements(&self.buffer.view()).into_iter().map(Some).collect();
        self.positions().into_iter().for_each(|at| all[at] = None);
        all.into_iter().flatten().collect()
    }
}

/// A random CSR matrix with empty rows and explicit zeros, in one of four index layouts.
pub fn sparse(rng: &mut Rng, dtype: DType, [rows, columns]: [usize; 2]) -> Tensor {
    let (mut starts, mut indices) = (vec![0usize], Vec::new());
    for _ in 0..rows {
        let density = *rng.choice(&[0, 2, 5, 10]).unwrap();
        indices.extend((0..columns).filter(|_| rng.u8(..10) < density));
        starts.push(indices.len());
    }
    let values = small(rng, dtype, &[indices.len()]);
    let narrow = |array: &[usize]| array.iter().map(|&entry| entry as i32).collect::<Vec<_>>();
    typed!(dtype, T => {
        let (shape, values) = ([rows, columns], values.to_vec::<T>().unwrap());
        match rng.u8(..3) {
            0 => Tensor::csr(shape, starts, indices, values),
            1 => Tensor::csr(shape, starts, narrow(&indices), values),
            _ => Tensor::csr(shape, narrow(&starts), narrow(&indices), values),
        }
        .unwrap()
    })
}
