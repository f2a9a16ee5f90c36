//! Prints programs. A node that is shared, or whose text grows long, gets a line of its own.

use std::fmt::{self, Display, Formatter, Write};

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

use super::{Base, Conversion, Expr, Op, Program, Range, Statement, Step, TensorId};
use crate::error::list;
use crate::tensor::Scalar;

const LONG: usize = 60;

impl Program {
    pub fn tensor_label(&self, tensor: TensorId) -> String {
        format!("{}.{}", self.tensors[tensor].name, tensor.index())
    }

    /// The text of each root. The lines that name shared nodes are appended to `lines`.
    pub fn render(&self, roots: &[Expr], indent: &str, lines: &mut String) -> Vec<String> {
        let order = self.post_order(roots.iter().copied());
        let mut uses: FxHashMap<Expr, usize> = FxHashMap::default();
        for &arg in order.iter().flat_map(|&expr| &self.graph[expr].args) {
            *uses.entry(arg).or_default() += 1;
        }
        let mut texts: FxHashMap<Expr, String> = FxHashMap::default();
        for expr in order {
            let node = &self.graph[expr];
            let args: Vec<&str> = node.args.iter().map(|arg| texts[arg].as_str()).collect();
            let mut text = self.node_text(node.op, &args);
            let uses = uses.get(&expr).copied().unwrap_or(0);
            if uses > 1 && !node.args.is_empty() && text.len() > 16 || uses > 0 && text.len() > LONG
            {
                let _ = writeln!(lines, "{indent}let {expr}: {} = {text}", node.dtype);
                text = expr.to_string();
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
            Op::Absorbing(_) => args[0].into(),
            Op::Repeat(function) => format!("repeat @{}({all})", self.functions[function].name),
            Op::Stored(tensor, _) => format!("stored({}[{all}])", self.tensor_label(tensor)),
            Op::Padded(tensor) => {
                let (subscripts, pad) = args.split_at(args.len() - 1);
                format!("pad({}[{}], {})", self.tensor_label(tensor), list(subscripts), pad[0])
            }
            Op::Cast(dtype) => format!("{dtype}({all})"),
            Op::Prim(prim) => format!("{prim}({all})"),
            Op::Call(function) => format!("@{}({all})", self.functions[function].name),
            Op::Native(native) => format!("native {}({all})", self.natives[native].name),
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

    fn print_statement(&self, f: &mut Formatter<'_>, statement: &Statement) -> fmt::Result {
        let label = self.tensor_label(statement.tensor);
        let base = match statement.base {
            Base::Fill(value) => self.extent_text(value),
            Base::Tensor(base) => self.tensor_label(base),
        };
        write!(f, "{label}: {} from {base}", self.shape_text(statement.tensor))?;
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
        let mut lines = String::new();
        let mut texts = self.render(&statement.roots().collect::<Vec<_>>(), "    ", &mut lines);
        let body = texts.pop().unwrap_or_default();
        let reducer = statement.reducer.map_or("", |reducer| &self.functions[reducer].name);
        writeln!(f, "\n{lines}    {label}[{}] {reducer}= {body}", list(texts))
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for &(tensor, _) in &self.inputs {
            let fill = self.tensors[tensor]
                .fill
                .map(|fill| format!(" with fill {}", self.extent_text(fill)));
            writeln!(
                f,
                "input {}: {}{}",
                self.tensor_label(tensor),
                self.tensors[tensor].ty,
                fill.unwrap_or_default()
            )?;
        }
        let mut used = vec![false; self.functions.len()];
        let mark_calls = |used: &mut [bool], roots: Vec<Expr>| {
            for expr in self.post_order(roots) {
                if let Op::Call(function) = self.graph[expr].op {
                    used[function.index()] = true;
                }
            }
        };
        self.statements()
            .flat_map(|statement| statement.reducer)
            .for_each(|id| used[id.index()] = true);
        self.steps.iter().for_each(|step| mark_calls(&mut used, self.step_roots(step)));
        for (id, function) in self.functions.iter().rev() {
            if used[id.index()] && self.function_prim(id).is_none() {
                mark_calls(&mut used, vec![function.body]);
                let mut lines = String::new();
                let body = self.render(&[function.body], "    ", &mut lines).remove(0);
                let (params, result) = (list(&function.params), self.dtype(function.body));
                writeln!(f, "fn @{}({params}) -> {result}\n{lines}    {body}", function.name)?;
            }
        }
        for step in &self.steps {
            match step {
                Step::Define(statement) => self.print_statement(f, statement)?,
                Step::Convert(Conversion { tensor, source, .. }) => {
                    let [label, source] = [tensor, source].map(|&tensor| self.tensor_label(tensor));
                    writeln!(f, "{label}: {} = {source}", self.shape_text(*tensor))?;
                }
                Step::Require(requirement) => {
                    let [a, b] = requirement.extents.map(|extent| self.extent_text(extent));
                    writeln!(f, "require {a} == {b}")?;
                }
            }
        }
        writeln!(f, "output {}", list(self.outputs.iter().map(|&tensor| self.tensor_label(tensor))))
    }
}
