//! The primitives in C, with the interpreter's meaning wherever C has another or none.

use super::elements::Helpers;
use crate::tensor::DType;
use crate::world::Prim;

fn symbol(prim: Prim) -> Option<&'static str> {
    Some(match prim {
        Prim::Add => "+",
        Prim::Sub => "-",
        Prim::Mul => "*",
        Prim::Div => "/",
        Prim::Rem => "%",
        Prim::And => "&",
        Prim::Or => "|",
        Prim::Xor => "^",
        Prim::Eq => "==",
        Prim::Ne => "!=",
        Prim::Lt => "<",
        Prim::Le => "<=",
        Prim::Gt => ">",
        Prim::Ge => ">=",
        _ => return None,
    })
}

impl Helpers {
    /// The operands have the type `dtype`. Each is a name or a constant, so it may be repeated.
    pub fn primitive(&mut self, prim: Prim, dtype: DType, args: &[&str]) -> String {
        let (a, b) = (args[0], args[args.len() - 1]);
        match symbol(prim) {
            _ if dtype.is_complex() => self.on_complex(prim, dtype, a, b),
            Some(symbol) if prim.is_comparison() => format!("{a} {symbol} {b}"),
            _ if dtype.is_half() => {
                let wide = self.on_floats(prim, DType::F32, args);
                self.round_to(dtype, DType::F32, &wide)
            }
            _ if dtype.is_float() => self.on_floats(prim, dtype, args),
            _ => self.on_integers(prim, dtype, a, b),
        }
    }

    fn on_floats(&mut self, prim: Prim, dtype: DType, args: &[&str]) -> String {
        let name = match (prim, symbol(prim)) {
            (Prim::Rem, _) => "fmod".into(),
            (_, Some(symbol)) => return format!("{} {symbol} {}", args[0], args[1]),
            (Prim::Neg, _) => return format!("-{}", args[0]),
            (Prim::Complex, _) => return self.complex(prim.result(dtype), args[0], args[1]),
            // Either order gives the same bits, but for zeros and NaN. Joining those bits gives the right zero, or a NaN.
            (Prim::Min | Prim::Max, _) => {
                return self.call(&prim.to_string(), [dtype; 2], args, |this| {
                    let [first, second] = match prim {
                        Prim::Min => ["a < b ? a : b", "b < a ? b : a"],
                        _ => ["-(a > b ? a : b)", "-(b > a ? b : a)"],
                    }
                    .map(|choice| this.bits_of(dtype, choice));
                    let sign = if prim == Prim::Min { "" } else { "-" };
                    format!(
                        "return {sign}{};",
                        this.float_of(dtype, &format!("{first} | {second}"))
                    )
                });
            }
            (Prim::Abs, _) => "fabs".into(),
            (Prim::Round, _) => "rint".into(),
            _ => prim.to_string(),
        };
        format!("{name}({})", args.join(", "))
    }

    /// They wrap by being computed without a sign.
    fn on_integers(&mut self, prim: Prim, dtype: DType, a: &str, b: &str) -> String {
        let (wide, bits, is_signed) =
            (if dtype.size() == 8 { "u64" } else { "u32" }, dtype.bits(), dtype.is_signed());
        let negated = format!("({dtype})-({wide}){a}");
        match (prim, symbol(prim)) {
            (Prim::Add | Prim::Sub | Prim::Mul, Some(symbol)) => {
                format!("({dtype})(({wide}){a} {symbol} ({wide}){b})")
            }
            (Prim::Div, _) if is_signed => format!("{b} == -1 ? {negated} : {a} / {b}"),
            (Prim::Rem, _) if is_signed => format!("{b} == -1 ? 0 : {a} % {b}"),
            (_, Some(symbol)) => format!("{a} {symbol} {b}"),
            (Prim::Min, _) => format!("{a} < {b} ? {a} : {b}"),
            (Prim::Max, _) => format!("{a} < {b} ? {b} : {a}"),
            (Prim::Neg, _) => negated,
            (Prim::Abs, _) if is_signed => format!("{a} < 0 ? {negated} : {a}"),
            (Prim::Abs, _) => a.into(),
            (Prim::Not, _) if dtype == DType::Bool => format!("!{a}"),
            (Prim::Not, _) => format!("({dtype})~{a}"),
            (Prim::Shl, _) => format!("(u64){b} < {bits} ? ({dtype})(({wide}){a} << {b}) : 0"),
            (Prim::Shr, _) if is_signed => format!("{a} >> ((u64){b} < {bits} ? {b} : {})", bits - 1),
            (Prim::Shr, _) => format!("(u64){b} < {bits} ? {a} >> {b} : 0"),
            (Prim::Pow, _) => self.call("pow", [dtype; 2], &[a, b], |_| {
                format!(
                    "{wide} power = 1, square = a;\n  \
                     for ({wide} left = b; left; left >>= 1) {{ power *= left & 1 ? square : 1; square *= square; }}\n  \
                     return ({dtype})power;"
                )
            }),
            _ => unreachable!("{prim} is not defined on integers"),
        }
    }

    fn on_complex(&mut self, prim: Prim, dtype: DType, a: &str, b: &str) -> String {
        let [re, im] = match (prim, symbol(prim)) {
            (Prim::Add | Prim::Sub, Some(symbol)) => {
                ["re", "im"].map(|part| format!("{a}.{part} {symbol} {b}.{part}"))
            }
            (Prim::Mul, _) => [
                format!("{a}.re * {b}.re - {a}.im * {b}.im"),
                format!("{a}.re * {b}.im + {a}.im * {b}.re"),
            ],
            (Prim::Neg, _) => [format!("-{a}.re"), format!("-{a}.im")],
            (Prim::Conj, _) => [format!("{a}.re"), format!("-{a}.im")],
            (Prim::Div, _) => return self.quotient(dtype, a, b),
            (Prim::Real, _) => return format!("{a}.re"),
            (Prim::Imag, _) => return format!("{a}.im"),
            (Prim::Eq, _) => return format!("{a}.re == {b}.re && {a}.im == {b}.im"),
            (Prim::Ne, _) => return format!("{a}.re != {b}.re || {a}.im != {b}.im"),
            _ => unreachable!("{prim} is not defined on complex numbers"),
        };
        self.complex(dtype, &re, &im)
    }

    /// The interpreter's steps.
    fn quotient(&mut self, dtype: DType, a: &str, b: &str) -> String {
        self.call("quotient", [dtype; 2], &[a, b], |this| {
            let part = dtype.real();
            let large = this.float(part, 2f64.powi(part.greatest_exponent()));
            let [turned_a, turned_b] = ["a", "b"].map(|z| this.complex(dtype, &format!("{z}.im"), &format!("-{z}.re")));
            let result = this.complex(dtype, "(a.re + a.im * ratio) / divisor", "(a.im - a.re * ratio) / divisor");
            format!(
                "if (fabs(b.re) < fabs(b.im)) {{ a = {turned_a}; b = {turned_b}; }}\n  \
                 if (fabs(a.re) >= {large} || fabs(a.im) >= {large} || fabs(b.re) >= {large} || fabs(b.im) >= {large})\n    \
                 {{ a.re /= 2; a.im /= 2; b.re /= 2; b.im /= 2; }}\n  \
                 {part} ratio = b.im == 0 ? 0 : b.im / b.re, divisor = b.re + b.im * ratio;\n  \
                 return {result};"
            )
        })
    }

    pub fn mul_add(&mut self, dtype: DType, [a, b, c]: [&str; 3]) -> String {
        self.call("mul_add", [dtype; 2], &[a, b, c], |this| {
            if !dtype.is_complex() {
                return this.dialect.mul_add().into();
            }
            let [re, im] =
                [["re", "-a.im", "b.im"], ["im", "a.im", "b.re"]].map(|[part, left, right]| {
                    let first = this.mul_add(
                        dtype.real(),
                        ["a.re", &format!("b.{part}"), &format!("c.{part}")],
                    );
                    this.mul_add(dtype.real(), [left, right, &first])
                });
            format!("return {};", this.complex(dtype, &re, &im))
        })
    }
}
