//! Copies a function through a builder, so that a pass need only say what it changes. Whatever that
//! makes constant, equal or invariant is then folded, shared and hoisted.

use cranelift_entity::SecondaryMap;

use super::Setting;
use crate::limits::with_stack;
use crate::loops::{
    Block, Build, Builder, For, Function, Inst, Kind, Mark, Op, Step, Test, Value, Values,
};

/// What a pass changes. By default, nothing.
pub(super) trait Changes: Sized {
    fn operation(copier: &mut Copier<'_, Self>, value: Value) -> Value {
        copier.operation(value)
    }

    /// Returns the step's results.
    fn step(copier: &mut Copier<'_, Self>, step: &Step) -> Vec<Value> {
        copier.step(step)
    }
}

pub(super) struct Copier<'a, C> {
    pub old: &'a Function,
    pub b: Builder,
    pub changes: C,
    new: SecondaryMap<Value, Option<Value>>,
}

impl<C> Build for Copier<'_, C> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.b
    }
}

pub(super) fn rebuild(function: &mut Function, setting: Setting<'_>, changes: impl Changes) {
    let b = Builder::new(function.name.clone(), function.role, setting.room);
    let new = SecondaryMap::with_capacity(function.values.len());
    let mut copier = Copier { old: function, b, changes, new };
    let params =
        function.body.params.iter().map(|&param| copier.b.parameter(function.ty(param).dtype));
    let params = Vec::from_iter(params);
    let results = copier.run(&function.body, &params);
    *function = copier.b.finish(&results);
}

/// The counted loops of a function, each before those in it.
pub(super) fn counted_loops(function: &Function) -> Vec<(&Step, &For)> {
    let mut all = Vec::new();
    function.body.walk(&mut |inst| {
        if let Inst::Step(step) = inst
            && let Kind::For(each) = &step.kind
        {
            all.push((&**step, each));
        }
    });
    all
}

/// The value by which a pass knows a counted loop.
pub(super) fn counter(step: &Step) -> Option<Value> {
    matches!(step.kind, Kind::For(_)).then(|| step.blocks[0].params[0])
}

impl<C: Changes> Copier<'_, C> {
    pub fn value(&mut self, old: Value) -> Value {
        match self.old.constant(old) {
            Some(constant) => self.b.constant(constant),
            None => self.new[old].expect("a value is defined before it is used"),
        }
    }

    pub fn values(&mut self, old: &[Value]) -> Values {
        old.iter().map(|&value| self.value(value)).collect()
    }

    pub fn bind(&mut self, old: &[Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(&old, &new)| self.new[old] = Some(new));
    }

    pub fn operation(&mut self, value: Value) -> Value {
        let (op, args) = self.old.operation(value);
        let (args, ty) = (self.values(args), self.old.ty(value));
        if let Op::Load(..) = op {
            self.b.emit(op, ty, &args)
        } else {
            self.b.apply(op, ty.dtype, &args)
        }
    }

    pub fn instruction(&mut self, inst: &Inst) {
        match inst {
            Inst::Let(value) => self.new[*value] = Some(C::operation(self, *value)),
            Inst::Step(step) => {
                let results = with_stack(|| C::step(self, step));
                self.bind(&step.results, &results);
            }
        }
    }

    /// Copies a block's instructions to where the builder stands. Returns its results.
    pub fn run(&mut self, block: &Block, params: &[Value]) -> Vec<Value> {
        self.bind(&block.params, params);
        block.insts.iter().for_each(|inst| self.instruction(inst));
        self.values(&block.results).to_vec()
    }

    fn closed(&mut self, block: &Block) -> Block {
        let types = Vec::from_iter(block.params.iter().map(|&param| self.old.ty(param)));
        self.block(&types, |this, params| this.run(block, params))
    }

    /// A loop like `step`, with this description and these operands. `body` takes the block's parameters.
    pub fn counted(
        &mut self,
        step: &Step,
        mut each: For,
        args: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let mut combine = None;
        if let Mark::Vector(vector) = &mut each.mark {
            vector.streams = vector.streams.map(|test| self.value(test));
            vector.prefetches = vector.prefetches.map(|test| self.value(test));
            combine = step.blocks.get(1).map(|block| self.closed(block));
        }
        self.marked(each, [args[0], args[1]], &args[2..], combine, |this, at, carried| {
            body(this, &[&[at], carried].concat())
        })
    }

    pub fn step(&mut self, step: &Step) -> Vec<Value> {
        let (args, blocks) = (self.values(&step.args), &step.blocks);
        match &step.kind {
            Kind::If(likelihood) => self.branch(args[0], *likelihood, |this, taken| {
                this.run(&blocks[usize::from(!taken)], &[])
            }),
            Kind::For(each) => {
                self.counted(step, each.clone(), &args, |this, params| this.run(&blocks[0], params))
            }
            Kind::While(tests) => {
                let new = std::cell::RefCell::new(Vec::new());
                self.repeat_while(
                    &args,
                    |_| new.take(),
                    |this, params| {
                        let next = this.run(&blocks[0], params);
                        let copy = |&test: &Test| match test {
                            Test::Below(a, b) => Test::Below(this.value(a), this.value(b)),
                            Test::Holds(flag) => Test::Holds(this.value(flag)),
                        };
                        new.replace(tests.iter().map(copy).collect());
                        next
                    },
                )
            }
            Kind::Check(fault, place) => {
                self.b.check(args[0], fault.clone(), &args[1..], place);
                Vec::new()
            }
            kind => {
                let blocks = blocks.iter().map(|block| self.closed(block)).collect();
                let types = Vec::from_iter(step.results.iter().map(|&result| self.old.ty(result)));
                self.b.step(kind.clone(), &args, blocks, &types).to_vec()
            }
        }
    }
}
