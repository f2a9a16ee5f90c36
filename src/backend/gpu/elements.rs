//! Element types in C: their names, constants, casts and forms in memory. A half float is held as the `f32` of the same value.

use rustc_hash::FxHashSet;

use super::Dialect;
use crate::tensor::DType::{self, BF16, Bool, F16, F32, F64};
use crate::tensor::Scalar;

/// The definitions that the kernels have asked for, each after those that it needs.
pub(super) struct Helpers {
    pub dialect: Dialect,
    text: String,
    names: FxHashSet<String>,
}

impl Helpers {
    pub fn new(dialect: Dialect) -> Helpers {
        let common = "typedef unsigned char u8; typedef short i16; typedef unsigned short u16;\n\
                      typedef int i32; typedef unsigned int u32; typedef float f32;\n";
        Helpers { dialect, text: [dialect.prelude(), common].concat(), names: FxHashSet::default() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    pub fn into_text(self) -> String {
        self.text
    }

    /// Adds a definition, unless there is one of this name.
    pub fn define(&mut self, name: &str, text: impl FnOnce(&mut Helpers) -> String) {
        if !self.has(name) {
            let text = text(self) + "\n";
            self.text += &text;
            self.names.insert(name.into());
        }
    }

    /// A call of a function, whose parameters are `a`, `b` and `c`, and have one type.
    pub fn call(
        &mut self,
        name: &str,
        [from, to]: [DType; 2],
        args: &[&str],
        body: impl FnOnce(&mut Helpers) -> String,
    ) -> String {
        let name = format!("{name}_{from}");
        self.define(&name, |this| {
            let (from, to) = (this.held(from), this.held(to));
            let params =
                ["a", "b", "c"][..args.len()].iter().map(|param| format!("{from} {param}"));
            format!("FUNCTION {to} {name}({}) {{ {} }}", crate::error::list(params), body(this))
        });
        format!("{name}({})", args.join(", "))
    }

    /// The type of a variable.
    pub fn held(&mut self, dtype: DType) -> &'static str {
        match dtype {
            F16 | BF16 => return "f32",
            F64 => self
                .define("f64", |this| format!("{}\ntypedef double f64;", this.dialect.doubles())),
            _ if dtype.is_complex() => self.define(dtype.name(), |this| {
                format!("typedef struct {{ {} re, im; }} {dtype};", this.held(dtype.real()))
            }),
            _ => {}
        }
        dtype.name()
    }

    /// The type of an element in memory.
    pub fn stored(&mut self, dtype: DType) -> &'static str {
        match dtype {
            Bool => "u8",
            F16 | BF16 => "u16",
            _ => self.held(dtype),
        }
    }

    pub fn constant(&mut self, value: Scalar) -> String {
        let dtype = value.dtype();
        let ty = self.held(dtype);
        match value {
            Scalar::Bool(truth) => truth.to_string(),
            Scalar::F32(number) if number.is_finite() => format!("({number:e}f)"),
            Scalar::F64(number) if number.is_finite() => format!("({number:e})"),
            Scalar::F32(_) | Scalar::F64(_) => {
                self.float_of(dtype, &format!("{:#x}", value.to_bits()))
            }
            _ if dtype.is_half() => self.constant(value.cast(F32)),
            _ if dtype.is_complex() => {
                let [re, im] = value.parts().map(|part| self.constant(part));
                self.complex(dtype, &re, &im)
            }
            _ if value.to_i128().unsigned_abs() < 1 << 31 => format!("({ty}){}", value.to_i128()),
            _ => format!("({ty}){:#x}", value.to_i128() as u64),
        }
    }

    pub fn float(&mut self, dtype: DType, value: f64) -> String {
        self.constant(Scalar::from_float(dtype, value))
    }

    /// The `f32` or `f64` with these bits.
    pub fn float_of(&mut self, dtype: DType, bits: &str) -> String {
        format!("{}_OF({bits})", self.held(dtype).to_uppercase())
    }

    pub fn bits_of(&mut self, dtype: DType, value: &str) -> String {
        format!("BITS_OF_{}({value})", self.held(dtype).to_uppercase())
    }

    pub fn complex(&mut self, dtype: DType, re: &str, im: &str) -> String {
        self.call("complex", [dtype.real(), dtype], &[re, im], |_| {
            format!("{dtype} z; z.re = a; z.im = b; return z;")
        })
    }

    /// The value of an element in memory.
    pub fn loaded(&mut self, dtype: DType, element: &str) -> String {
        match dtype {
            Bool => format!("{element} != 0"),
            BF16 => format!("F32_OF((u32){element} << 16)"),
            F16 => self.call("f16_of", [DType::U16, F16], &[element], |_| {
                "u32 size = a & 0x7fff;\n  \
                 f32 value = size < 0x400 ? size / 16777216.0f : F32_OF((size << 13) + (size < 0x7c00 ? 112 << 23 : 224 << 23));\n  \
                 return a >> 15 ? -value : value;"
                    .into()
            }),
            _ => element.into(),
        }
    }

    /// The element in memory for a value.
    pub fn element(&mut self, dtype: DType, value: &str) -> String {
        match dtype {
            BF16 => format!("(u16)(BITS_OF_F32({value}) >> 16)"),
            F16 => self.call("bits_of", [F16, DType::U16], &[value], |_| {
                "u32 bits = BITS_OF_F32(a), size = bits & 0x7fffffff;\n  \
                 return (bits >> 31 << 15) | (size < 113 << 23 ? (u32)(fabs(a) * 16777216.0f) \
                 : size < 255 << 23 ? (size >> 13) - (112 << 10) : a == a ? 0x7c00 : 0x7e00);"
                    .into()
            }),
            _ => value.into(),
        }
    }

    /// The value in the low bytes of some words.
    pub fn of_words(&mut self, dtype: DType, words: &[String]) -> String {
        match dtype {
            F32 | F64 => self.float_of(dtype, &words[0]),
            _ if dtype.is_complex() => {
                let high = words.get(1).cloned().unwrap_or_else(|| format!("{} >> 32", words[0]));
                let [re, im] = [&words[0], &high].map(|bits| self.float_of(dtype.real(), bits));
                self.complex(dtype, &re, &im)
            }
            _ => {
                let element = format!("({}){}", self.stored(dtype), words[0]);
                self.loaded(dtype, &element)
            }
        }
    }

    /// Rounds an `f32` or an `f64` to a half float. Adding a power of two whose last place is that of the result rounds the rest away.
    pub fn round_to(&mut self, half: DType, from: DType, value: &str) -> String {
        self.call(&format!("round_to_{half}"), [from, half], &[value], |this| {
            if (from, half) == (F32, BF16) {
                return "u32 bits = BITS_OF_F32(a);\n  \
                        return F32_OF(a == a ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 << 16 : 0x7fc00000);"
                    .into();
            }
            let (top, spare) = (half.greatest_exponent(), (from.digits() - half.digits()) as i32);
            let [least, beyond, shift, infinity] =
                [1 - top, top + 1, spare, i32::MAX].map(|power| this.float(from, 2f64.powi(power)));
            let exponent = format!("{} & {}", this.bits_of(from, "a"), this.bits_of(from, &infinity));
            format!(
                "{from} pivot = fmin(fmax({}, {least}), {beyond}) * {shift}, size = fabs(a) + pivot - pivot;\n  \
                 return (f32)copysign(size >= {beyond} ? {infinity} : size, a);",
                this.float_of(from, &exponent)
            )
        })
    }

    /// A cast with Rust's meaning.
    pub fn cast(&mut self, from: DType, to: DType, value: &str) -> String {
        let ty = self.held(to);
        match (from, to) {
            _ if from == to => value.into(),
            (_, Bool) if from.is_complex() => format!("{value}.re != 0 || {value}.im != 0"),
            (_, Bool) => format!("{value} != 0"),
            _ if to.is_complex() => {
                let [re, im] = match from.is_complex() {
                    true => ["re", "im"].map(|part| self.cast(from.real(), to.real(), &format!("{value}.{part}"))),
                    false => [self.cast(from, to.real(), value), "0".into()],
                };
                self.complex(to, &re, &im)
            }
            _ if from.is_complex() => self.cast(from.real(), to, &format!("{value}.re")),
            (F64, _) if to.is_half() => self.round_to(to, F64, value),
            _ if to.is_half() => self.round_to(to, F32, &format!("(f32){value}")),
            _ if from.is_float() && to.is_integer() => {
                self.call(&format!("{to}_from"), [from.computed(), to], &[value], |this| {
                    let bounds = [f64::NEG_INFINITY, f64::INFINITY].map(|bound| Scalar::from_float(to, bound));
                    let [floor, ceiling] = bounds.map(|bound| this.float(from.computed(), bound.to_f64()));
                    let [least, greatest] = bounds.map(|bound| this.constant(bound));
                    format!("return a != a ? ({ty})0 : a <= {floor} ? {least} : a >= {ceiling} ? {greatest} : ({ty})a;")
                })
            }
            _ => format!("({ty}){value}"),
        }
    }
}
