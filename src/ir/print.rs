//! Prints programs. A node that is shared, or whose text grows long, gets a line of its own.
//!
//! The text of a staged program holds all of it but its places, and the tests parse it back.

use std::fmt::{self, Display, Formatter, Write};

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::{
    Argument, Base, Block, Callee, Conversion, Expr, Fault, FunctionId, Op, Operand, Output,
    Program, Range, Reducer, Refusal, Statement, Step, TensorId, each_step,
};
use crate::error::list;
use crate::tensor::{Format, Scalar};
use crate::world::DefinitionId;

const LONG: usize = 60;

impl Program {
    pub fn tensor_label(&self, tensor: TensorId) -> String {
        let name = self.tensors[tensor]
            .name
            .trim_matches(['(', ')'])
            .replace(|c: char| !c.is_alphanumeric(), "_");
        format!("{name}.{}", tensor.index())
    }

    fn function_label(&self, function: FunctionId) -> String {
        format!("@{}.{}", self.functions[function].name, function.index())
    }

    pub fn callee_label(&self, callee: Callee) -> String {
        match callee {
            Callee::Routine(routine) => {
                format!("@{}.{}", self.routines[routine].name, routine.index())
            }
            Callee::Library(factorisation) => factorisation.name().into(),
            Callee::TensorFn(function) => {
                format!("rust {}.{}", self.tensor_fns[function].name, function.index())
            }
            Callee::Yield => "yield".into(),
            Callee::Local => "task_local".into(),
            Callee::Exchange(exchange) => format!("ranks::{exchange:?}").to_lowercase(),
        }
    }

    pub fn source_text(&self, conversion: &Conversion) -> String {
        Vec::from_iter(conversion.operands().map(|tensor| self.tensor_label(tensor)))
            .join(" with the values ")
    }

    /// Expressions on one line.
    pub fn texts(&self, exprs: &[Expr]) -> String {
        list(exprs.iter().map(|&expr| self.extent_text(expr)))
    }

    /// The text of each root. The lines that name shared nodes are appended to `lines`.
    pub fn render(&self, roots: &[Expr], indent: &str, lines: &mut String) -> Vec<String> {
        let order = self.post_order(roots.iter().copied());
        let mut uses: FxHashMap<Expr, usize> = FxHashMap::default();
        for &arg in order.iter().flat_map(|&expr| &self.graph[expr].args) {
            *uses.entry(arg).or_default() += 1;
        }
        let (mut texts, mut named) = (FxHashMap::<Expr, String>::default(), lines.lines().count());
        for expr in order {
            let node = &self.graph[expr];
            let args: Vec<&str> = node.args.iter().map(|arg| texts[arg].as_str()).collect();
            let mut text = self.node_text(node.op, &args);
            let uses = uses.get(&expr).copied().unwrap_or(0);
            if uses > 1 && !node.args.is_empty() && text.len() > 16 || uses > 0 && text.len() > LONG
            {
                let _ = writeln!(lines, "{indent}let %{named}: {} = {text}", node.dtype);
                text = format!("%{named}");
                named += 1;
            }
            texts.insert(expr, text);
        }
        roots.iter().map(|root| texts[root].clone()).collect()
    }

    fn node_text(&self, op: Op, args: &[&str]) -> String {
        let all = list(args);
        match op {
            Op::Const(value @ (Scalar::I64(_) | Scalar::F64(_) | Scalar::Bool(_))) => {
                value.to_string()
            }
            Op::Const(value) => format!("{value}_{}", value.dtype()),
            Op::Param(at, _) => format!("${at}"),
            Op::Index(index) => self.indices[index].to_string(),
            Op::Extent(tensor, axis) => format!("len({}, {axis})", self.tensor_label(tensor)),
            Op::Read(tensor) if args.is_empty() => self.tensor_label(tensor),
            Op::Read(tensor) => format!("{}[{all}]", self.tensor_label(tensor)),
            Op::Whole(tensor) => self.tensor_label(tensor),
            Op::Invoke(routine, result) => {
                format!("invoke {} #{result}({all})", self.callee_label(Callee::Routine(routine)))
            }
            Op::Absorbing(_) => args[0].into(),
            Op::Repeat(function) => format!("repeat {}({all})", self.function_label(function)),
            Op::Stored(tensor, _) => format!("stored({}[{all}])", self.tensor_label(tensor)),
            Op::Position(tensor, _) => format!("position({}[{all}])", self.tensor_label(tensor)),
            Op::List(tensor, part) => format!(
                "{}({})[{all}]",
                format!("{part:?}").to_lowercase().replace('(', "_").replace(')', ""),
                self.tensor_label(tensor)
            ),
            Op::Fail(Refusal::OutOfRange(tensor, axis), _) => {
                format!("out_of_range({}, {axis})[{all}]", self.tensor_label(tensor))
            }
            Op::Fail(Refusal::Outside(tensor), _) => {
                format!("outside({})[{all}]", self.tensor_label(tensor))
            }
            Op::Padded(tensor) => {
                let (subscripts, pad) = args.split_at(args.len() - 1);
                format!("pad({}[{}], {})", self.tensor_label(tensor), list(subscripts), pad[0])
            }
            Op::Cast(dtype) => format!("{dtype}({all})"),
            Op::Narrow(dtype) => format!("fit_{dtype}({all})"),
            Op::Usually => format!("usually({all})"),
            Op::Prim(prim) => format!("{prim}({all})"),
            Op::Call(function) => format!("{}({all})", self.function_label(function)),
            Op::Native(native) => {
                format!("native {}.{}({all})", self.natives[native].name, native.index())
            }
            Op::If => format!("if {} {{ {} }} else {{ {} }}", args[0], args[1], args[2]),
        }
    }

    /// The text of an extent, on one line.
    pub fn extent_text(&self, expr: Expr) -> String {
        let mut lines = String::new();
        let text = self.render(&[expr], "", &mut lines).remove(0);
        if lines.is_empty() { text } else { format!("{{ {}{text} }}", lines.replace('\n', "; ")) }
    }

    pub fn range_text(&self, Range { index, start, end }: Range) -> String {
        format!("{} in {}..{}", self.indices[index], self.extent_text(start), self.extent_text(end))
    }

    pub fn shape_text(&self, tensor: TensorId) -> String {
        let data = &self.tensors[tensor];
        let shape = list(data.shape.iter().map(|&extent| self.extent_text(extent)));
        format!("{}[{shape}]{}", data.ty.dtype, self.storage_text(tensor))
    }

    fn storage_text(&self, tensor: TensorId) -> String {
        let data = &self.tensors[tensor];
        let both = data.ty.storage.as_ref().zip(data.fill);
        both.map_or(String::new(), |(storage, fill)| {
            format!(" as {storage} with fill {}", self.extent_text(fill))
        })
    }

    /// A tensor with its type, where it is defined.
    fn declaration(&self, tensor: TensorId) -> String {
        let format = &self.tensors[tensor].format;
        let wish = if *format == Format::default() {
            String::new()
        } else {
            format!(" in format {:?}", format.to_string())
        };
        let tag = self.tensors[tensor].tag.map_or(String::new(), |tag| format!(" tagged {tag}"));
        format!("{}: {}{wish}{tag}", self.tensor_label(tensor), self.shape_text(tensor))
    }

    fn declarations(&self, tensors: &[TensorId]) -> String {
        list(tensors.iter().map(|&tensor| self.declaration(tensor)))
    }

    fn print_statement(
        &self,
        f: &mut Formatter<'_>,
        statement: &Statement,
        indent: &str,
    ) -> fmt::Result {
        let declaration = |output: Output| {
            let base = match output.base {
                Base::Fill(value) => self.extent_text(value),
                Base::Tensor(base) => format!("tensor {}", self.tensor_label(base)),
            };
            format!("{} from {base}", self.declaration(output.tensor))
        };
        f.write_str(&Vec::from_iter(statement.outputs().map(declaration)).join(" and "))?;
        if !statement.ranges.is_empty() {
            write!(
                f,
                " for {}",
                list(statement.ranges.iter().map(|&range| self.range_text(range)))
            )?;
        }
        if let Some(sparsity) =
            statement.sparsity.as_ref().filter(|sparsity| self.as_const(sparsity.support).is_none())
        {
            write!(f, " where {}", self.extent_text(sparsity.support))?;
        }
        if let Some(fold) = statement.fold() {
            let params = fold.combine.iter().copied().chain(statement.bodies());
            write!(f, " with ({})", list(params.map(|param| self.dtype(param))))?;
        }
        let (mut lines, indent) = (String::new(), format!("{indent}    "));
        let mut texts =
            self.render(&statement.roots().collect::<Vec<_>>(), &indent, &mut lines).into_iter();
        let reducer = match &statement.reducer {
            None => String::new(),
            Some(Reducer::Operator(function)) => self.function_label(*function),
            Some(Reducer::Fold(fold)) => if fold.is_scan { "scan" } else { "fold" }.into(),
        };
        write!(f, "\n{lines}")?;
        for output in statement.outputs() {
            let (target, body) =
                (list(texts.by_ref().take(output.target.len())), texts.next().unwrap_or_default());
            writeln!(
                f,
                "{indent}{}[{target}] {reducer}= {body}",
                self.tensor_label(output.tensor)
            )?;
        }
        if statement.fold().is_some() {
            writeln!(f, "{indent}by ({})", list(texts))
        } else {
            Ok(())
        }
    }

    fn print_block(&self, f: &mut Formatter<'_>, block: &Block, indent: &str) -> fmt::Result {
        let indent = format!("{indent}    ");
        block.steps.iter().try_for_each(|step| self.print_step(f, step, &indent))?;
        writeln!(f, "{indent}give ({})", self.texts(&block.results))
    }

    fn print_step(&self, f: &mut Formatter<'_>, step: &Step, indent: &str) -> fmt::Result {
        f.write_str(indent)?;
        match step {
            Step::Define(statement) => self.print_statement(f, statement, indent),
            Step::Convert(conversion) => {
                writeln!(
                    f,
                    "{} = {}",
                    self.declaration(conversion.tensor),
                    self.source_text(conversion)
                )
            }
            Step::Require(requirement) => {
                let [a, b] = requirement.extents.map(|extent| self.extent_text(extent));
                let fault = match &requirement.fault {
                    Fault::Disagree { index, sources: [first, second] } => {
                        format!("disagree({index:?}, {first:?}, {second:?})")
                    }
                    Fault::Shape(subject) => format!("shape({subject:?})"),
                    other => format!("{other:?}").to_lowercase(),
                };
                writeln!(f, "require {a} == {b} else {fault}")
            }
            Step::Branch(branch) => {
                writeln!(
                    f,
                    "({}) = if {}",
                    self.declarations(&branch.results),
                    self.extent_text(branch.test)
                )?;
                self.print_block(f, &branch.arms[0], indent)?;
                writeln!(f, "{indent}else")?;
                self.print_block(f, &branch.arms[1], indent)
            }
            Step::Loop(header) => {
                let ([start, end], kind) = (
                    header.range.map(|bound| self.extent_text(bound)),
                    if header.is_conditional { "while" } else { "for" },
                );
                let (carried, counter) =
                    (self.declarations(&header.carried), self.declaration(header.counter));
                writeln!(
                    f,
                    "({carried}) = {kind} {counter} in {start}..{end} from ({})",
                    self.texts(&header.initial)
                )?;
                self.print_block(f, &header.body, indent)
            }
            Step::Call(call) => writeln!(
                f,
                "({}) = call {}({})",
                self.declarations(&call.results),
                self.callee_label(call.callee),
                self.texts(&call.args)
            ),
        }
    }

    /// The functions that the steps and the routines can reach, in order.
    fn live_functions(&self) -> Vec<FunctionId> {
        let (mut used, mut roots) = (vec![false; self.functions.len()], Vec::new());
        let routines = self.live_routines().into_iter().map(|routine| &self.routines[routine].body);
        for (steps, results) in
            routines.map(|body| (&body.steps, &body.results[..])).chain([(&self.steps, &[][..])])
        {
            roots.extend(results);
            each_step(steps, &mut |step| {
                roots.extend(self.step_roots(step));
                roots.extend(step.blocks().iter().flat_map(|block| &block.results));
                if let Step::Define(Statement {
                    reducer: Some(Reducer::Operator(reducer)), ..
                }) = step
                {
                    used[reducer.index()] = true;
                    roots.push(self.functions[*reducer].body);
                }
            });
        }
        while !roots.is_empty() {
            for expr in self.post_order(std::mem::take(&mut roots)) {
                if let Op::Call(function) | Op::Repeat(function) = self.graph[expr].op
                    && !std::mem::replace(&mut used[function.index()], true)
                {
                    roots.push(self.functions[function].body);
                }
            }
        }
        self.functions.keys().filter(|function| used[function.index()]).collect()
    }

    fn print_function(
        &self,
        f: &mut Formatter<'_>,
        id: FunctionId,
        live: &[FunctionId],
    ) -> fmt::Result {
        let (function, mut lines) = (&self.functions[id], String::new());
        let (laws, value) = (&function.laws, |law, value| {
            format!("{law} {}", self.node_text(Op::Const(value), &[]))
        });
        let flags = [
            ("associative", laws.associative),
            ("commutative", laws.commutative),
            ("idempotent", laws.idempotent),
            ("involution", laws.involution),
        ];
        let partners = |law: &str, definitions: &[DefinitionId]| {
            let partners = live
                .iter()
                .filter(|&&other| definitions.contains(&self.functions[other].definition));
            partners
                .map(|&other| format!("{law} {}", self.function_label(other)))
                .collect::<Vec<_>>()
        };
        let laws = (flags.into_iter().filter(|flag| flag.1).map(|flag| flag.0.to_string()))
            .chain(laws.identity.map(|identity| value("identity", identity)))
            .chain(laws.annihilators.iter().map(|&annihilator| value("annihilator", annihilator)))
            .chain(partners("distributes_over", &laws.distributes_over))
            .chain(partners("inverse", &laws.inverses));
        let body = self.render(&[function.body], "    ", &mut lines).remove(0);
        let (label, result) = (self.function_label(id), self.dtype(function.body));
        writeln!(
            f,
            "fn {label}({}) -> {result} [{}]\n{lines}    {body}",
            list(&function.params),
            list(laws)
        )
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for &(tensor, argument) in &self.inputs {
            let data = &self.tensors[tensor];
            let fill = data
                .fill
                .map_or(String::new(), |fill| format!(" with fill {}", self.extent_text(fill)));
            let (kind, position) = match argument {
                Argument::Input(position) => ("input", position),
                Argument::Output(position) => ("in_out", position),
            };
            writeln!(f, "{kind} {position} {}: {}{fill}", self.tensor_label(tensor), data.ty)?;
        }
        let functions = self.live_functions();
        functions.iter().try_for_each(|&function| self.print_function(f, function, &functions))?;
        for id in self.live_routines() {
            let routine = &self.routines[id];
            let param = |&param: &Operand| match param {
                Operand::Value(tensor) => self.declaration(tensor),
                Operand::Extent(tensor, axis) => self.node_text(Op::Extent(tensor, axis), &[]),
            };
            let (kind, label) = (
                if routine.is_recursive { "recursive" } else { "routine" },
                self.callee_label(Callee::Routine(id)),
            );
            let results = routine.body.results.iter().map(|&result| self.dtype(result));
            writeln!(
                f,
                "{kind} {label}({}) -> ({})",
                list(routine.params.iter().map(param)),
                list(results)
            )?;
            self.print_block(f, &routine.body, "")?;
        }
        self.steps.iter().try_for_each(|step| self.print_step(f, step, ""))?;
        writeln!(f, "output {}", list(self.outputs.iter().map(|&tensor| self.tensor_label(tensor))))
    }
}
