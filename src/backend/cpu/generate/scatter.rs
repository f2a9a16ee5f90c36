//! Shares a scatter among threads. Each share but the first reduces into a copy of the target.
//!
//! The number of copies depends on sizes alone, so the result is the same on any number of threads.

use super::Generator;
use super::shares::PARALLEL_WORK;
use crate::backend::cpu::machine::{Address, Motion, Type, Value};
use crate::loops::Nest;
use crate::tensor::Scalar;
use crate::world::Prim;

const MOST_SHARES: i64 = 16;

/// A share has at least this many points for each element, which pays for its copy.
const POINTS: i64 = 8;

impl Generator<'_> {
    /// Returns the number of shares.
    pub(super) fn scatter(&mut self, nest: &Nest) -> Value {
        let reduction = nest.reduction.as_ref().expect("only a reduction has copies");
        let identity = reduction.identity.expect("a regrouped reduction has an identity");
        let (dtype, target) = (identity.dtype(), self.tensors[&nest.tensor].clone());
        let [zero, one] = [0, 1].map(|value| self.b.word(value));
        let (size, shares) = self.affordable_shares(nest);
        let (is_shared, (_, mark)) = (self.b.lt(one, shares), self.b.reserve(0));
        let memory = self.branch(is_shared, true, |this, is_shared| {
            if !is_shared {
                return vec![zero; 2];
            }
            let copies = this.b.offset(shares, -1);
            let holder = this.pooled(dtype.size(), &[copies, size], &nest.place);
            vec![holder, this.b.load_word(holder, 0, Motion::Volatile)]
        });
        let copy = |this: &mut Generator<'_>, first: Value, size: Value, share: Value| {
            let before = this.b.offset(share, -1);
            let elements = this.b.mul(before, size);
            let bytes = this.b.scale(elements, dtype.size() as i64);
            this.b.add(first, bytes)
        };
        let element = |base, index| Address { base, index, offset: 0 };
        let closure = self.outline_nest(nest, &[memory[1], size], |child, extra| {
            let ([zero, one], share) = ([0, 1].map(|value| child.b.word(value)), child.share());
            let (is_first, own) = (child.b.eq(share, zero), copy(child, extra[0], extra[1], share));
            let (length, identity) =
                (child.b.select(is_first, zero, extra[1]), child.b.constant(identity));
            child.count([zero, length], one, &[], |child, at, _| {
                child.b.store(dtype, identity, element(own, at), None);
                Vec::new()
            });
            let mut held = child.tensors[&nest.tensor].clone();
            held.data = child.b.select(is_first, held.data, own);
            child.tensors.insert(nest.tensor, held);
        });
        let length = self.length(nest.split.expect("the nest can be shared"));
        let whole = self.b.div(length, shares);
        let grain = self.b.offset(whole, 1);
        let shares = self.share_out(closure, std::slice::from_ref(nest), is_shared, grain);
        self.when(is_shared, true, |this| {
            this.count([one, shares], one, &[], |this, share, _| {
                let own = copy(this, memory[1], size, share);
                this.count([zero, size], one, &[], |this, at, _| {
                    let [old, part] = [target.data, own].map(|base| {
                        this.b.load(Type::scalar(dtype), element(base, at), None, Motion::Volatile)
                    });
                    // An element that nothing reached keeps the sign of its zero.
                    let (new, identity) =
                        (this.combine(reduction.combine, old, part), this.b.constant(identity));
                    let is_untouched = this.compare(Prim::Eq, part, identity);
                    let new = this.b.select(is_untouched, old, new);
                    this.b.store(dtype, new, element(target.data, at), None);
                    Vec::new()
                })
                .1
            });
            this.release(Some(memory[0]));
        });
        self.b.release(mark);
        shares
    }

    /// The size of the target, and how many shares it can have. Copies are row-major, so a
    /// target that is not has one.
    fn affordable_shares(&mut self, nest: &Nest) -> (Value, Value) {
        let target = self.tensors[&nest.tensor].clone();
        let [one, most, threshold] =
            [1, MOST_SHARES, PARALLEL_WORK].map(|value| self.b.word(value));
        let (mut size, mut pays) = (one, self.b.constant(Scalar::Bool(true)));
        for (&extent, &stride) in target.shape.iter().zip(&target.strides).rev() {
            let follows = self.b.eq(stride, size);
            (pays, size) = (self.b.and(pays, follows), self.b.mul(size, extent));
        }
        let work = self.work(nest);
        let is_large = self.b.le(threshold, work);
        pays = self.b.and(pays, is_large);
        let least = self.b.scale(size, POINTS * i64::from(nest.cost));
        let least = self.b.max(least, one);
        let shares = self.b.div(work, least);
        let shares = self.b.min(shares, most);
        let shares = self.b.max(shares, one);
        (size, self.b.select(pays, shares, one))
    }
}
