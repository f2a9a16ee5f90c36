//! Resolves assignments, and finds their indices.

use rustc_hash::FxHashSet;

use super::scopes::Role;
use super::slips::Way;
use super::{Resolver, check_distinct};
use crate::error::{Result, error};
use crate::front::syntax::ast::*;

fn bare_names<'a>(terms: impl IntoIterator<Item = &'a Term>, found: &mut Vec<&'a Local>) {
    for term in terms {
        match &term.kind {
            TermKind::Variable(local) => found.push(local),
            TermKind::Read(_, subscripts) => bare_names(subscripts, found),
            TermKind::Padded(_, subscripts, value) => {
                bare_names(subscripts.iter().chain([&**value]), found)
            }
            TermKind::Extent(..) => {}
            _ => crate::limits::with_stack(|| {
                term.for_each_child(|child| bare_names([child], found))
            }),
        }
    }
}

/// Adds the names that a term binds directly.
fn bound_by<'a>(term: &'a Term, bound: &mut FxHashSet<&'a Name>) {
    let mut add = |local: &'a Local| _ = bound.insert(&local.name);
    match &term.kind {
        TermKind::For(header) => header.pattern.each(&mut add),
        TermKind::Block(block) => {
            for statement in &block.statements {
                match statement {
                    Statement::Let(pattern, ..) => pattern.each(&mut add),
                    Statement::Assign(assignment) => {
                        assignment.targets.iter().for_each(|target| add(&target.variable))
                    }
                    Statement::Alias(..) | Statement::Term(_) => {}
                }
            }
        }
        _ => {}
    }
}

impl Resolver<'_> {
    /// The names given a range, and the bare names in subscripts that are neither scalars known so
    /// far, nor used in a range's bound, nor bound inside the statement.
    fn indices(&mut self, statement: &Assignment) -> Vec<Local> {
        let (mut in_bounds, mut found, mut inner) = (Vec::new(), Vec::new(), FxHashSet::default());
        let subscripts = || statement.targets.iter().flat_map(|target| &target.subscripts);
        bare_names(
            statement.ranges.iter().flat_map(|range| [&range.bounds.start, &range.bounds.end]),
            &mut in_bounds,
        );
        bare_names(subscripts(), &mut found);
        statement.value.walk(&mut |term| {
            bound_by(term, &mut inner);
            if let TermKind::Read(_, subscripts) | TermKind::Padded(_, subscripts, _) = &term.kind {
                bare_names(subscripts, &mut found);
            }
        });
        let on_left = |name: &Name| {
            subscripts()
                .any(|term| matches!(&term.kind, TermKind::Variable(left) if left.name == *name))
        };
        inner.extend(in_bounds.into_iter().map(|local| &local.name));
        let ranged: FxHashSet<_> = statement.ranges.iter().map(|range| &range.index.name).collect();
        found.retain(|Local { name, .. }| {
            let is_free = !inner.contains(name) || on_left(name);
            ranged.contains(name) || is_free && !self.scopes.is_scalar(name)
        });
        found.extend(statement.ranges.iter().map(|range| &range.index));
        let mut seen = FxHashSet::default();
        found.into_iter().filter(|local| seen.insert(&local.name)).cloned().collect()
    }

    pub(super) fn assignment(&mut self, statement: &mut Assignment) -> Result<()> {
        let mut indices = self.indices(statement);
        if let Some(Reducer { name, variable }) = &mut statement.reducer {
            *variable = self.scopes.find(&name.name);
        }
        let way = if statement.reducer.is_some() { Way::Reduced } else { Way::Assigned };
        let Assignment { targets, value, ranges, scan, .. } = statement;
        check_distinct(
            &ranges.iter().map(|range| range.index.clone()).collect::<Vec<_>>(),
            "has two ranges",
        )?;
        if !indices.is_empty() {
            check_distinct(
                &targets.iter().map(|target| target.variable.clone()).collect::<Vec<_>>(),
                "is assigned twice",
            )?;
        }
        let mut sides = |resolver: &mut Self| {
            resolver.terms(
                targets.iter_mut().flat_map(|target| &mut target.subscripts).chain([&mut *value]),
            )?;
            resolver.terms(
                ranges
                    .iter_mut()
                    .flat_map(|range| [&mut range.bounds.start, &mut range.bounds.end]),
            )
        };
        if indices.is_empty() {
            sides(self)?;
        } else {
            let mark = self.scopes.mark();
            indices.iter_mut().for_each(|index| self.scopes.declare(index, Role::Index));
            self.sealed("an index statement", sides)?;
            self.scopes.release(mark);
        }
        for local in ranges.iter_mut().map(|range| &mut range.index).chain(scan) {
            let index = indices.iter().find(|index| index.name == local.name);
            local.slot = index
                .ok_or_else(|| {
                    error!(Syntax, "`{}` is not an index of this statement", local.name)
                        .at(&local.place)
                })?
                .slot;
        }
        for Target { variable, subscripts, declares } in targets {
            match declares {
                Some(mutability) => self.scopes.declare(variable, Role::Declared(*mutability)),
                None => self.scopes.assign(variable, way)?,
            }
            self.scopes.set_axes(variable.slot, !subscripts.is_empty());
        }
        self.names.indices.extend(indices.iter().map(|index| index.name.clone()));
        (statement.indices, statement.is_in_loop) = (indices, self.scopes.is_in_loop());
        Ok(())
    }
}
