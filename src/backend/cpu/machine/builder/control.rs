//! Loops, branches and calls, and the scopes that they open.

use smallvec::{SmallVec, smallvec};

use super::{Builder, Motion, Scope};
use crate::backend::cpu::machine::{Block, Inst, Join, Op, Type, Value};
use crate::tensor::DType;

impl Builder {
    fn open(&mut self, is_arm: bool) {
        let floor =
            if is_arm { self.scopes.len() } else { self.scopes[self.scopes.len() - 1].floor };
        self.scopes.push(Scope { floor, ..Scope::default() });
    }

    fn close(&mut self) -> Block {
        let scope = self.scopes.pop().expect("a scope is open");
        for signature in &scope.shared {
            self.shared.remove(signature);
        }
        scope.block
    }

    /// Opens a loop, and returns the values that it carries.
    pub fn begin_loop(&mut self, initial: &[Value]) -> Vec<Value> {
        self.open(false);
        initial.iter().map(|&value| self.new_value(self.ty(value), self.scopes.len() - 1)).collect()
    }

    /// Closes a loop that runs while `a < b` for each test `[a, b]`. Each of those is carried, or
    /// defined before the loop.
    pub fn end_loop(
        &mut self,
        carried: &[Value],
        initial: &[Value],
        next: &[Value],
        tests: &[[Value; 2]],
    ) {
        let mut joins = Vec::new();
        for ((&value, &first), &next) in carried.iter().zip(initial).zip(next) {
            joins.push(Join { value, from: [first, self.splat(next, self.ty(value).lanes)] });
        }
        let body = self.close();
        for &value in carried {
            self.depths[value] = self.scopes.len() - 1;
        }
        self.push(Inst::Loop { joins, tests: tests.into(), body });
    }

    /// Opens an arm of a branch. It is closed by [`Self::end_arm`].
    pub fn begin_arm(&mut self) {
        self.open(true);
    }

    pub fn end_arm(&mut self, results: Vec<Value>) -> (Block, Vec<Value>) {
        (self.close(), results)
    }

    /// Joins two arms into a branch, and returns its results.
    pub fn branch(
        &mut self,
        test: Value,
        rare: bool,
        arms: [(Block, Vec<Value>); 2],
    ) -> Vec<Value> {
        let [(then, mut first), (otherwise, mut second)] = arms;
        let mut arms = [then, otherwise];
        let (mut joins, mut results) = (Vec::new(), Vec::new());
        for (a, b) in first.iter_mut().zip(&mut second) {
            if a == b {
                results.push(*a);
                continue;
            }
            let lanes = self.lanes(&[*a, *b]);
            for (value, block) in [&mut *a, &mut *b].into_iter().zip(&mut arms) {
                self.open(true);
                *value = self.splat(*value, lanes);
                block.append(&mut self.close());
            }
            joins.push(Join {
                value: self.new_value(self.ty(*a), self.scopes.len() - 1),
                from: [*a, *b],
            });
            results.push(joins[joins.len() - 1].value);
        }
        self.push(Inst::If { test, rare, arms, joins });
        results
    }

    /// Calls the function at an address, and returns its status.
    pub fn call(&mut self, function: Value, args: &[Value]) -> Value {
        let mut operands: SmallVec<[Value; 5]> = smallvec![function, self.function.params[0]];
        operands.extend_from_slice(args);
        self.emit(Op::Call, Type::scalar(DType::U32), &operands, Motion::Volatile)
    }
}
