//! Checks the invariants of the loop IR, which every pass and back end may assume.
//!
//! 1. A value is defined once, before any use, and is not used outside its block.
//! 2. Operands have the types that their operation takes. They have its lanes, or are scalars.
//! 3. What a block gives has the types of what receives it.
//! 4. Addresses, ranges and the tests of branches and loops are scalars.
//! 5. Before the passes there are no vectors. After them there is no `For` and no `Accumulate`, and
//!    an address has one term.

use rustc_hash::FxHashSet;

use super::{
    Access, Block, Carry, For, Function, Inst, Kind, Mark, Module, Op, Step, Test, Type, Value,
    Vector,
};
use crate::error::{Result, error};
use crate::limits::with_stack;
use crate::tensor::DType;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Marked,
    Expanded,
}

const TEST: Type = Type::scalar(DType::Bool);

macro_rules! ensure {
    ($test:expr, $($message:tt)+) => {
        if !$test {
            return Err(error!(Internal, "invalid loop IR: {}", format!($($message)+)));
        }
    };
}

pub(crate) fn verify(module: &Module, phase: Phase) -> Result<()> {
    let grids = module.grids.iter().flat_map(|grids| &grids.all).filter(|_| phase == Phase::Marked);
    module.functions.iter().chain(grids.map(|grid| &grid.function)).try_for_each(|function| {
        let (visible, ever) = Default::default();
        Verifier { function, phase, visible, ever }.block(&function.body, &[])
    })
}

struct Verifier<'a> {
    function: &'a Function,
    phase: Phase,
    visible: FxHashSet<Value>,
    ever: FxHashSet<Value>,
}

impl Verifier<'_> {
    fn define(&mut self, values: &[Value], scope: &mut Vec<Value>) -> Result<()> {
        for &value in values {
            ensure!(self.ever.insert(value), "{value} is defined twice");
            let is_early = self.phase == Phase::Marked && self.function.ty(value).is_vector();
            ensure!(!is_early, "{value} is a vector before the passes");
            self.visible.insert(value);
            scope.push(value);
        }
        Ok(())
    }

    fn uses(&self, values: &[Value]) -> Result<()> {
        for &value in values {
            let is_visible =
                self.visible.contains(&value) || self.function.constant(value).is_some();
            ensure!(is_visible, "{value} is used where it is not defined");
        }
        Ok(())
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.function.ty(value)).collect()
    }

    fn fits(&self, values: &[Value], types: &[Type]) -> Result<()> {
        let given = self.types(values);
        ensure!(given == types, "{values:?} have the types {given:?}, not {types:?}");
        Ok(())
    }

    /// `controls` are used where the block begins.
    fn block(&mut self, block: &Block, controls: &[Value]) -> Result<()> {
        let mut scope = Vec::new();
        self.define(&block.params, &mut scope)?;
        self.uses(controls)?;
        for inst in &block.insts {
            match inst {
                Inst::Let(value) => {
                    self.operation(*value)?;
                    self.define(&[*value], &mut scope)?;
                }
                Inst::Step(step) => {
                    self.uses(&step.args)?;
                    let controls = step.controls();
                    with_stack(|| {
                        step.blocks.iter().try_for_each(|inner| self.block(inner, &controls))
                    })?;
                    self.step(step)?;
                    self.define(&step.results, &mut scope)?;
                }
            }
        }
        self.uses(&block.results)?;
        scope.iter().for_each(|value| _ = self.visible.remove(value));
        Ok(())
    }

    fn address(&self, access: Access, args: &[Value], lanes: usize) -> Result<()> {
        let words = args.len() - usize::from(access.is_masked);
        ensure!(
            words == 2 || words > 2 && self.phase == Phase::Marked,
            "{args:?} make no address here"
        );
        let mask = access.is_masked.then_some(Type { dtype: DType::Bool, lanes });
        self.fits(args, &Vec::from_iter(std::iter::repeat_n(Type::WORD, words).chain(mask)))
    }

    fn operation(&self, value: Value) -> Result<()> {
        let ((op, args), ty) = (self.function.operation(value), self.function.ty(value));
        self.uses(args)?;
        let types = self.types(args);
        let first = types.first().map_or(ty.dtype, |first| first.dtype);
        let expected = match op {
            Op::Load(access, _) | Op::Pick(access, _) => {
                return self.address(access, args, ty.lanes);
            }
            Op::Prim(prim) => {
                ensure!(prim.result(first) == ty.dtype, "{value} has the wrong type");
                vec![first; prim.arity()]
            }
            Op::Cast => vec![first],
            Op::MulAdd => vec![ty.dtype; 3],
            Op::Select => vec![DType::Bool, ty.dtype, ty.dtype],
            Op::Advance | Op::ShiftDown | Op::Blend(_) | Op::MulHalves(_) => vec![ty.dtype; 2],
            Op::LowestBit | Op::Splat | Op::Any | Op::First | Op::Swap(_) | Op::Half(_) => {
                vec![ty.dtype]
            }
            Op::Chunk | Op::Iota(_) => Vec::new(),
        };
        let narrows = matches!(op, Op::Any | Op::First | Op::Half(_));
        let has_lanes = types.iter().all(|given| narrows || [1, ty.lanes].contains(&given.lanes));
        ensure!(
            has_lanes && types.iter().map(|given| given.dtype).eq(expected),
            "{value} cannot take {types:?}"
        );
        Ok(())
    }

    fn step(&self, step: &Step) -> Result<()> {
        let Step { kind, args, blocks, results } = step;
        let results = self.types(results);
        let is_left =
            matches!(kind, Kind::For(_) | Kind::Accumulate) && self.phase == Phase::Expanded;
        ensure!(!is_left, "a marked loop is left after the passes");
        if let Some((initial, carried)) = step.carried() {
            [initial, carried, &blocks[0].results]
                .iter()
                .try_for_each(|values| self.fits(values, &results))?;
        }
        match kind {
            Kind::Store(access, _) => {
                self.address(*access, &args[1..], self.function.ty(args[0]).lanes)
            }
            Kind::Prefetch(access, _) => self.address(*access, args, 1),
            Kind::Check(..) => self.fits(&args[..1], &[TEST]),
            Kind::If(_) => {
                self.fits(args, &[TEST])?;
                blocks.iter().try_for_each(|arm| self.fits(&arm.results, &results))
            }
            Kind::While(tests) => tests.iter().try_for_each(|test| match *test {
                Test::Below(a, b) => self.fits(&[a, b], &[Type::WORD; 2]),
                Test::Holds(flag) => self.fits(&[flag], &[TEST]),
            }),
            Kind::For(For { mark, .. }) => {
                if let Mark::Vector(Vector { carry: Carry::Reduction(_), .. }) = mark {
                    self.fits(&blocks[1].params, &results.repeat(2))?;
                    self.fits(&blocks[1].results, &results)?;
                }
                self.fits(&args[..2], &[Type::WORD; 2])
            }
            Kind::Nest(_) | Kind::Local(_) => self.fits(&blocks[0].results, &results),
            Kind::Accumulate => {
                self.fits(&blocks[0].params, &self.types(args))?;
                self.fits(&blocks[0].results, &results)
            }
            Kind::EachLane(_) => {
                let scalar = |ty: &Type| Type::scalar(ty.dtype);
                self.fits(
                    &blocks[0].params[1..],
                    &Vec::from_iter(self.types(args).iter().map(scalar)),
                )?;
                self.fits(&blocks[0].results, &Vec::from_iter(results.iter().map(scalar)))
            }
            Kind::Launch(_) => {
                self.fits(args.get(..2).unwrap_or_default(), &self.types(&blocks[0].params))
            }
            Kind::Native(native, _) => {
                self.fits(args, &Vec::from_iter(native.params.iter().copied().map(Type::scalar)))
            }
            Kind::Poll(_)
            | Kind::Fence
            | Kind::Barrier
            | Kind::Return(_)
            | Kind::Call(_)
            | Kind::Host(_) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loops::{Address, Build, Builder, Likelihood, Role, Stability};
    use crate::world::Prim;

    fn verdict(phase: Phase, build: impl FnOnce(&mut Builder, Value) -> Value) -> Result<()> {
        let mut b = Builder::new("f".into(), Role::Routine(0), usize::MAX);
        let word = b.parameter(DType::I64);
        let result = build(&mut b, word);
        verify(
            &Module {
                functions: vec![b.finish(&[result])],
                grids: None,
                frame: None,
                size_limit: 0,
            },
            phase,
        )
    }

    #[test]
    fn each_broken_invariant_is_named() {
        type Damage = fn(&mut Builder, Value) -> Value;
        let cases: [(Phase, Damage, &str); 6] = [
            (
                Phase::Marked,
                |b, word| {
                    let (test, mut inner) = (b.cast(word, DType::Bool), word);
                    b.when(test, Likelihood::Usual, |b| inner = b.mul(word, word));
                    inner
                },
                "is not defined",
            ),
            (
                Phase::Marked,
                |b, word| {
                    let float = b.cast(word, DType::F64);
                    b.emit(Op::Prim(Prim::Add), Type::WORD, &[word, float])
                },
                "cannot take",
            ),
            (
                Phase::Marked,
                |b, word| {
                    b.repeat(&[word], &[(0, word)], |b, carried| {
                        vec![b.cast(carried[0], DType::F32)]
                    })[0]
                },
                "have the types",
            ),
            (Phase::Marked, |b, word| b.splat(word, 4), "a vector before"),
            (
                Phase::Expanded,
                |b, word| {
                    let each = For { mark: Mark::Serial, body_cost: 1, written_out_cost: None };
                    b.marked(each, [word; 2], &[word], None, |b, at, sum| vec![b.add(sum[0], at)])
                        [0]
                },
                "is left",
            ),
            (
                Phase::Expanded,
                |b, word| {
                    let mut address = Address::of(word, word);
                    address.element.terms.push(word);
                    b.load(DType::F64, address, Stability::Changing)
                },
                "no address",
            ),
        ];
        verdict(Phase::Expanded, |b, word| b.mul(word, word)).unwrap();
        for (phase, damage, expected) in cases {
            let error = verdict(phase, damage).unwrap_err();
            assert!(error.message().contains(expected), "{error}");
        }
    }
}
