//! Random kernels, formats, fills and operators, against the interpreter.
//!
//! The values are small whole numbers, so that arithmetic is exact in any order. A program of one
//! statement also gets NaN and infinities, since no temporary leaves their outcome open.

use fastrand::Rng;
use redpoll::Property::*;
use redpoll::{Complex, DType, Format, Jit, Level, Tensor};

use super::{any_format, scattered};
use crate::support::*;

const INDICES: [&str; 3] = ["i", "j", "k"];
const SPARSE: [(&str, &[usize]); 8] = [
    ("u", &[0]),
    ("v", &[1]),
    ("w", &[2]),
    ("A", &[0, 1]),
    ("B", &[1, 2]),
    ("C", &[0, 2]),
    ("D", &[1, 0]),
    ("T", &[0, 1, 2]),
];

struct Writer {
    rng: Rng,
    /// Each with the index whose extent each axis has.
    tensors: Vec<(String, Vec<usize>)>,
    indices: Vec<usize>,
    /// The indices that have a plain use in this statement.
    plain: Vec<usize>,
    /// The index that leaves out its first and last value, and so may be shifted by one.
    inner: Option<usize>,
    is_cubic: bool,
    /// Whether every extent is at least 2.
    is_roomy: bool,
    is_float: bool,
    is_wild: bool,
}

impl Writer {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.rng.choice(choices).unwrap().clone()
    }

    fn index(&mut self) -> usize {
        self.pick(&self.indices.clone())
    }

    fn read(&mut self) -> String {
        let fits =
            |axes: &[usize]| self.is_cubic || axes.iter().all(|axis| self.indices.contains(axis));
        let mut candidates: Vec<_> =
            self.tensors.iter().filter(|tensor| fits(&tensor.1)).cloned().collect();
        candidates.sort_by_key(|tensor| tensor.1.len().min(2));
        let from = if self.rng.bool() { candidates.len() / 2 } else { 0 };
        let (name, axes) = self.pick(&candidates[from..]);
        let (is_padded, is_odd) = (self.rng.u8(..8) == 0, self.rng.u8(..4) == 0);
        let subscript = |(axis, &own): (usize, &usize)| {
            let index = if self.indices.contains(&own) && !(self.is_cubic && self.rng.u8(..4) == 0)
            {
                own
            } else {
                self.index()
            };
            let (text, other) = (INDICES[index], INDICES[self.index()]);
            match self.rng.u8(..8) {
                0..3 if is_padded => format!("{text} + {}", self.rng.i8(-2..=2)),
                3 if is_padded => format!("{} * {text} - {}", self.rng.u8(2..=3), self.rng.u8(..3)),
                4 if is_padded => format!("{text} + {other} - shift"),
                0..4 if self.inner == Some(index) => format!("{text} + {}", self.rng.i8(-1..=1)),
                4 if is_odd => format!("len({name}, {axis}) - 1 - {text}"),
                5 | 6 if is_odd => format!("p{index}[{text}]"),
                _ => {
                    self.plain.extend((!is_padded).then_some(index));
                    text.into()
                }
            }
        };
        let read = format!(
            "{name}[{}]",
            axes.iter().enumerate().map(subscript).collect::<Vec<_>>().join(", ")
        );
        if is_padded { format!("pad({read}, {})", self.pick(&["0", "0", "1"])) } else { read }
    }

    fn dense(&mut self) -> String {
        let index = self.index();
        format!("d{index}[{}]", INDICES[index])
    }

    fn condition(&mut self) -> String {
        let [a, b] = [(); 2].map(|()| INDICES[self.index()]);
        let relation = self.pick(&["<", "<=", "==", "!=", ">", ">="]);
        match self.rng.u8(..10) {
            0..3 => format!("{a} {relation} {b} + {}", self.rng.i8(-1..=2)),
            3 => format!("abs({a} - {b}) {relation} {}", self.pick(&["1", "shift"])),
            4 => format!("{} * {a} {relation} {b} + shift", self.rng.i8(-3..=3)),
            5 => format!("{} {relation} 1", self.dense()),
            6 => {
                format!("({} {} {})", self.condition(), self.pick(&["&&", "||"]), self.condition())
            }
            7 => format!("{} {relation} {}", self.read(), self.dense()),
            _ => format!("{} {relation} {}", self.read(), self.rng.u8(..2)),
        }
    }

    fn value(&mut self, depth: u32) -> String {
        if depth == 0 {
            return match self.rng.u8(..16) {
                0 => self.dense(),
                _ => self.read(),
            };
        }
        let (first, second) = (self.value(depth - 1), self.rng.u32(..depth));
        match self.rng.u8(..24) {
            0..8 => format!("({first} * {})", self.value(second)),
            8..12 => format!("({first} {} {})", self.pick(&["+", "-"]), self.value(second)),
            12 | 13 => format!(
                "{}({first}, {})",
                self.pick(&["min", "max", "times", "plus"]),
                self.value(second)
            ),
            14..17 => format!("(if {} {{ {first} }} else {{ 0 }})", self.condition()),
            17 => {
                format!("(if {} {{ {} }} else {{ {first} }})", self.condition(), self.value(second))
            }
            18 | 19 => format!("({first} {} {})", self.pick(&["*", "*", "+"]), self.dense()),
            20 if self.is_float && self.is_wild => {
                format!("({first} / {})", if self.rng.bool() { "c".into() } else { self.dense() })
            }
            21 => format!("({first} {} {})", self.pick(&["+", "*"]), self.pick(&["1", "c"])),
            _ => format!("{}({first})", self.pick(&["abs", "-", "twice"])),
        }
    }

    /// `bound` has the axes of the left side, if that has a value already.
    fn statement(&mut self, name: &str, bound: Option<Vec<usize>>) -> String {
        self.indices = bound.clone().unwrap_or_else(|| vec![self.rng.usize(..3)]);
        for index in 0..3 {
            if !self.indices.contains(&index) && self.rng.u8(..5) > 1 {
                self.indices.push(index);
            }
        }
        let rank = if self.rng.bool() {
            self.indices.len()
        } else {
            self.rng.usize(..=self.indices.len())
        };
        let axes = bound.clone().unwrap_or_else(|| self.indices[..rank].into());
        // A new tensor must get its full extents.
        let partial = &self.indices[if bound.is_some() { 0 } else { axes.len() }..];
        (self.inner, self.plain) =
            (self.rng.choice(partial).copied().filter(|_| self.rng.u8(..5) == 0), Vec::new());
        let depth = self.rng.u32(..4);
        let body = self.value(depth);
        let product = if self.is_float { "+" } else { "*" };
        let reducer = match axes.len() == self.indices.len()
            && self.rng.u8(..4) > u8::from(bound.is_some())
        {
            true => "",
            false => {
                self.pick(&["+", "+", "+", "+", "max", "min", "plus", "last", "fold", product])
            }
        };
        let subscript = |&index: &usize| match bound.is_some() && self.rng.u8(..6) == 0 {
            true => format!("p{index}[{}]", INDICES[index]),
            false => INDICES[index].into(),
        };
        let subscripts: Vec<_> = axes.iter().map(subscript).collect();
        let is_window = self.is_roomy && self.rng.u8(..8) == 0;
        let range = |&index: &usize| match self.inner == Some(index) {
            true => Some(format!("{} in 1..len(d{index}) - 1", INDICES[index])),
            false if is_window && !axes.contains(&index) => {
                Some(format!("{} in 0..2", INDICES[index]))
            }
            false => (!self.plain.contains(&index))
                .then(|| format!("{} in 0..len(d{index})", INDICES[index])),
        };
        let ranges: Vec<_> = self.indices.iter().filter_map(range).collect();
        let left = if axes.is_empty() {
            name.into()
        } else {
            format!("{name}[{}]", subscripts.join(", "))
        };
        self.tensors.extend((!axes.is_empty() && bound.is_none()).then(|| (name.into(), axes)));
        format!(
            "{left} {reducer}= {body}{}{}",
            if ranges.is_empty() { "" } else { " for " },
            ranges.join(", ")
        )
    }
}

pub fn jit() -> Jit {
    let jit = Jit::new().unwrap();
    jit.define("fn last(a, b) = if b != 0 { b } else { a }; fn fold(a, b) = if a == 0 { b } else if b == 0 { a } else { min(max(b - a, -9), 9) }").unwrap();
    jit.define_fn("times", |a: f64, b: f64| a * b).unwrap();
    jit.define_fn("times", |a: i64, b: i64| a.wrapping_mul(b)).unwrap();
    jit.define_fn("plus", |a: f64, b: f64| a + b).unwrap();
    jit.define_fn("plus", |a: i64, b: i64| a.wrapping_add(b)).unwrap();
    jit.define_fn("twice", |a: f64| a + a).unwrap();
    jit.define_fn("twice", |a: i64| a.wrapping_add(a)).unwrap();
    jit.define_fn("times", |a: Complex<f64>, b: Complex<f64>| a * b).unwrap();
    jit.define_fn("plus", |a: Complex<f64>, b: Complex<f64>| a + b).unwrap();
    jit.define_fn("twice", |a: Complex<f64>| a + a).unwrap();
    jit.declare("times", [Annihilator(0.into())]).unwrap();
    jit.declare("plus", [Associative, Commutative, Identity(0.into())]).unwrap();
    jit.declare("last", [Associative, Identity(0.into())]).unwrap();
    jit.declare("fold", [Identity(0.into())]).unwrap();
    jit
}

/// A statement in which equality stands for each order, and a sum for each choice.
fn unordered(statement: &str) -> String {
    let changes = [
        (" <= ", " != "),
        (" >= ", " != "),
        (" < ", " == "),
        (" > ", " == "),
        ("min", "add"),
        ("max", "add"),
        ("fold", "last"),
        ("abs(", "conj("),
    ];
    changes.iter().fold(statement.into(), |text, (old, new)| text.replace(old, new))
}

pub fn check(jit: &Jit, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (is_cubic, count) = (rng.bool(), *rng.choice(&[1, 1, 1, 2, 3]).unwrap());
    let mut extents = [(); 3].map(|()| *rng.choice(&[0, 1, 2, 3, 4, 5, 6, 7, 9, 9, 12]).unwrap());
    match (is_cubic, rng.u8(..4)) {
        (true, _) => extents = [extents[0]; 3],
        (_, 0) => extents[rng.usize(..3)] = 70,
        _ => {}
    }
    let dtype = *rng
        .choice(
            &[DType::F64, DType::F64, DType::F32, DType::I64, DType::I32]
                [..if count == 1 { 5 } else { 4 }],
        )
        .unwrap();
    let dtype = if count > 1 && dtype == DType::F32 { DType::I64 } else { dtype };
    let dtype = if count == 1 && rng.u8(..3) == 0 {
        rng.choice([DType::I16, DType::F16, DType::C32, DType::C64]).unwrap()
    } else {
        dtype
    };
    let is_wild = dtype.is_float() && count == 1 && rng.bool();
    let values = [1.0, 2.0, 2.0, -1.0, 3.0, 0.0, 1.0, -2.0, f64::INFINITY, f64::NAN];
    let values = &values[..if is_wild && rng.bool() { 10 } else { 8 }];
    let usual = *rng
        .choice(&[0.0, 0.0, 0.0, 0.0, 1.0, f64::INFINITY][..if is_wild { 6 } else { 5 }])
        .unwrap();
    let tensor = |rng: &mut Rng, axes: &[usize]| {
        let shape: Vec<_> = axes.iter().map(|&axis| extents[axis]).collect();
        let fill = if rng.u8(..8) == 0 { rng.i32(-1..=2).into() } else { usual };
        if rng.u8(..10) == 0 {
            let last =
                |depth| if depth + 1 < axes.len() { Level::Dense } else { Level::Compressed };
            return scattered(
                rng,
                dtype,
                &shape,
                &Format::levels((0..axes.len()).map(last)).pattern(),
                &[1.0],
            );
        }
        let format = any_format(rng, axes.len()).fill(fill);
        scattered(rng, dtype, &shape, &format, values)
    };
    let mut inputs: Vec<(String, Tensor)> =
        SPARSE.iter().map(|&(name, axes)| (name.into(), tensor(&mut rng, axes))).collect();
    let divisors = [1.0, 2.0, -1.0, 2.0, 1.0, 0.0, f64::NAN];
    let divisors = &divisors[..values.len() - 3 + usize::from(values.len() == 8)];
    for (index, extent) in extents.into_iter().enumerate() {
        inputs.push((
            format!("d{index}"),
            filled(dtype, &[extent], || *rng.choice(divisors).unwrap()),
        ));
        inputs.push((
            format!("p{index}"),
            filled(DType::I32, &[extent], || rng.usize(..extent) as f64),
        ));
    }
    inputs.push(("c".into(), filled(dtype, &[], || *rng.choice(divisors).unwrap())));
    inputs.push((
        "shift".into(),
        filled(DType::I64, &[], || *rng.choice(&[0.0, 1.0, 2.0, -3.0, 9e18, -1e19]).unwrap()),
    ));

    let tensors = SPARSE.iter().map(|&(name, axes)| (name.into(), axes.into())).collect();
    let (indices, plain, is_float) =
        (Vec::new(), Vec::new(), dtype.is_float() || dtype.is_complex());
    let mut writer = Writer {
        rng: rng.fork(),
        tensors,
        indices,
        plain,
        inner: None,
        is_cubic,
        is_roomy: extents.iter().all(|&extent| extent > 1),
        is_float,
        is_wild,
    };
    let (mut statements, mut outputs, mut formats) = (Vec::new(), Vec::new(), Vec::new());
    let start = (rng.u8(..5) == 0)
        .then(|| SPARSE[rng.usize(..8)].1)
        .map(|axes| (axes.to_vec(), tensor(&mut rng, axes)));
    for number in 0..count {
        let (name, bound) = match (&start, rng.choice(&writer.tensors)) {
            (Some(start), _) if number + 1 == count => ("out".into(), Some(start.0.clone())),
            (_, Some((name, axes))) if rng.u8(..5) == 0 => (name.clone(), Some(axes.clone())),
            _ => (format!("t{number}"), None),
        };
        let statement = writer.statement(&name, bound);
        let rank = writer
            .tensors
            .iter()
            .find(|tensor| tensor.0 == name)
            .map_or(0, |tensor| tensor.1.len());
        if rank > 0 && rng.u8(..3) == 0 {
            let format = any_format(&mut rng, rank);
            formats.push((
                name.clone(),
                if rng.u8(..4) == 0 { format.fill(rng.i32(0..2)) } else { format },
            ));
        }
        if !outputs.contains(&name) && (number + 1 == count || start.is_none() && rng.u8(..3) == 0)
        {
            outputs.push(name);
        }
        statements.push(statement);
    }
    if dtype.is_complex() {
        statements.iter_mut().for_each(|statement| *statement = unordered(statement));
    }
    let shown: Vec<_> =
        formats.iter().map(|(name, format)| format!("{name} as {format}")).collect();
    let text = format!("// seed {seed}: {outputs:?} {shown:?}\n{}", statements.join("\n"));
    let suite = Suite::with(jit, &text, Match::Equal, |options| {
        let options = options.inputs(inputs.iter().map(|input| &input.0)).outputs(&outputs);
        formats.iter().fold(options, |options, (name, format)| options.format(name, format.clone()))
    });
    let views: Vec<_> = inputs.iter().map(|input| input.1.view()).collect();
    let result = match &start {
        Some(start) => suite.check_update(&views, &start.1),
        None => suite.check(&views),
    };
    result.unwrap_or_else(|error| panic!("{text}\n{error}"));
}

#[test]
fn random_sparse_programs_agree_with_the_interpreter() {
    let jit = jit();
    seeds(400).for_each(|seed| check(&jit, seed));
}
