//! Complex numbers, each as two machine values: its real and its imaginary part.

use super::{Parts, Translator};
use crate::backend::cpu::machine::{Address, Motion, Op, Type};
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

impl Translator<'_> {
    pub(super) fn complex_arithmetic(&mut self, prim: Prim, [a, b]: Parts, [c, d]: Parts) -> Parts {
        match prim {
            Prim::Add | Prim::Sub => [[a, c], [b, d]].map(|pair| self.b.prim(prim, &pair)),
            Prim::Mul => {
                let [ac, bd, ad, bc] =
                    [[a, c], [b, d], [a, d], [b, c]].map(|[x, y]| self.b.mul(x, y));
                [self.b.sub(ac, bd), self.b.add(ad, bc)]
            }
            Prim::Div => self.quotient([a, b], [c, d]),
            Prim::Neg => [self.negate(a), self.negate(b)],
            Prim::Conj => [a, self.negate(b)],
            Prim::Real => [a; 2],
            Prim::Imag => [b; 2],
            Prim::Eq | Prim::Ne => {
                let tests = [[a, c], [b, d]].map(|pair| self.b.prim(prim, &pair));
                [self.b.prim(if prim == Prim::Eq { Prim::And } else { Prim::Or }, &tests); 2]
            }
            _ => unreachable!("{prim} is not defined on complex numbers"),
        }
    }

    pub(super) fn complex_mul_add(&mut self, [[a, b], [c, d], [x, y]]: [Parts; 3]) -> Parts {
        let (x, y, minus_b) = (self.b.mul_add(a, c, x), self.b.mul_add(a, d, y), self.negate(b));
        [self.b.mul_add(minus_b, d, x), self.b.mul_add(b, c, y)]
    }

    /// The interpreter's steps, without its branches.
    fn quotient(&mut self, [a, b]: Parts, [c, d]: Parts) -> Parts {
        let sizes = [a, b, c, d].map(|part| self.magnitude(part));
        let turns = self.b.lt(sizes[2], sizes[3]);
        let [zero, half, one, large] =
            [0.0, 0.5, 1.0, 2f64.powi(self.b.ty(a).dtype.greatest_exponent())]
                .map(|value| self.b.float(a, value));
        let tests = sizes.map(|size| self.b.le(large, size));
        let is_large = tests[1..].iter().fold(tests[0], |any, &test| self.b.or(any, test));
        let scale = self.b.select(is_large, half, one);
        let turned = [b, self.negate(a), d, self.negate(c)];
        let [a, b, c, d] = std::array::from_fn(|at| {
            let part = self.b.select(turns, turned[at], [a, b, c, d][at]);
            self.b.mul(part, scale)
        });
        let (is_zero, ratio) = (self.b.eq(d, zero), self.b.div(d, c));
        let ratio = self.b.select(is_zero, zero, ratio);
        let [ar, br, dr] = [a, b, d].map(|part| self.b.mul(part, ratio));
        let divisor = self.b.add(c, dr);
        [self.b.add(a, br), self.b.sub(b, ar)].map(|part| self.b.div(part, divisor))
    }

    /// A cast from or to a complex type.
    pub(super) fn complex_cast(&mut self, [re, im]: Parts, from: DType, to: DType) -> Parts {
        let re = self.cast(re, from.real(), to.real());
        if !from.is_complex() {
            return [re, self.b.constant(Scalar::zero(to.real()))];
        }
        match to {
            DType::Bool => {
                let im = self.cast(im, from.real(), to);
                [self.b.or(re, im); 2]
            }
            _ if to.is_complex() => [re, self.cast(im, from.real(), to.real())],
            _ => [re; 2],
        }
    }

    /// The type of the registers that some elements fill as they lie in memory, and the address of each.
    fn interleaved(&mut self, ty: Type, address: Address) -> (Type, Vec<Address>) {
        let (part, bytes) = (ty.dtype.real(), ty.lanes * ty.dtype.size());
        let each = if ty.is_vector() { self.b.unit().vector_bytes() } else { part.size() };
        let index = self.b.add(address.index, address.index);
        let at =
            |offset: usize| Address { index, offset: address.offset + offset as i32, ..address };
        (
            Type { dtype: part, lanes: each / part.size() },
            (0..bytes).step_by(each).map(at).collect(),
        )
    }

    pub(super) fn load_complex(&mut self, ty: Type, address: Address) -> Parts {
        let (whole, addresses) = self.interleaved(ty, address);
        let loaded = Vec::from_iter(
            addresses.into_iter().map(|at| self.b.load(whole, at, None, Motion::Volatile)),
        );
        let both = [loaded[0], loaded[loaded.len() - 1]];
        if !ty.is_vector() {
            return both;
        }
        [0, 1].map(|part| {
            let picked = self.b.emit(Op::Alternate(part), whole, &both, Motion::Free);
            self.b.swap_middle(picked, ty.with(whole.dtype))
        })
    }

    pub(super) fn store_complex(&mut self, ty: Type, mut parts: Parts, address: Address) {
        let (whole, addresses) = self.interleaved(ty, address);
        if ty.is_vector() {
            let spread = parts.map(|part| self.b.swap_middle(part, whole));
            parts =
                [0, 1].map(|half| self.b.emit(Op::Interleave(half), whole, &spread, Motion::Free));
        }
        for (value, at) in parts.into_iter().zip(addresses) {
            self.b.store(whole.dtype, value, at, None);
        }
    }
}
