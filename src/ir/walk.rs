//! Traversals of the expression graph. None recurses, and each visits a shared node once.

use rustc_hash::{FxHashMap, FxHashSet};

use super::expr::Node;
use super::{
    Args, Base, Expr, IndexId, IndexSet, ListPart, Op, Program, Statement, Step, TensorId,
};
use crate::world::Prim;

impl Program {
    /// The nodes reachable from `roots` through the operands that `operands` gives, each after them.
    pub fn post_order_by<'a>(
        &'a self,
        roots: impl IntoIterator<Item = Expr>,
        mut operands: impl FnMut(Expr, &'a Node) -> &'a [Expr],
    ) -> Vec<Expr> {
        let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
        let mut stack: Vec<(Expr, &[Expr])> = Vec::new();
        for root in roots {
            let mut next = Some(root);
            loop {
                if let Some(expr) = next.take().filter(|&expr| seen.insert(expr)) {
                    stack.push((expr, operands(expr, &self.graph[expr])));
                }
                let Some((expr, rest)) = stack.last_mut() else { break };
                next = rest.split_off_first().copied();
                if next.is_none() {
                    order.push(*expr);
                    stack.pop();
                }
            }
        }
        order
    }

    /// All nodes reachable from `roots`, each after its operands.
    pub fn post_order(&self, roots: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
        self.post_order_by(roots, |_, node| &node.args)
    }

    /// The nodes that are evaluated whenever `roots` are, whichever branches are taken.
    pub fn unconditional(&self, roots: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
        self.post_order_by(roots, |_, node| node.strict_args())
    }

    /// Like [`Self::unconditional`], but it also counts what an unstored annihilator spares. As
    /// written, that is evaluated too, so its errors may be raised at any time.
    pub fn certain(&self, roots: impl IntoIterator<Item = Expr>) -> FxHashSet<Expr> {
        let is_presence = |mut test: Expr| loop {
            match self.graph[test].op {
                Op::Prim(Prim::And | Prim::Or) => test = self.graph[test].args[0],
                op => break matches!(op, Op::Stored(..)),
            }
        };
        let order = self.post_order_by(roots, |_, node| match node.op {
            Op::If if is_presence(node.args[0]) => &node.args[..2],
            _ => node.strict_args(),
        });
        order.into_iter().collect()
    }

    /// The accesses below `roots`, each with its tensor.
    pub fn accesses(&self, roots: impl IntoIterator<Item = Expr>) -> Vec<(Expr, TensorId)> {
        let access = |expr| Some((expr, self.graph[expr].op.accessed()?));
        self.post_order(roots).into_iter().filter_map(access).collect()
    }

    /// The indices of an expression of a statement, in the order of the axes of what it reads. That is the
    /// best order for the axes of a tensor that holds it.
    pub fn natural_axes(&self, statement: &Statement, expr: Expr) -> IndexSet {
        let accesses = self.accesses([expr]);
        let widest = accesses
            .iter()
            .rev()
            .map(|access| &self.graph[access.0])
            .max_by_key(|node| node.indices.len());
        let axis = |index| {
            widest?.subscripts().iter().rposition(|&at| self.graph[at].indices.contains(&index))
        };
        let mut axes = statement.indices();
        axes.retain(|index| self.graph[expr].indices.contains(index));
        if widest.is_some_and(|node| node.indices.len() == axes.len()) {
            axes.sort_by_key(|&index| axis(index));
        }
        axes
    }

    /// Rebuilds `root` from the leaves up. `replace` sees each node with its new operands, and
    /// may give what stands for it; otherwise it is folded.
    pub fn rewrite(
        &mut self,
        root: Expr,
        mut replace: impl FnMut(&mut Program, Expr, &[Expr]) -> Option<Expr>,
    ) -> Expr {
        let mut new = FxHashMap::default();
        for expr in self.post_order([root]) {
            let args: Args = self.graph[expr].args.iter().map(|arg| new[arg]).collect();
            let result = replace(self, expr, &args).unwrap_or_else(|| self.with_args(expr, &args));
            new.insert(expr, result);
        }
        new[&root]
    }

    /// The operation of `expr` on other operands, folded.
    pub fn with_args(&mut self, expr: Expr, args: &[Expr]) -> Expr {
        if args.is_empty() {
            return expr;
        }
        let place = self.graph.place(expr).clone();
        self.fold(self.graph[expr].op, args, &place)
    }

    /// Replaces, all at once, the nodes for which `replacement` gives something.
    pub fn substitute(
        &mut self,
        root: Expr,
        replacement: impl Fn(Expr, Op) -> Option<Expr>,
    ) -> Expr {
        self.rewrite(root, |program, expr, _| replacement(expr, program.graph[expr].op))
    }

    /// An expression whose reads give 0 out of range, in place of failing.
    pub fn padded(&mut self, root: Expr) -> Expr {
        self.rewrite(root, |program, old, args| match program.graph[old].op {
            Op::Read(tensor) if !args.is_empty() => {
                let (zero, place) =
                    (program.zero(program.dtype(old)), program.graph.place(old).clone());
                Some(program.add(Op::Padded(tensor), &[args, &[zero]].concat(), &place))
            }
            _ => None,
        })
    }

    /// Replaces the parameters in `body`.
    pub fn bind(&mut self, body: Expr, args: &[Expr]) -> Expr {
        self.substitute(body, |_, op| if let Op::Param(at, _) = op { Some(args[at]) } else { None })
    }

    /// Roughly the number of instructions that evaluating `root` takes.
    pub fn cost(&self, root: Expr) -> u32 {
        self.cost_of_all(&[root])
    }

    /// Likewise for several roots, whose common parts count once.
    pub fn cost_of_all(&self, roots: &[Expr]) -> u32 {
        self.weighted_cost(roots, |_| 1)
    }

    /// Likewise, with each operation counted as often as `weight` says for its indices.
    pub fn weighted_cost(&self, roots: &[Expr], weight: impl Fn(&[IndexId]) -> u32) -> u32 {
        let cost = |expr| match self.graph[expr].op {
            Op::Const(_) | Op::Param(..) | Op::Index(_) | Op::Extent(..) | Op::Absorbing(_) => 0,
            Op::Prim(prim) => {
                prim.cost_with(self.graph[expr].args.last().and_then(|&last| self.as_const(last)))
            }
            Op::Native(_) | Op::Call(_) | Op::Repeat(_) => 100,
            Op::List(_, ListPart::Seek(_)) => 20,
            Op::Invoke(..) => 2000,
            _ => 1,
        };
        // Subscripts that neither read nor divide are address arithmetic, which is nearly free.
        let is_free = |&subscript: &Expr| {
            let divides = |&(term, _): &(Expr, i64)| {
                self.as_division(term).is_some() && !self.graph[term].indices.is_empty()
            };
            let node = &self.graph[subscript];
            !node.reads
                && (node.args.is_empty() || !self.linear(subscript).terms.iter().any(divides))
        };
        let nodes = self.post_order_by(roots.iter().copied(), |_, node| match node.op.accessed() {
            Some(_) if node.args.iter().all(is_free) => &[],
            _ => &node.args,
        });
        nodes.into_iter().map(|expr| cost(expr) * weight(&self.graph[expr].indices)).sum()
    }

    /// Roughly the arithmetic in expressions whose calls have not been inlined yet.
    pub fn staged_cost(&self, roots: impl IntoIterator<Item = Expr>) -> u32 {
        let cost = |expr| match self.as_prim(expr) {
            Some(prim) => prim.cost(),
            None if matches!(self.graph[expr].op, Op::Call(_) | Op::Invoke(..)) => 20,
            None => 0,
        };
        self.post_order(roots).into_iter().map(cost).sum()
    }

    /// Every expression that a step evaluates, leaving aside its blocks.
    pub fn step_roots(&self, step: &Step) -> Vec<Expr> {
        let shapes = |tensors: &[TensorId]| {
            tensors
                .iter()
                .flat_map(|&tensor| self.tensors[tensor].shape.clone())
                .collect::<Vec<_>>()
                .into_iter()
        };
        match step {
            Step::Require(requirement) => requirement.extents.to_vec(),
            Step::Convert(conversion) => self.tensors[conversion.tensor].shape.to_vec(),
            Step::Branch(branch) => shapes(&branch.results).chain([branch.test]).collect(),
            Step::Loop(header) => header
                .initial
                .iter()
                .copied()
                .chain(header.range)
                .chain(shapes(&header.carried))
                .collect(),
            Step::Call(call) => call.args.iter().copied().chain(shapes(&call.results)).collect(),
            Step::Define(statement) => {
                let mut roots: Vec<_> = statement.roots().chain(statement.bounds()).collect();
                for output in statement.outputs() {
                    let data = &self.tensors[output.tensor];
                    let start = if let Base::Fill(fill) = output.base { Some(fill) } else { None };
                    roots.extend(data.shape.iter().copied().chain(data.fill).chain(start));
                }
                roots.extend(statement.sparsity.iter().flat_map(super::Sparsity::roots));
                roots
            }
        }
    }
}
