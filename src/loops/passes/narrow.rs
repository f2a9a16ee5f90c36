//! Takes a 64-bit sum of small integers in 32 bits, a block at a time. That doubles its lanes, and spares widening each term twice.

use rustc_hash::FxHashMap;

use super::Setting;
use super::copy::{Changes, Copier, counted_loops, counter, rebuild};
use crate::loops::{Build, Carry, For, Function, Kind, Mark, Op, Step, Type, Value};
use crate::target::tuning::SHORTEST_NARROW_BLOCK;
use crate::tensor::DType::{I32, I64, U64};
use crate::tensor::Scalar;
use crate::world::Prim;

/// How many operations deep a term is followed.
const DEPTH: usize = 6;

/// For each such loop: its term, and how many of those fit an `i32`.
struct Narrowed(FxHashMap<Value, (Value, i64)>);

pub(super) fn run(function: &mut Function, setting: Setting<'_>) {
    let plan =
        |(step, each): (&Step, &For)| Some((counter(step)?, small_sum(function, step, each)?));
    let plans: FxHashMap<_, _> = counted_loops(function).into_iter().filter_map(plan).collect();
    if !plans.is_empty() {
        rebuild(function, setting, Narrowed(plans));
        super::prune::run(function, setting);
    }
}

fn small_sum(function: &Function, step: &Step, each: &For) -> Option<(Value, i64)> {
    let (Mark::Vector(vector), &[_, total], &[next]) =
        (&each.mark, &step.blocks[0].params[..], &step.blocks[0].results[..])
    else {
        return None;
    };
    (matches!(vector.carry, Carry::Reduction(_)) && matches!(function.ty(total).dtype, I64 | U64))
        .then_some(())?;
    let (Op::Prim(Prim::Add), &[a, b]) = function.computed(next)? else { return None };
    let term = if a == total { b } else { (b == total).then_some(a)? };
    let block =
        1 << (i64::from(i32::MAX) / magnitude(function, term, DEPTH)?.max(1)).checked_ilog2()?;
    (block >= SHORTEST_NARROW_BLOCK).then_some((term, block))
}

/// A bound on a 64-bit value that is made of narrow ones. All that it is made from is within it too.
fn magnitude(function: &Function, value: Value, depth: usize) -> Option<i64> {
    if let Some(constant) = function.constant(value) {
        return i32::try_from(constant.to_i128()).ok().map(|small| i64::from(small).abs());
    }
    let ((op, args), is_signed) = (function.computed(value)?, function.ty(value).dtype.is_signed());
    let of = |at: usize| magnitude(function, args[at], depth.checked_sub(1)?);
    let bound = match op {
        Op::Cast => Some(function.ty(args[0]).dtype)
            .filter(|from| {
                !from.is_inexact() && from.size() < 4 && (is_signed || !from.is_signed())
            })
            .map(|from| 1 << from.digits())?,
        Op::Select => of(1)?.max(of(2)?),
        Op::Prim(Prim::Add) => of(0)? + of(1)?,
        Op::Prim(Prim::Sub) if is_signed => of(0)? + of(1)?,
        Op::Prim(Prim::Abs | Prim::Neg) if is_signed => of(0)?,
        Op::Prim(Prim::Mul) => of(0)?.max(1) * of(1)?.max(1),
        _ => return None,
    };
    (bound <= i32::MAX.into()).then_some(bound)
}

impl Copier<'_, Narrowed> {
    /// A value that has a [`magnitude`], as an `i32`.
    fn narrowed(&mut self, old: Value) -> Value {
        let (op, args) = match self.old.computed(old) {
            Some((Op::Cast, args)) => {
                let narrow = self.value(args[0]);
                return self.b.cast(narrow, I32);
            }
            Some(computed) => computed,
            None => {
                return self
                    .b
                    .constant(self.old.constant(old).expect("it has a magnitude").cast(I32));
            }
        };
        let tests = usize::from(op == Op::Select);
        let mut new = self.values(&args[..tests]);
        args[tests..].iter().for_each(|&arg| new.push(self.narrowed(arg)));
        self.b.apply(op, I32, &new)
    }
}

impl Changes for Narrowed {
    fn step(copier: &mut Copier<'_, Self>, step: &Step) -> Vec<Value> {
        let (Some(&(term, size)), Kind::For(each)) =
            (counter(step).and_then(|counter| copier.changes.0.get(&counter)), &step.kind)
        else {
            return copier.step(step);
        };
        let (args, mut each, zero) = (copier.values(&step.args), each.clone(), copier.b.zero(I32));
        if let Mark::Vector(vector) = &mut each.mark {
            vector.carry = Carry::Reduction([Scalar::I32(0)][..].into());
            vector.prefetches = vector.prefetches.map(|test| copier.value(test));
            vector.streams = vector.streams.map(|test| copier.value(test));
        }
        let block = |this: &mut Copier<'_, Self>, range, total: Value| {
            let combine = this
                .block(&[Type::scalar(I32); 2], |this, both| vec![this.b.add(both[0], both[1])]);
            let partial =
                this.marked(each.clone(), range, &[zero], Some(combine), |this, at, partial| {
                    this.run(&step.blocks[0], &[at, total]);
                    let term = this.narrowed(term);
                    vec![this.b.add(partial[0], term)]
                });
            let partial = this.b.cast(partial[0], this.b.ty(total).dtype);
            vec![this.b.add(total, partial)]
        };
        let (range, stride) = ([args[0], args[1]], copier.b.word(size));
        if copier.b.known_length(range).is_some_and(|length| length <= size as usize) {
            return block(copier, range, args[2]);
        }
        let each_block = |this: &mut Copier<'_, Self>, start, total: &[Value]| {
            let full = this.b.add(start, stride);
            let end = this.b.min(full, range[1]);
            block(this, [start, end], total[0])
        };
        copier.count(range, stride, &args[2..], each_block).1
    }
}
