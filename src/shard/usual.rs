//! A gap such as `0 / d[j]` is one constant unless the data is unusual. If no rank's data is, a rank needs only the
//! elements that its entries name.

use rustc_hash::FxHashSet;

use super::Sharder;
use crate::ir::transform::usual_value;
use crate::ir::{Block, Branch, Expr, Op, Outside, Statement, Step};
use crate::tensor::DType;
use crate::world::Prim;

impl Sharder<'_> {
    /// Steps that look for unusual data, and run the statement on the entries alone if they find none.
    pub(super) fn on_usual_gaps(&mut self, statement: &Statement) -> Option<Vec<Step>> {
        let is_plain = statement.fold().is_none() && self.program.is_box(statement);
        (self.freedom.optimize && is_plain && !self.unusual.contains(&statement.tensor))
            .then_some(())?;
        let entry = self
            .program
            .accesses([statement.body])
            .into_iter()
            .find_map(|(access, _)| self.is_own_entry(statement, access).then_some(access))?;
        let (gap, at) = (self.at_gap(statement.body, entry), self.program.graph[entry].clone());
        let column = self.program.as_index(at.args[1])?;
        let needs_others = |&(access, tensor): &(Expr, _)| {
            let is_written =
                self.is_written_along(statement, column) && statement.reducer.is_some();
            self.splits.contains_key(&tensor)
                && (is_written || self.program.graph[access].indices.contains(&column))
        };
        let is_needed = self.program.accesses([gap]).iter().any(needs_others);
        (is_needed && self.extents().is_harmless(self.program, statement, gap)).then_some(())?;
        let (written, mut tests) =
            (FxHashSet::from_iter(self.program.post_order([statement.body])), Vec::new());
        let value = self.program.rewrite(gap, |program, old, args| {
            // Only dense operands are left, and those absorb nothing.
            if matches!(program.graph[old].op, Op::Absorbing(_)) {
                return Some(args[0]);
            }
            (!written.contains(&old) && !args.is_empty()).then_some(())?;
            let part = program.with_args(old, args);
            program.as_const(part).is_none().then_some(())?;
            let (value, exceptions) = usual_value(program, part, at.indices.len())?;
            tests.extend(exceptions);
            Some(value)
        });
        self.program.as_const(value)?;

        let (mut steps, mut is_unusual) = (Vec::new(), self.program.truth(false));
        for test in tests {
            let indices = self.program.graph[test].indices.clone();
            let ranges = Vec::from_iter(indices.iter().map(|&index| statement.range(index)));
            let any =
                (!ranges.is_empty()).then(|| self.program.builtin_reducer(Prim::Or, DType::Bool));
            let search = self.program.define("unusual".into(), &[], ranges, any, test);
            let found = self.program.value_of(search.tensor);
            is_unusual = self.program.either(is_unusual, found);
            steps.push(Step::Define(Statement { place: statement.place.clone(), ..search }));
        }
        let stored = Op::Stored(at.op.accessed()?, Outside::Absent);
        let is_stored = self.program.add(stored, &at.args, &statement.place);
        let arms = [self.choice(is_stored, statement.body, value), statement.body].map(|body| {
            let tensor = self.block_like(statement.tensor, self.whole_shape(statement.tensor));
            self.unusual.insert(tensor);
            let step = Step::Define(Statement { tensor, body, ..statement.clone() });
            Block { steps: vec![step], results: vec![self.program.value_of(tensor)] }
        });
        let test = self.program.prim(Prim::Not, &[is_unusual]);
        steps.push(Step::Branch(Branch { test, arms, results: vec![statement.tensor] }));
        Some(steps)
    }

    /// Whether an access goes through a matrix that is sharded by rows, by two indices.
    fn is_own_entry(&self, statement: &Statement, access: Expr) -> bool {
        let node = &self.program.graph[access];
        let Op::Read(matrix) = node.op else { return false };
        self.splits.contains_key(&matrix)
            && self.is_by_rows(matrix)
            && node.indices.len() == 2
            && node.args.iter().all(|&at| self.program.as_index(at).is_some())
            && self.extents().is_inside(self.program, statement, access)
    }
}
