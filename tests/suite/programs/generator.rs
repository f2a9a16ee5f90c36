//! Writes random programs with loops, branches, calls and mutation.
//!
//! They cannot fail, and their floats are small whole numbers, so every back end must give exactly the
//! interpreter's answers. Their inputs are `k`, an `i64`; `x` and `p`, vectors of `f64` and `i32`
//! with the same length, which is not 0; and `A`, a square matrix of `f64` of that size.

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Int,
    Float,
    /// An `i64` that is a valid subscript of the vectors.
    Position,
    Ints,
    Floats,
    Matrix,
    /// A vector of integers with a length of its own.
    Loose,
    Pair,
    Function,
}

use Kind::*;

const VALUES: [Kind; 10] = [Int, Int, Float, Float, Ints, Floats, Matrix, Loose, Pair, Function];
const CURVED: [Kind; 10] = [Int, Float, Float, Float, Float, Floats, Floats, Matrix, Pair, Ints];

#[derive(Clone)]
struct Variable {
    name: String,
    kind: Kind,
    is_mutable: bool,
}

struct Helper {
    name: String,
    params: Vec<Kind>,
    result: Kind,
    /// Whether it takes `x` first, for its length.
    has_vectors: bool,
    is_recursive: bool,
    may_yield: bool,
    cost: usize,
}

#[derive(Clone)]
struct Scope {
    variables: Vec<Variable>,
    in_loop: bool,
    result: Option<Kind>,
    has_vectors: bool,
    /// Roughly how often the code here runs.
    repeats: usize,
    depth: usize,
    may_yield: bool,
}

/// What the cost of a program is estimated for.
const LENGTH: usize = 12;
const BUDGET: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Plain,
    /// It favours floats and curved functions of them, for derivatives.
    Curved,
    /// It yields an `i64`, an `f64` and a vector of `f64`, and says whether it is handed an `i64` for that.
    Yielding(bool),
}

struct Writer {
    rng: Rng,
    helpers: Vec<Helper>,
    names: usize,
    /// The most repeats that the current function has reached.
    cost: usize,
    style: Style,
}

pub fn program(seed: u64) -> String {
    with_outputs(seed, Style::Plain)
}

pub fn task(seed: u64, is_handed: bool) -> String {
    with_outputs(seed, Style::Yielding(is_handed))
}

fn with_outputs(seed: u64, style: Style) -> String {
    let (text, variables) = statements(seed, style);
    let output = |variable: &Variable| match variable.kind {
        Pair => format!("{0}.0, {0}.1", variable.name),
        Function => format!("{}(k)", variable.name),
        _ => variable.name.clone(),
    };
    text + &format!("({})", variables.iter().map(output).collect::<Vec<_>>().join(", "))
}

/// A program that gives one `f64`, which depends on all its floats. Those are not whole numbers.
pub fn loss(seed: u64) -> String {
    let (mut text, variables) = statements(seed, Style::Curved);
    text += "let mut loss = 0f64\n";
    for Variable { name, kind, .. } in variables {
        text += &match kind {
            Float => format!("loss += sin({name} as f64)\n"),
            Pair => format!("loss += cos({name}.1 as f64)\n"),
            Floats => format!("loss += sin({name}[e] + e)\n"),
            Matrix => format!("loss += cos({name}[e, f] + e - 2 * f)\n"),
            _ => continue,
        };
    }
    text + "loss"
}

/// Helpers and statements, and the variables that those declare.
fn statements(seed: u64, style: Style) -> (String, Vec<Variable>) {
    let mut writer =
        Writer { rng: Rng::with_seed(seed), helpers: Vec::new(), names: 0, cost: 1, style };
    let mut text: String = (0..writer.rng.usize(..4)).map(|_| writer.helper()).collect();
    let inputs = [("k", Int), ("x", Floats), ("p", Ints), ("A", Matrix)];
    let variables =
        inputs.map(|(name, kind)| Variable { name: name.into(), kind, is_mutable: false }).into();
    let mut scope = Scope {
        variables,
        in_loop: false,
        result: None,
        has_vectors: true,
        repeats: 1,
        depth: 0,
        may_yield: true,
    };
    for (name, kind, value) in [("s", Float, "x[0]"), ("u", Floats, "x"), ("M", Matrix, "A")]
        .into_iter()
        .filter(|_| style == Style::Curved)
    {
        text += &format!("let mut {name} = {value};\n");
        scope.variables.push(Variable { name: name.into(), kind, is_mutable: true });
    }
    for _ in 0..3 {
        text += &writer.declaration(&mut scope);
    }
    for _ in 0..writer.rng.usize(2..7) {
        text += &writer.statement(&mut scope);
    }
    (text, scope.variables.split_off(4))
}

impl Scope {
    fn inner(&self, repeats: usize) -> Scope {
        Scope { repeats: self.repeats * repeats, depth: self.depth + 1, ..self.clone() }
    }

    /// The scope of a closure or of an index statement, which can change nothing outside.
    fn sealed(&self, repeats: usize) -> Scope {
        let mut scope =
            Scope { in_loop: false, result: None, may_yield: false, ..self.inner(repeats) };
        scope.variables.iter_mut().for_each(|variable| variable.is_mutable = false);
        scope
    }

    fn with(mut self, name: &str, kind: Kind) -> Scope {
        self.variables.push(Variable { name: name.into(), kind, is_mutable: false });
        self
    }

    fn affords(&self, repeats: usize) -> bool {
        self.repeats * repeats <= BUDGET && self.depth < 5
    }
}

impl Writer {
    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    fn kind(&mut self, scope: &Scope) -> Kind {
        let kind = self.pick(if self.style == Style::Curved { &CURVED } else { &VALUES });
        let is_tensor = matches!(kind, Ints | Floats | Matrix | Loose);
        if is_tensor
            && !(scope.has_vectors
                && scope.affords(LENGTH * if kind == Matrix { LENGTH } else { 1 }))
        {
            Int
        } else {
            kind
        }
    }

    fn variable(&mut self, scope: &Scope, wanted: impl Fn(&Variable) -> bool) -> Option<Variable> {
        self.rng
            .choice(scope.variables.iter().filter(|variable| wanted(variable)).collect::<Vec<_>>())
            .cloned()
    }

    fn named(&mut self, scope: &Scope, kind: Kind) -> Option<String> {
        self.variable(scope, |variable| variable.kind == kind).map(|variable| variable.name)
    }

    fn helper(&mut self) -> String {
        let (name, has_vectors, is_recursive) =
            (self.name("g"), self.rng.bool(), self.rng.u8(..3) == 0);
        let mut scope = Scope {
            variables: Vec::new(),
            in_loop: false,
            result: None,
            has_vectors,
            repeats: 1,
            depth: 1,
            may_yield: self.style != Style::Plain
                && self.style != Style::Curved
                && self.rng.u8(..4) > 0,
        };
        let params: Vec<_> = (0..self.rng.usize(1..4))
            .map(|_| self.kind(&scope))
            .map(|kind| if is_recursive && kind == Function { Int } else { kind })
            .collect();
        let result = Some(self.kind(&scope)).filter(|&kind| kind != Function).unwrap_or(Int);
        let mut written = vec!["depth".to_string(); usize::from(is_recursive)];
        if has_vectors {
            written.push("x".into());
            scope = scope.with("x", Floats);
        }
        for &kind in &params {
            let name = self.name("a");
            written.push(format!("mut {name}"));
            scope.variables.push(Variable { name, kind, is_mutable: true });
        }
        (scope.result, scope.repeats, self.cost) = (Some(result), 8, 8);
        let mut body: String =
            (0..self.rng.usize(..4)).map(|_| self.statement(&mut scope)).collect();
        if is_recursive {
            let (base, inner) = (self.value(&scope, result, 1), self.name("r"));
            let args = ["depth - 1".into()].into_iter().chain(has_vectors.then(|| "x".into()));
            let args: Vec<String> =
                args.chain(params.iter().map(|&kind| self.value(&scope, kind, 1))).collect();
            body += &format!(
                "if depth <= 0 {{ return {base} }}\nlet mut {inner} = {name}({})\n",
                args.join(", ")
            );
            scope.variables.push(Variable { name: inner, kind: result, is_mutable: true });
            body += &self.statement(&mut scope);
        }
        let text = format!(
            "fn {name}({}) {{\n{body}{}\n}}\n",
            written.join(", "),
            self.value(&scope, result, 2)
        );
        self.helpers.push(Helper {
            name,
            params,
            result,
            has_vectors,
            is_recursive,
            may_yield: scope.may_yield,
            cost: self.cost / if is_recursive { 2 } else { 8 },
        });
        text
    }

    fn call(&mut self, scope: &Scope, kind: Kind, size: usize) -> Option<String> {
        let fits = |helper: &Helper| {
            helper.result == kind
                && (scope.has_vectors || !helper.has_vectors)
                && (scope.may_yield || !helper.may_yield)
                && scope.affords(helper.cost)
        };
        let at = self.rng.choice(
            (0..self.helpers.len()).filter(|&at| fits(&self.helpers[at])).collect::<Vec<_>>(),
        )?;
        self.cost = self.cost.max(scope.repeats * self.helpers[at].cost);
        let mut args = Vec::new();
        if self.helpers[at].is_recursive {
            args.push(if self.rng.bool() {
                "2".into()
            } else {
                format!("{} & 3", self.value(scope, Int, 0))
            });
        }
        args.extend(self.helpers[at].has_vectors.then(|| "x".into()));
        args.extend(
            self.helpers[at].params.clone().into_iter().map(|kind| self.value(scope, kind, size)),
        );
        Some(format!("{}({})", self.helpers[at].name, args.join(", ")))
    }

    fn test(&mut self, scope: &Scope, size: usize) -> String {
        match self.rng.u8(..if size == 0 { 3 } else { 5 }) {
            0 => format!("{} & 1 == 0", self.value(scope, Int, size)),
            1 => format!(
                "{} {} {}",
                self.value(scope, Int, size),
                self.pick(&["<", ">=", "!="]),
                self.value(scope, Int, 0)
            ),
            2 => format!(
                "{} {} {}",
                self.value(scope, Float, size),
                self.pick(&["<", ">="]),
                self.value(scope, Float, 0)
            ),
            _ => format!(
                "({} {} {})",
                self.test(scope, size - 1),
                self.pick(&["&&", "||"]),
                self.test(scope, size - 1)
            ),
        }
    }

    fn value(&mut self, scope: &Scope, kind: Kind, size: usize) -> String {
        self.cost = self.cost.max(scope.repeats);
        let special = match self.rng.u8(..if size == 0 { 2 } else { 12 }) {
            0 | 1 => self.named(scope, kind),
            _ if kind == Position => self.named(scope, kind),
            2 | 3 => self.call(scope, kind, size - 1),
            4 => Some(format!(
                "(if {} {{ {} }} else {{ {} }})",
                self.test(scope, size - 1),
                self.value(scope, kind, size - 1),
                self.value(scope, kind, size - 1)
            )),
            5 if scope.depth < 3 && kind != Function => {
                let mut inner = scope.inner(1);
                let statements = self.declaration(&mut inner) + &self.statement(&mut inner);
                Some(format!("({{\n{statements}{} }})", self.value(&inner, kind, size - 1)))
            }
            _ => None,
        };
        special.unwrap_or_else(|| self.plain(scope, kind, size))
    }

    fn element(&mut self, scope: &Scope, kind: Kind) -> Option<String> {
        let tensor = self.named(scope, kind)?;
        Some(match kind {
            Matrix => format!(
                "{tensor}[{}, {}]",
                self.value(scope, Position, 0),
                self.value(scope, Position, 0)
            ),
            Loose => format!("pad({tensor}[{} & 3], 0)", self.value(scope, Int, 0)),
            _ => format!("{tensor}[{}]", self.value(scope, Position, 0)),
        })
    }

    fn plain(&mut self, scope: &Scope, kind: Kind, size: usize) -> String {
        let (less, choice) = (size.saturating_sub(1), self.rng.u8(..8));
        match (kind, if size == 0 { 8 } else { choice }) {
            (Float, 0..=2) if self.style == Style::Curved => {
                let [a, b] =
                    [(); 2].map(|()| format!("({} as f64)", self.value(scope, Float, less)));
                format!(
                    "{}({a} {} {b})",
                    self.pick(&["sin", "tanh", "atan"]),
                    self.pick(&["+", "-", "*"])
                )
            }
            (Float, 8) if self.style == Style::Curved && choice > 1 => self
                .element(scope, Floats)
                .or_else(|| self.named(scope, Float))
                .unwrap_or("0.5".into()),
            (Floats, 0..=2) if self.style == Style::Curved => {
                format!(
                    "sin({} as f64 * {})",
                    self.value(scope, Floats, less),
                    self.either(scope, [Floats, Float], less)
                )
            }
            (Position, _) => format!("({} & 1023) % len(x)", self.value(scope, Int, 0)),
            (Int, 0 | 1) => {
                let (left, symbol) =
                    (self.value(scope, Int, less), self.pick(&["+", "-", "*", "^"]));
                let right = self.value(scope, Int, less);
                // Beside a decimal literal, `^` is taken for a mistaken power.
                if symbol == "^" {
                    format!("bitxor({left}, {right})")
                } else {
                    format!("({left} {symbol} {right})")
                }
            }
            (Int, 2) => format!("({} as i64)", self.value(scope, Float, less)),
            (Int, 3) => self.named(scope, Function).map_or("5".into(), |function| {
                format!("{function}({})", self.value(scope, Int, less))
            }),
            (Int, 4) => self.named(scope, Pair).map_or("2".into(), |pair| format!("{pair}.0")),
            (Int, 5) => self
                .named(scope, Loose)
                .map(|loose| format!("len({loose})"))
                .or_else(|| self.named(scope, Position))
                .unwrap_or("1".into()),
            (Int, 6 | 7) => {
                self.element(scope, if choice == 6 { Ints } else { Loose }).unwrap_or("3".into())
            }
            (Int, _) => self.pick(&["0", "1", "7", "(-2)", "3i32", "100i64"]).into(),
            (Float, 0 | 1) => format!(
                "(({} {} {}) % 64)",
                self.value(scope, Float, less),
                self.pick(&["+", "-", "*"]),
                self.value(scope, Float, less)
            ),
            (Float, 2) => format!(
                "(({} & 31) as {})",
                self.value(scope, Int, less),
                self.pick(&["f32", "f64"])
            ),
            (Float, 3) => self.named(scope, Pair).map_or("2.0".into(), |pair| format!("{pair}.1")),
            (Float, 4..=7) => self
                .element(scope, if choice == 4 { Matrix } else { Floats })
                .unwrap_or("3.0".into()),
            (Float, _) => self.pick(&["0.0", "1.0", "(-3.0)", "2f32"]).into(),
            (Ints, 0..=3) => format!(
                "({} {} {})",
                self.value(scope, Ints, less),
                self.pick(&["+", "*"]),
                self.either(scope, [Ints, Int], less)
            ),
            (Ints, _) => format!("[{}; len(x)]", self.value(scope, Int, less)),
            (Floats, 0..=3) => format!(
                "max({}, {})",
                self.value(scope, Floats, less),
                self.either(scope, [Floats, Float], less)
            ),
            (Floats, _) => format!("[{}; len(x)]", self.value(scope, Float, less)),
            (Matrix, 0..=3) => format!(
                "min({}, {})",
                self.value(scope, Matrix, less),
                self.either(scope, [Floats, Float], less)
            ),
            (Matrix, _) => format!("[{}; len(x), len(x)]", self.value(scope, Float, less)),
            (Loose, 0..=3) => {
                format!("[{}, {}]", self.value(scope, Int, less), self.value(scope, Int, less))
            }
            (Loose, _) => {
                format!("[{}; {} & 7]", self.value(scope, Int, less), self.value(scope, Int, less))
            }
            (Pair, _) => {
                format!("({}, {})", self.value(scope, Int, less), self.value(scope, Float, less))
            }
            (Function, 0 | 1 | 8) => self.pick(&["@abs", "@neg", "@square"]).into(),
            (Function, _) => {
                // One that held an earlier function could grow without end in a loop.
                let (param, mut inner) = (self.name("z"), scope.sealed(BUDGET));
                inner.variables.retain(|variable| variable.kind != Function);
                let cost = self.cost;
                let body = self.value(&inner.with(&param, Int), Int, less);
                self.cost = cost;
                format!("(|{param}| {param} + {body})")
            }
        }
    }

    fn either(&mut self, scope: &Scope, kinds: [Kind; 2], size: usize) -> String {
        let kind = self.pick(&kinds);
        self.value(scope, kind, size)
    }

    fn declaration(&mut self, scope: &mut Scope) -> String {
        let (name, kind) = (self.name("v"), self.kind(scope));
        let text = format!("let mut {name} = {};\n", self.value(scope, kind, 2));
        scope.variables.push(Variable { name, kind, is_mutable: true });
        text
    }

    fn block(&mut self, mut scope: Scope) -> String {
        format!(
            "{{\n{}}}",
            (0..self.rng.usize(1..4)).map(|_| self.statement(&mut scope)).collect::<String>()
        )
    }

    fn suspension(&mut self, scope: &mut Scope, is_handed: bool) -> String {
        let vector = self.named(scope, Floats).unwrap_or("[1.0; 2]".into());
        let text = format!(
            "yield ({} as i64, {} as f64, {vector} as f64);\n",
            self.value(scope, Int, 1),
            self.value(scope, Float, 1)
        );
        if !is_handed {
            return text;
        }
        let name = self.name("h");
        scope.variables.push(Variable { name: name.clone(), kind: Int, is_mutable: false });
        format!("let {name}: i64 = {text}")
    }

    fn statement(&mut self, scope: &mut Scope) -> String {
        if let (Style::Yielding(is_handed), true) = (self.style, scope.may_yield)
            && self.rng.u8(..3) == 0
        {
            return self.suspension(scope, is_handed) + &self.statement(scope);
        }
        let text = match self.rng.u8(..16) {
            0..=3 => self.update(scope),
            4 | 5 if scope.depth < 4 => {
                let (test, then) = (self.test(scope, 1), self.block(scope.inner(1)));
                Some(if self.rng.bool() {
                    format!("if {test} {then}")
                } else {
                    format!("if {test} {then} else {}", self.block(scope.inner(1)))
                })
            }
            6..=8 if scope.affords(4) => Some(self.repetition(scope)),
            9 | 10 => self.exit(scope),
            11 | 12 if scope.has_vectors && scope.affords(LENGTH) => self.index_statement(scope),
            13 | 14 if scope.has_vectors && scope.affords(LENGTH) => self.simple_loop(scope),
            _ => None,
        };
        text.or_else(|| self.rng.bool().then(|| self.update(scope)).flatten())
            .map_or_else(|| self.declaration(scope), |text| text + ";\n")
    }

    fn update(&mut self, scope: &Scope) -> Option<String> {
        let Variable { name, kind, .. } = self.variable(scope, |variable| variable.is_mutable)?;
        let (element, operator) =
            (if kind == Ints { Int } else { Float }, self.pick(&["", "", "max", "min"]));
        Some(match (kind, self.rng.u8(..4)) {
            (Int, 0 | 1) => format!(
                "{name} {}= {}",
                self.pick(&["+", "-", "*", "bitxor"]),
                self.value(scope, Int, 2)
            ),
            (Ints | Floats, 0 | 1) => format!(
                "{name}[{}] {operator}= {}",
                self.value(scope, Position, 0),
                self.value(scope, element, 2)
            ),
            (Ints | Floats, 2) => {
                let [a, b] =
                    [(); 2].map(|()| format!("{name}[{}]", self.value(scope, Position, 0)));
                format!("({a}, {b}) = ({b}, {a})")
            }
            (Matrix, 0..=2) => format!(
                "{name}[{}, {}] {operator}= {}",
                self.value(scope, Position, 0),
                self.value(scope, Position, 0),
                self.value(scope, Float, 1)
            ),
            _ if matches!(kind, Ints | Floats | Matrix) && !scope.affords(LENGTH * LENGTH) => {
                return None;
            }
            _ => format!("{name} = {}", self.value(scope, kind, 2)),
        })
    }

    fn exit(&mut self, scope: &Scope) -> Option<String> {
        let exit = match (scope.in_loop && self.rng.u8(..4) > 0, scope.result) {
            (true, _) => self.pick(&["break", "continue"]).into(),
            (false, Some(kind)) => format!("return {}", self.value(scope, kind, 1)),
            (false, None) => return None,
        };
        let (test, before) = (
            self.test(scope, 1),
            self.rng.bool().then(|| self.update(scope)).flatten().unwrap_or_default(),
        );
        Some(match self.rng.u8(..8) {
            0 => format!("if {test} {{ {before} }} else {{ {exit} }}"),
            1 if scope.depth > 1 => format!("if {test} {{ {exit} }} else {{ {before}; {exit} }}"),
            _ => format!("if {test} {{ {before}; {exit} }}"),
        })
    }

    fn repetition(&mut self, scope: &mut Scope) -> String {
        let (name, count) = (self.name("i"), self.value(scope, Int, 0));
        let inner =
            |kind, repeats| Scope { in_loop: true, ..scope.inner(repeats) }.with(&name, kind);
        match self.rng.u8(..9) {
            0..=2 if scope.has_vectors && scope.affords(LENGTH) => {
                let range = self.pick(&[
                    "0..len(x)",
                    "1..len(x)",
                    "(0..len(x)).rev()",
                    "(0..len(x)).step_by(3)",
                ]);
                format!("for {name} in {range} {}", self.block(inner(Position, LENGTH)))
            }
            3 => format!("for {name} in ({count}, 2) {}", self.block(inner(Int, 2))),
            4 => format!(
                "let mut {name} = {count} & 3\nwhile {name} < 4 && {} {{ {name} += 1; {} }}",
                self.test(scope, 0),
                self.block(inner(Int, 4))
            ),
            5 => format!(
                "let mut {name} = 0\nloop {{ {name} += 1; if {name} > 3 {{ break }}; {} }}",
                self.block(inner(Int, 4))
            ),
            _ => format!("for {name} in 0..={count} % 4 {}", self.block(inner(Int, 4))),
        }
    }

    /// A loop that may be a map or a reduction.
    fn simple_loop(&mut self, scope: &Scope) -> Option<String> {
        let (i, j) = (self.name("i"), self.name("j"));
        let is_nested = scope.affords(LENGTH * LENGTH) && self.rng.u8(..3) == 0;
        let mut inner = scope.inner(LENGTH).with(&i, Position);
        if is_nested {
            inner = inner.inner(LENGTH).with(&j, Position);
        }
        inner.depth += 3;
        let mut body = String::new();
        for _ in 0..self.rng.usize(1..3) {
            let Variable { name, kind, .. } = self.variable(scope, |variable| {
                variable.is_mutable && matches!(variable.kind, Int | Float | Ints | Floats | Matrix)
            })?;
            let (value, at) = (
                self.value(&inner, if matches!(kind, Int | Ints) { Int } else { Float }, 2),
                self.value(&inner, Position, 0),
            );
            let update = match kind {
                Int => format!("{name} {}= {value}", self.pick(&["+", "max", "bitxor"])),
                Float => format!("{name} = min({name}, {value})"),
                Ints => format!("{name}[{at}] {}= {value}", self.pick(&["", "+"])),
                Floats => format!("{name}[{at}] = {value}"),
                _ => format!("{name}[{at}, {}] = {value}", self.value(&inner, Position, 0)),
            };
            body += &if self.rng.u8(..4) == 0 {
                format!("if {} {{ {update} }};\n", self.test(&inner, 0))
            } else {
                update + ";\n"
            };
        }
        if is_nested {
            body = format!(
                "for {j} in 0..{} {{ {body} }}",
                if self.rng.bool() { "len(x)" } else { &i }
            );
        }
        Some(match self.rng.u8(..4) {
            0 => format!("let mut {i} = 0\nwhile {i} < len(x) {{ {body}; {i} += 1 }}"),
            _ => format!("for {i} in {}..len(x) {{ {body} }}", self.rng.u8(..2)),
        })
    }

    /// A statement over `i` and `j`, whose inner range may depend on the outer index.
    fn nested_statement(
        &mut self,
        scope: &mut Scope,
        inner: &Scope,
        [name, i, j]: [&str; 3],
    ) -> Option<String> {
        let bounds = self.pick(&[
            "0..len(x)",
            "0..len(x)",
            "0..I",
            "I..len(x)",
            "I / 2..=I",
            "(x[I] as i64 & 3)..len(x)",
        ]);
        let ranges = format!("for {i} in 0..len(x), {j} in {}", bounds.replace('I', i));
        let (matrix, int, float) =
            (self.named(scope, Matrix)?, self.value(inner, Int, 1), self.value(inner, Float, 1));
        let (text, kind) = match self.rng.u8(..6) {
            0 => {
                (format!("let mut {name}[{i}] += {matrix}[{i}, {j}] as i64 * {int} {ranges}"), Ints)
            }
            1 => (
                format!(
                    "let mut {name}[{i}] = x[{i}]; {name}[{j}] max= {matrix}[{i}, {j}] + {float} {ranges}"
                ),
                Floats,
            ),
            2 => {
                let (reducer, element) =
                    (self.pick(&["argmin", "argmax"]), format!("{matrix}[{i}, {j}]"));
                let element =
                    if self.rng.bool() { element } else { format!("{element} + {float}") };
                (
                    format!("let (_[{i}], mut {name}[{i}]) {reducer}= ({element}, {j}) {ranges}"),
                    Ints,
                )
            }
            3 => {
                let (reducer, axis) = (self.pick(&["max", "min"]), self.pick(&[i, j]));
                (
                    format!("let mut {name}[{i}, {j}] {reducer}= {matrix}[{i}, {j}] scan {axis}"),
                    Matrix,
                )
            }
            _ => {
                // An update of a row, a column or a triangle, from other elements of its own table.
                let table = self
                    .variable(scope, |variable| variable.is_mutable && variable.kind == Matrix)?
                    .name;
                let row = self.value(scope, Position, 0);
                let mut element =
                    || format!("{table}[{}, {}]", self.pick(&[i, j, &row]), self.pick(&[i, j]));
                let (target, source) = (element(), element());
                return Some(format!("{target} max= ({source} + {float}) % 8 {ranges}"));
            }
        };
        scope.variables.push(Variable { name: name.into(), kind, is_mutable: true });
        Some(text)
    }

    fn index_statement(&mut self, scope: &mut Scope) -> Option<String> {
        let (name, i, j) = (self.name("v"), self.name("i"), self.name("j"));
        let (inner, all) =
            (scope.sealed(LENGTH).with(&i, Position), format!("for {i} in 0..len(x)"));
        let (text, kind) = match self.rng.u8(..12) {
            6..=9 if scope.affords(LENGTH * LENGTH) => {
                let inner = inner.inner(LENGTH).with(&j, Position);
                return self.nested_statement(scope, &inner, [&name, &i, &j]);
            }
            0 => (format!("let mut {name}[{i}] = {} {all}", self.value(&inner, Int, 3)), Ints),
            1 => (
                format!(
                    "let mut {name}[{i}] = max(x[{i}], {}) {all}",
                    self.value(&inner, Float, 3)
                ),
                Floats,
            ),
            2 => (format!("let mut {name} += {} {all}", self.value(&inner, Int, 3)), Int),
            3 => (
                format!(
                    "let mut {name}[{i}] {}= {} {all} scan {i}",
                    self.pick(&["+", "max", "-"]),
                    self.value(&inner, Int, 2)
                ),
                Ints,
            ),
            4 => (
                format!(
                    "let (_, mut {name}) argmin= ({}, {i}) {all}",
                    self.value(&inner, Float, 2)
                ),
                Int,
            ),
            5 if scope.affords(LENGTH * LENGTH) => {
                let (matrix, value) = (
                    self.named(scope, Matrix)?,
                    self.value(&inner.inner(LENGTH).with(&j, Position), Int, 1),
                );
                (
                    format!(
                        "let mut {name}[{i}] += {matrix}[{i}, {j}] as i64 * {value} {all}, {j} in 0..len(x)"
                    ),
                    Ints,
                )
            }
            _ => {
                let Variable { name, kind, .. } = self.variable(scope, |variable| {
                    variable.is_mutable && matches!(variable.kind, Ints | Floats)
                })?;
                let (at, value) = (
                    self.value(&inner, Position, 0),
                    self.value(&inner, if kind == Ints { Int } else { Float }, 2),
                );
                return Some(if self.rng.bool() {
                    format!("{name}[{i}] = {value} {all}")
                } else {
                    format!("{name}[{at}] max= {value} {all}")
                });
            }
        };
        scope.variables.push(Variable { name, kind, is_mutable: true });
        Some(text)
    }
}
