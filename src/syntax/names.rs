//! Decides what each name in a script is: an input, an assigned name or an index.

use rustc_hash::FxHashSet;

use super::ast::*;
use crate::error::{Result, error};

/// The names through which a script meets its caller.
#[derive(Debug, Default)]
pub(crate) struct Names {
    /// Those read before they are assigned, in order of first appearance.
    pub inputs: Vec<Name>,
    /// Those assigned, in order of first assignment.
    pub assigned: Vec<Name>,
    /// For each statement, its indices in order of first appearance.
    pub indices: Vec<Vec<Ident>>,
}

impl Names {
    /// `constants` are bound to literals from the start. `declared` are known to be inputs, so
    /// that one which appears only inside subscripts is not taken for an index.
    pub fn of(script: &Script, constants: &[Name], declared: &[Name]) -> Names {
        let mut subscripted = FxHashSet::default();
        for statement in &script.statements {
            for_each_term(statement, &mut |term| subscripted.extend(tensor_name(term).cloned()));
        }
        let declared = declared.iter().filter(|name| !subscripted.contains(*name));
        let mut scalars: FxHashSet<Name> = constants.iter().chain(declared).cloned().collect();
        let mut bound: FxHashSet<Name> = constants.iter().cloned().collect();
        let mut assigned = FxHashSet::default();
        let mut names = Names::default();
        for statement in &script.statements {
            let indices = index_names(statement, &scalars);
            for_each_term(statement, &mut |term| {
                let name = match &term.kind {
                    TermKind::Name(name) if indices.iter().all(|index| index.name != *name) => {
                        scalars.insert(name.clone());
                        Some(name)
                    }
                    _ => tensor_name(term),
                };
                if let Some(name) = name.filter(|&name| bound.insert(name.clone())) {
                    names.inputs.push(name.clone());
                }
            });
            let target = &statement.target.name;
            if statement.subscripts.is_empty() {
                scalars.insert(target.clone());
            } else {
                scalars.remove(target);
            }
            bound.insert(target.clone());
            if assigned.insert(target.clone()) {
                names.assigned.push(target.clone());
            }
            names.indices.push(indices);
        }
        names
    }
}

fn tensor_name(term: &Term) -> Option<&Name> {
    match &term.kind {
        TermKind::Read(tensor, _) | TermKind::Padded(tensor, ..) | TermKind::Extent(tensor, _) => {
            Some(&tensor.name)
        }
        _ => None,
    }
}

fn for_each_term<'a>(statement: &'a Assignment, visit: &mut impl FnMut(&'a Term)) {
    let bounds = statement.ranges.iter().flat_map(|range| [&range.start, &range.end]);
    for term in statement.subscripts.iter().chain([&statement.value]).chain(bounds) {
        term.walk(visit);
    }
}

/// The indices of a statement: the names given a range, and the bare names in subscripts that
/// are neither known `scalars` nor used as a range's bound.
fn index_names(statement: &Assignment, scalars: &FxHashSet<Name>) -> Vec<Ident> {
    fn bare_names<'a>(terms: impl IntoIterator<Item = &'a Term>, found: &mut Vec<Ident>) {
        for term in terms {
            term.walk(&mut |term| {
                if let TermKind::Name(name) = &term.kind {
                    found.push(Ident { name: name.clone(), place: term.place.clone() });
                }
            });
        }
    }
    let (mut in_bounds, mut found) = (Vec::new(), Vec::new());
    bare_names(
        statement.ranges.iter().flat_map(|range| [&range.start, &range.end]),
        &mut in_bounds,
    );
    bare_names(&statement.subscripts, &mut found);
    statement.value.walk(&mut |term| {
        if let TermKind::Read(_, subscripts) | TermKind::Padded(_, subscripts, _) = &term.kind {
            bare_names(subscripts, &mut found);
        }
    });
    let on_left = |name: &Name| {
        let is_name = |term: &Term| matches!(&term.kind, TermKind::Name(left) if left == name);
        statement.subscripts.iter().any(is_name)
    };
    let in_bounds: FxHashSet<_> = in_bounds.into_iter().map(|ident| ident.name).collect();
    let ranged: FxHashSet<_> = statement.ranges.iter().map(|range| &range.index.name).collect();
    found.retain(|Ident { name, .. }| {
        ranged.contains(name)
            || !scalars.contains(name) && (!in_bounds.contains(name) || on_left(name))
    });
    found.extend(statement.ranges.iter().map(|range| range.index.clone()));
    let mut seen = FxHashSet::default();
    found.retain(|ident| seen.insert(ident.name.clone()));
    found
}

/// Checks that an operator's body uses its parameters and nothing else.
pub(super) fn check_closed(function: &FnDef) -> Result<()> {
    let (operator, params) = (&function.name.name, &function.params);
    for (position, (param, _)) in params.iter().enumerate() {
        if params[..position].iter().any(|(earlier, _)| earlier.name == param.name) {
            return Err(error!(Syntax, "`{}` is a parameter twice", param.name).at(&param.place));
        }
    }
    let mut result = Ok(());
    function.body.walk(&mut |term| {
        let error = match (&term.kind, tensor_name(term)) {
            (_, Some(_)) => {
                error!(Syntax, "`{operator}` works on scalars, and cannot read a tensor")
            }
            (TermKind::Name(name), _) if params.iter().all(|(param, _)| param.name != *name) => {
                error!(Syntax, "`{name}` is not a parameter of `{operator}`")
            }
            _ => return,
        };
        if result.is_ok() {
            result = Err(error.at(&term.place));
        }
    });
    result
}
