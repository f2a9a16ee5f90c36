//! Random programs, on random types, layouts and extents, against the interpreter.
//!
//! `REDPOLL_SEEDS=0..50000` runs more of them. The values are small whole numbers, and are kept
//! so, which makes float arithmetic exact in any order.

use fastrand::Rng;
use redpoll::Property::*;
use redpoll::{DType, ErrorKind, Jit, Tensor};

use crate::support::*;

const INDICES: [&str; 3] = ["i", "j", "k"];

/// A tensor, with the index that each axis goes by.
#[derive(Clone)]
struct Named {
    name: String,
    axes: Vec<usize>,
}

struct Writer {
    rng: Rng,
    tensors: Vec<Named>,
    /// The indices that the statement being written may use.
    indices: Vec<usize>,
    /// The index that leaves out its first and last value, and so may be shifted by one.
    inner: Option<usize>,
    /// Whether values may be complex, and so have no order.
    is_complex: bool,
}

impl Writer {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.rng.choice(choices).unwrap().clone()
    }

    fn read(&mut self) -> String {
        let fits = |tensor: &&Named| tensor.axes.iter().all(|axis| self.indices.contains(axis));
        let candidates: Vec<_> = self.tensors.iter().filter(fits).cloned().collect();
        let recent = candidates.len().saturating_sub(if self.rng.bool() { 2 } else { 99 });
        let Named { name, axes } = self.pick(&candidates[recent..]);
        if axes.is_empty() {
            return name;
        }
        let padded = self.rng.u8(..6) == 0;
        let subscript = |(axis, &index): (usize, &usize)| match (self.rng.u8(..12), INDICES[index])
        {
            (0..6, index) if padded => format!("{index} + {}", self.rng.i8(-2..=2)),
            (2..8, text) if self.inner == Some(index) => {
                format!("{text} + {}", self.rng.i8(-1..=1))
            }
            (0, index) => format!("len({name}, {axis}) - 1 - {index}"),
            (1, index) => format!("({index} * 5 + 1) % len({name}, {axis})"),
            (_, index) => index.into(),
        };
        let read = format!(
            "{name}[{}]",
            axes.iter().enumerate().map(subscript).collect::<Vec<_>>().join(", ")
        );
        if padded { format!("pad({read}, true)") } else { read }
    }

    fn value(&mut self, depth: u32) -> String {
        if depth == 0 {
            return match self.rng.u8(..10) {
                0 => self.rng.u8(..4).to_string(),
                1 if !self.indices.is_empty() => {
                    format!("({} & 3)", INDICES[self.pick(&self.indices.clone())])
                }
                _ => self.read(),
            };
        }
        let [a, b] = [(); 2].map(|()| {
            let depth = self.rng.u32(..depth);
            self.value(depth)
        });
        let kind = self.rng.u8(..14);
        let [a, b] = [a, b].map(|value| match kind {
            7..13 if self.is_complex => format!("{}({value})", self.pick(&["real", "imag"])),
            3 if self.is_complex => format!("conj({value})"),
            _ => value,
        });
        match kind {
            0..3 => format!("({a} + {b})"),
            3 => format!("({a} - 1 * {b})"),
            4..7 => format!("(tame({a}) * tame({b}))"),
            7 => format!("{}({a}, {b})", self.pick(&["min", "max", "least"])),
            8 => format!(
                "if {a} {} {b} {{ {} }} else {{ {} }}",
                self.pick(&["<", "<=", "==", "!="]),
                self.value(depth - 1),
                self.value(0)
            ),
            9 => {
                format!(
                    "(tame({a}) as {})",
                    self.pick(&["f32", "f64", "i32", "i64", "u8", "bool", "i8", "u16", "f16"])
                )
            }
            10 => format!("(if {b} as i32 != 0 {{ {a} as i32 / {b} as i32 }} else {{ 1 }})"),
            11 => format!("halve({a})"),
            12 => format!("(tanh({a}) > 0.1)"),
            _ => format!("-(-({a} + 0))"),
        }
    }

    fn statement(&mut self, number: usize) -> String {
        self.indices = (0..3).filter(|_| self.rng.u8(..3) > 0).collect();
        self.rng.shuffle(&mut self.indices);
        let kept = if self.rng.bool() {
            self.indices.len()
        } else {
            self.rng.usize(..=self.indices.len())
        };
        let mut target = Named { name: format!("t{number}"), axes: self.indices[..kept].to_vec() };
        let earlier: Vec<_> =
            self.tensors.iter().filter(|tensor| tensor.axes == target.axes).cloned().collect();
        let updates = !earlier.is_empty() && self.rng.u8(..3) == 0;
        if updates {
            target = self.pick(&earlier);
        }
        // A new tensor must get its full extents.
        let partial = &self.indices[if updates { 0 } else { kept }..];
        self.inner = self.rng.choice(partial).copied().filter(|_| self.rng.u8(..3) == 0);
        let depth = self.rng.u32(..4);
        let mut body = format!("tame({})", self.value(depth));
        // A plain read gives each index its extent, and a product of them invites factoring.
        for index in self.indices.clone() {
            body = format!("{body} {} v{index}[{}]", self.pick(&["+", "*", "*"]), INDICES[index]);
        }
        let reducer = if kept == self.indices.len() && self.rng.u8(..4) > 0 {
            ""
        } else {
            self.pick(
                &["last", "+", "+", "+", "max", "min", "least"]
                    [..if self.is_complex { 4 } else { 7 }],
            )
        };
        let subscript = |&index: &usize| match updates && self.rng.u8(..5) == 0 {
            true => format!("{} * 2 % len(v{index})", INDICES[index]),
            false => INDICES[index].into(),
        };
        let subscripts: Vec<_> = target.axes.iter().map(subscript).collect();
        let range = self.inner.map_or(String::new(), |index| {
            format!(" for {} in 1..len(v{index}) - 1", INDICES[index])
        });
        let left = if kept == 0 {
            target.name.clone()
        } else {
            format!("{}[{}]", target.name, subscripts.join(", "))
        };
        self.tensors.push(target);
        format!("{left} {reducer}= {body}{range}")
    }
}

pub fn jit() -> Jit {
    let jit = Jit::new().unwrap();
    // Wrapped unsigned values and infinite identities would make later float sums inexact.
    let tame = "fn tame(x) = if x > 9 { 3 } else if x < 0 && x + 9 < 0 { 2 } else { x }; fn tame(x: bool) = x
fn tame(z: c32) = complex(tame(real(z)), tame(imag(z))); fn tame(z: c64) = complex(tame(real(z)), tame(imag(z)))";
    jit.define(&format!("{tame}; fn least(a, b) = if a < b {{ a }} else {{ b }}; fn last(a, b) = if b != 0 {{ b }} else {{ a }}")).unwrap();
    jit.declare("least", [Associative, Commutative, Identity(f64::INFINITY.into())]).unwrap();
    jit.declare("last", [Associative, Identity(0.into())]).unwrap();
    jit.define_fn("halve", |x: f64| (x / 2.0).floor()).unwrap();
    jit
}

/// Returns whether the program was well typed.
pub fn check(jit: &Jit, seed: u64) -> bool {
    let mut rng = Rng::with_seed(seed);
    let extents =
        [(); 3].map(|()| *rng.choice(&[0, 1, 2, 3, 4, 5, 7, 8, 9, 11, 16, 19, 35]).unwrap());
    let extents = if extents.iter().product::<usize>() > 3000 {
        [extents[0], 3, extents[2]]
    } else {
        extents
    };
    let main = *rng.choice(&[DType::F64, DType::F32, DType::I32, DType::I64]).unwrap();
    let main = if rng.u8(..3) == 0 { rng.choice(NEWER_DTYPES).unwrap() } else { main };
    let shapes: [(&str, &[usize]); 8] = [
        ("v0", &[0]),
        ("v1", &[1]),
        ("v2", &[2]),
        ("c", &[]),
        ("A", &[0, 1]),
        ("B", &[1, 2]),
        ("C", &[2, 0]),
        ("T", &[0, 1, 2]),
    ];
    let (mut tensors, mut inputs) = (Vec::new(), Vec::<Result<Tensor, Laid>>::new());
    for (name, axes) in shapes {
        let shape: Vec<_> = axes.iter().map(|&axis| extents[axis]).collect();
        let dtype = if name.starts_with('v') || rng.u8(..4) > 0 {
            main
        } else {
            *rng.choice(&[DType::Bool, DType::U8, DType::I32, DType::F32, DType::F64]).unwrap()
        };
        let dense = small(&mut rng, dtype, &shape);
        inputs.push(match (rng.u8(..6), &shape[..]) {
            (0, &[rows, columns]) => Ok(sparse(&mut rng, dtype, [rows, columns])),
            (1 | 2, _) => Err(Laid::scrambled(&mut rng, &dense)),
            _ => Ok(dense),
        });
        tensors.push(Named { name: name.into(), axes: axes.to_vec() });
    }
    let mut writer = Writer {
        rng: rng.fork(),
        tensors,
        indices: Vec::new(),
        inner: None,
        is_complex: main.is_complex(),
    };
    let statements: Vec<_> = (0..rng.usize(1..=5)).map(|number| writer.statement(number)).collect();
    let text = format!("// seed {seed}\n{}", statements.join("\n"));
    let mut outputs: Vec<_> = writer.tensors[shapes.len()..]
        .iter()
        .rev()
        .enumerate()
        .filter(|(at, _)| *at == 0 || rng.u8(..4) == 0)
        .map(|(_, tensor)| tensor.name.clone())
        .collect();
    outputs.sort();
    outputs.dedup();

    let suite = Suite::with(jit, &text, Match::Equal, |options| {
        options.inputs(shapes.map(|shape| shape.0)).outputs(&outputs)
    });
    let views: Vec<_> =
        inputs.iter().map(|input| input.as_ref().map_or_else(Laid::view, Tensor::view)).collect();
    match suite.check(&views) {
        Ok(_) if outputs.len() == 1 && rng.u8(..3) == 0 => {
            drop(suite.check_buffer(&mut rng, &views, None))
        }
        Ok(_) => {}
        Err(error) => {
            // The back ends have agreed on it. A negative number that became unsigned can overflow a narrow sum.
            let overflows =
                error.kind() == ErrorKind::Arithmetic && error.message().contains("does not fit");
            assert!(overflows || error.kind() == ErrorKind::Type, "{text}\n{error}");
            return false;
        }
    }
    true
}

#[test]
fn random_programs_agree_with_the_interpreter() {
    let (jit, seeds) = (jit(), seeds(300));
    let well_typed = seeds.clone().filter(|&seed| check(&jit, seed)).count();
    assert!(well_typed * 10 >= seeds.count() * 8, "only {well_typed} programs were well typed");
}
