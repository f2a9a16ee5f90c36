//! Parses the text of a staged program back, to test that the text holds all of the program.
//!
//! Rust functions and the storage of inputs have no text, so they are taken from the original. Text
//! that the printer would not write is a panic.

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::*;
use crate::tensor::Literal;
use crate::world::{Factorisation, Prim};

struct Parser<'a> {
    tokens: Vec<&'a str>,
    next: usize,
    program: Program,
    /// What the names of indices and of shared nodes stand for.
    names: FxHashMap<&'a str, Expr>,
}

fn tokenize(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let is_break = |rest: &str| {
        rest.starts_with(|c: char| c.is_whitespace() || "()[]{},;".contains(c))
            || rest.starts_with("..")
            || rest.starts_with(": ")
    };
    while let Some(first) = text.chars().next() {
        let len = match first {
            '"' => text[1..].find('"').unwrap() + 2,
            '.' => 2,
            _ if is_break(text) => 1,
            _ => text
                .char_indices()
                .map(|found| found.0)
                .find(|&at| is_break(&text[at..]))
                .unwrap_or(text.len()),
        };
        tokens.extend(Some(&text[..len]).filter(|token| !token.trim().is_empty() && *token != ";"));
        text = &text[len..];
    }
    tokens
}

/// The name and the number in a label such as `@add.3`.
fn label<K: EntityRef>(token: &str) -> Option<(Name, K)> {
    let (name, number) = token.trim_start_matches('@').rsplit_once('.')?;
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        .then_some((name.into(), K::new(number.parse().ok()?)))
}

fn constant(token: &str) -> Scalar {
    let (digits, suffix) = token
        .split_once('_')
        .map_or((token, None), |(digits, suffix)| (digits, DType::from_name(suffix)));
    let literal: Literal = digits.parse().unwrap();
    literal.to_scalar(suffix.unwrap_or(literal.default_type())).unwrap()
}

fn parse(text: &str, original: &Program) -> Program {
    let mut parser = Parser {
        tokens: tokenize(text),
        next: 0,
        program: Program::default(),
        names: FxHashMap::default(),
    };
    parser.program.natives = original.natives.clone();
    parser.program.tensor_fns = original.tensor_fns.clone();
    parser.declare_all();
    loop {
        match parser.peek() {
            "input" | "in_out" => parser.input(original),
            "fn" => parser.function(),
            "routine" | "recursive" => parser.routine(),
            "output" => break,
            _ => {
                let step = parser.step();
                parser.program.steps.push(step);
            }
        }
    }
    parser.program.outputs =
        parser.tokens[parser.next..].iter().filter_map(|token| Some(label(token)?.1)).collect();
    parser.program
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a str {
        self.tokens[self.next]
    }

    fn take(&mut self) -> &'a str {
        self.next += 1;
        self.tokens[self.next - 1]
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, token: &str) {
        assert_eq!(
            self.take(),
            token,
            "after {:?}",
            &self.tokens[self.next.saturating_sub(12)..self.next]
        );
    }

    fn after<T>(&mut self, token: &str, parse: impl FnOnce(&mut Self) -> T) -> T {
        self.expect(token);
        parse(self)
    }

    /// A list in any kind of brackets.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let (close, mut items) = (if self.take() == "(" { ")" } else { "]" }, Vec::new());
        while !self.eat(close) {
            items.push(item(self));
            self.eat(",");
        }
        items
    }

    fn dtype(&mut self) -> DType {
        DType::from_name(self.take()).unwrap()
    }

    fn id<K: EntityRef>(&mut self) -> K {
        label(self.take()).unwrap().1
    }

    fn string(&mut self) -> &'a str {
        self.take().trim_matches('"')
    }

    /// Gives each tensor its type, and each routine those of its results, ahead of any use.
    fn declare_all(&mut self) {
        let zero = self.program.int(0);
        for (at, token) in self.tokens.clone().into_iter().enumerate() {
            self.next = at + 1;
            if let Some((name, id)) =
                label::<TensorId>(token).filter(|_| self.tokens.get(at + 1) == Some(&":"))
            {
                let dtype = self.after(":", Self::dtype);
                let rank = if self.peek() == "[" { self.list(Self::skip_item).len() } else { 0 };
                let data =
                    TensorData::new(name, TensorType::row_major(dtype, rank), SmallVec::new());
                (self.program.tensors.len()..=id.index())
                    .for_each(|_| _ = self.program.tensors.push(data.clone()));
                self.program.tensors[id] = data;
            } else if let "routine" | "recursive" = token {
                let (name, id) = label::<RoutineId>(self.take()).unwrap();
                self.list(Self::skip_item);
                let results = self
                    .after("->", |parser| parser.list(Self::dtype))
                    .into_iter()
                    .map(|dtype| self.program.zero(dtype))
                    .collect();
                let routine = Routine {
                    name,
                    params: Vec::new(),
                    body: Block { steps: Vec::new(), results },
                    is_recursive: token == "recursive",
                };
                (self.program.routines.len()..=id.index())
                    .for_each(|_| _ = self.program.routines.push(routine.clone()));
            } else if token == "fn" {
                let (name, id) = label::<FunctionId>(self.take()).unwrap();
                let unused = || Function {
                    name: name.clone(),
                    definition: DefinitionId::fresh(),
                    params: SmallVec::new(),
                    body: zero,
                    laws: Laws::default(),
                };
                (self.program.functions.len()..=id.index())
                    .for_each(|_| _ = self.program.functions.push(unused()));
            }
        }
        self.next = 0;
    }

    fn skip_item(&mut self) {
        while !matches!(self.peek(), "," | ")" | "]") {
            if matches!(self.peek(), "(" | "[") {
                _ = self.list(Self::skip_item)
            } else {
                self.next += 1
            }
        }
    }

    fn input(&mut self, original: &Program) {
        let argument = if self.take() == "input" { Argument::Input } else { Argument::Output };
        let (argument, id): (_, TensorId) = (argument(self.take().parse().unwrap()), self.id());
        self.after(":", Self::dtype);
        if self.peek() == "[" {
            self.list(Self::skip_item);
        }
        let fill = self.eat("with").then(|| self.after("fill", Self::expr));
        let TensorData { ty, scales, shape, .. } = original.tensors[id].clone();
        // A square matrix has one extent.
        let first = |extent| shape.iter().position(|other| other == extent).unwrap();
        let shape = shape
            .iter()
            .map(|extent| self.program.operand_value(Operand::Extent(id, first(extent))))
            .collect();
        self.program.tensors[id] =
            TensorData { ty, scales, shape, fill, ..self.program.tensors[id].clone() };
        self.program.inputs.push((id, argument));
    }

    fn function(&mut self) {
        let (id, params, mut laws): (FunctionId, _, _) =
            (self.after("fn", Self::id), self.list(Self::dtype), Laws::default());
        self.after("->", Self::dtype);
        self.list(|parser| {
            let law = parser.take();
            let mut partner = || {
                let id: FunctionId = parser.id();
                parser.program.functions[id].definition
            };
            match law {
                "associative" => laws.associative = true,
                "commutative" => laws.commutative = true,
                "idempotent" => laws.idempotent = true,
                "involution" => laws.involution = true,
                "distributes_over" => laws.distributes_over.push(partner()),
                "inverse" => laws.inverses.push(partner()),
                "identity" => laws.identity = Some(constant(parser.take())),
                _ => laws.annihilators.push(constant(parser.take())),
            }
        });
        self.program.functions[id].params = params.iter().copied().collect();
        self.bind_params(params);
        (self.program.functions[id].body, self.program.functions[id].laws) = (self.expr(), laws);
    }

    fn bind_params(&mut self, params: Vec<DType>) {
        for (at, dtype) in params.into_iter().enumerate() {
            let (name, param) = (format!("${at}"), self.program.param(at, dtype));
            let token = self.tokens[self.next..].iter().find(|token| **token == name);
            self.names.extend(token.map(|&token| (token, param)));
        }
    }

    fn routine(&mut self) {
        self.next += 1;
        let id: RoutineId = self.id();
        self.program.routines[id].params = self.list(|parser| match parser.peek() {
            "len" => {
                let extent = parser.expr();
                parser.program.graph[extent].op.operand().unwrap()
            }
            _ => Operand::Value(parser.declaration()),
        });
        self.after("->", |parser| parser.list(Self::dtype));
        self.program.routines[id].body = self.block();
    }

    fn declaration(&mut self) -> TensorId {
        let id: TensorId = self.id();
        self.after(":", Self::dtype);
        self.program.tensors[id].shape = self.list(Self::expr).into();
        // A routine repeats the storage of an input that it shares.
        if self.eat("as") {
            while !self.eat("fill") {
                self.next += 1;
            }
            self.expr();
        }
        if self.tokens[self.next..].starts_with(&["in", "format"]) {
            self.next += 2;
            self.program.tensors[id].format = self.string().parse().unwrap();
        }
        self.program.tensors[id].tag = self.eat("tagged").then(|| match self.take() {
            "stored" => Tag::Stored,
            "inlined" => Tag::Inlined,
            _ => Tag::Parallel(self.take().parse().unwrap()),
        });
        id
    }

    fn block(&mut self) -> Block {
        let mut steps = Vec::new();
        while !self.eat("give") {
            steps.push(self.step());
        }
        Block { steps, results: self.list(Self::expr) }
    }

    fn step(&mut self) -> Step {
        let place = Place::Unknown;
        if self.eat("require") {
            let extents = [self.expr(), self.after("==", Self::expr)];
            let fault = match self.after("else", Self::take) {
                "step" => Fault::Step,
                kind => match (kind, &self.list(Self::string)[..]) {
                    ("disagree", &[index, first, second]) => Fault::Disagree {
                        index: index.into(),
                        sources: [first.into(), second.into()],
                    },
                    ("shape", &[subject]) => Fault::Shape(subject.into()),
                    (_, len) => Fault::Position(len[0].parse().unwrap()),
                },
            };
            return Step::Require(Requirement { extents, fault, place });
        }
        if self.peek() != "(" {
            return Step::Define(self.statement());
        }
        let results = self.list(Self::declaration);
        match self.after("=", Self::take) {
            "if" => Step::Branch(Branch {
                test: self.expr(),
                arms: [self.block(), self.after("else", Self::block)],
                results,
            }),
            "call" => {
                let name = self.take();
                let library = Factorisation::ALL
                    .into_iter()
                    .find(|kind| kind.name() == name)
                    .map(Callee::Library);
                let callee = if name == "rust" {
                    Callee::TensorFn(self.id())
                } else {
                    library.unwrap_or_else(|| Callee::Routine(label(name).unwrap().1))
                };
                Step::Call(Call { callee, args: self.list(Self::expr), results, place })
            }
            kind => {
                let (counter, range) = (
                    self.declaration(),
                    [self.after("in", Self::expr), self.after("..", Self::expr)],
                );
                let initial = self.after("from", |parser| parser.list(Self::expr));
                Step::Loop(Loop {
                    counter,
                    range,
                    is_conditional: kind == "while",
                    visits_gaps: false,
                    carried: results,
                    initial,
                    body: self.block(),
                    place,
                })
            }
        }
    }

    fn statement(&mut self) -> Statement {
        let (mut results, mut ranges) = (Vec::new(), Vec::new());
        while results.is_empty() || self.eat("and") {
            let tensor = self.declaration();
            let base = self.after("from", |parser| {
                if parser.eat("tensor") {
                    Base::Tensor(parser.id())
                } else {
                    Base::Fill(parser.expr())
                }
            });
            results.push((tensor, base));
        }
        while self.eat(if ranges.is_empty() { "for" } else { "," }) {
            let name = self.take();
            let index = self.program.indices.push(name.into());
            self.names.insert(name, self.program.index(index));
            ranges.push(Range {
                index,
                start: self.after("in", Self::expr),
                end: self.after("..", Self::expr),
            });
        }
        if self.eat("with") {
            let params = self.list(Self::dtype);
            self.bind_params(params);
        }
        self.shared();
        let (mut others, mut reducer) = (Vec::new(), "");
        for (tensor, base) in results {
            assert!(self.id::<TensorId>() == tensor);
            let target = self.list(Self::expr).into();
            reducer = self.take().trim_end_matches('=');
            others.push(Output { tensor, base, target, body: self.expr() });
        }
        let Output { tensor, base, target, body } = others.remove(0);
        let reducer = if self.eat("by") {
            let (combine, laws) = (self.list(Self::expr).into(), Default::default());
            Some(Reducer::Fold(Box::new(Fold {
                name: reducer.into(),
                others,
                combine,
                laws,
                is_scan: reducer == "scan",
            })))
        } else {
            label(reducer).map(|(_, function)| Reducer::Operator(function))
        };
        Statement {
            tensor,
            base,
            ranges,
            target,
            reducer,
            body,
            sparsity: None,
            place: Place::Unknown,
        }
    }

    fn shared(&mut self) {
        while self.eat("let") {
            let name = self.take();
            self.after(":", Self::dtype);
            let value = self.after("=", Self::expr);
            self.names.insert(name, value);
        }
    }

    fn expr(&mut self) -> Expr {
        self.shared();
        let token = self.take();
        let (op, args) = match (token, self.peek(), label::<TensorId>(token)) {
            ("{", ..) => return (self.expr(), self.expect("}")).0,
            ("if", ..) => (Op::If, vec![self.expr(), self.expr(), self.after("else", Self::expr)]),
            ("native", ..) => (Op::Native(self.id()), self.list(Self::expr)),
            ("invoke", ..) => {
                (Op::Invoke(self.id(), self.take()[1..].parse().unwrap()), self.list(Self::expr))
            }
            ("len", "(", _) => {
                let parts = self.list(Self::take);
                (Op::Extent(label(parts[0]).unwrap().1, parts[1].parse().unwrap()), Vec::new())
            }
            ("pad", "(", _) => {
                let (tensor, mut args) = (self.after("(", Self::id), self.list(Self::expr));
                args.push(self.after(",", Self::expr));
                self.expect(")");
                (Op::Padded(tensor), args)
            }
            _ if token.starts_with('@') => {
                (Op::Call(label(token).unwrap().1), self.list(Self::expr))
            }
            (_, "[", Some((_, tensor))) => (Op::Read(tensor), self.list(Self::expr)),
            (.., Some((_, tensor))) => return self.program.value_of(tensor),
            _ if let Some(dtype) = token.strip_prefix("fit_").and_then(DType::from_name) => {
                (Op::Narrow(dtype), self.list(Self::expr))
            }
            _ if self.names.contains_key(token) => return self.names[token],
            _ => match (
                DType::from_name(token),
                Prim::ALL.into_iter().find(|prim| prim.to_string() == token),
            ) {
                (Some(dtype), _) => (Op::Cast(dtype), self.list(Self::expr)),
                (_, Some(prim)) => (Op::Prim(prim), self.list(Self::expr)),
                _ => (Op::Const(constant(token)), Vec::new()),
            },
        };
        self.program.add(op, &args, &Place::Unknown)
    }
}

#[allow(dead_code)]
#[path = "../../tests/suite/programs/generator.rs"]
mod generator;

mod tests {
    use super::*;
    use crate::front::stage::{Interface, Pins, Signature, Source, Stager};
    use crate::front::syntax::{Names, parse_kernel};
    use crate::tensor::{Key, Source as _, Tensor};
    use crate::world::World;

    /// The program that is parsed back prints the same text, is valid, and gives the same results.
    fn check(text: &str, format: &Format) {
        let matrix = Tensor::new(vec![2.0, 0.0, 1.0, 0.0, 3.0, 0.0, 1.0, 0.0, 4.0], &[3, 3])
            .unwrap()
            .to_format(format)
            .unwrap();
        let views =
            [7i64.as_view(), [1.0, -2.0, 3.0].as_view(), [2, 0, 1].as_view(), matrix.view()];
        let (mut script, inputs) =
            (parse_kernel(text, Default::default()).unwrap(), ["k", "x", "p", "A"].map(Name::from));
        let names = Names::resolve(&mut script, &inputs).unwrap();
        let interface = Interface { inputs: inputs.into(), outputs: names.last.clone() };
        let signature = Signature {
            inputs: views.iter().map(|view| view.describe().key).collect(),
            outputs: interface.outputs.iter().map(|_| Key::ANY_OWNED).collect(),
            sparse: matrix
                .sparse_type()
                .map(|ty| (Argument::Input(3), ty.clone()))
                .into_iter()
                .collect(),
            ..Signature::default()
        };
        let mut stager = Stager::new(
            World::builtin(),
            Pins {
                formats: vec![("B".into(), Format::csc())],
                tags: vec![("B".into(), Tag::Parallel(1))],
                ..Pins::default()
            },
            Default::default(),
        );
        stager.kernel(&Source { script, names }, &[], &interface, &signature).unwrap();
        let original = stager.finish().0;
        let parsed = parse(&original.to_string(), &original);
        assert_eq!(parsed.to_string(), original.to_string(), "{text}");
        verify(&parsed).unwrap();
        let results = |program| {
            crate::ir::interp::run(program, &views, None)
                .unwrap()
                .iter()
                .map(|result| format!("{result:?}"))
                .collect::<Vec<_>>()
        };
        assert_eq!(results(&parsed), results(&original), "{text}");
    }

    #[test]
    fn printed_programs_parse_back() {
        for format in [Format::dense(), Format::csr()] {
            check(
                "B[i,j] = A[i,j] * tan(1f32) + (nan, -0.0, 1e-300)[k % 3]; (B, solve(A, x), logdet(A), random::normal(k, 1))",
                &format,
            );
            check(
                "fn f(A, n) = if n == 0 { A[0,0] } else { f(A, n - 1) }; y[i] = f(A, p[i])",
                &format,
            );
        }
        (0..200).for_each(|seed| {
            check(
                &generator::program(seed),
                &if seed % 2 == 0 { Format::dense() } else { Format::csr() },
            )
        });
    }
}
