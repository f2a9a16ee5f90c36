//! Finds misspelt assignments. Assigning a new name makes a variable, so `totl += x[i]` is valid, and
//! shows itself only by a value that nothing reads.

use crate::error::{Error, Place, error};
use crate::front::syntax::ast::Name;

/// Each of these is compared with every variable, so a bound keeps the search linear.
const MOST_UNREAD: usize = 64;

/// How a variable got its first value.
#[derive(Clone)]
pub(super) struct Start {
    pub place: Place,
    pub way: Way,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    /// By `let mut`, or as a mutable parameter.
    Declared,
    Assigned,
    Reduced,
}

/// A variable that can be assigned.
pub(super) struct Candidate<'a> {
    pub name: &'a Name,
    pub start: &'a Start,
    pub is_read: bool,
}

/// A mistake, unless the caller takes the unread variable as an output.
#[derive(Debug)]
pub(crate) struct Slip {
    pub unread: Name,
    /// Whether it could as well be a result that the caller's choice of outputs passes over.
    pub may_be_spare: bool,
    pub error: Error,
}

/// `variables` are in the order in which they start.
pub(super) fn slips(variables: &[Candidate<'_>]) -> Vec<Slip> {
    let mut slips = Vec::new();
    let unread = variables.iter().enumerate().filter(|(_, variable)| !variable.is_read);
    for (at, variable) in unread.take(MOST_UNREAD) {
        let before = variables[..at].iter().map(|meant| [meant, variable]);
        let after = variables[at + 1..].iter().filter(|typed| typed.start.way == Way::Reduced);
        let is_slip = |[meant, typed]: &[&Candidate<'_>; 2]| {
            meant.start.way != Way::Reduced
                && typed.start.way != Way::Declared
                && (is_misspelling(typed.name, meant.name)
                    || typed.start.way == Way::Reduced
                        && typed.name != meant.name
                        && typed.name.eq_ignore_ascii_case(meant.name))
        };
        let Some([meant, typed]) = before.chain(after.map(|typed| [variable, typed])).find(is_slip)
        else {
            continue;
        };
        let error = error!(
            Syntax,
            "this makes a new variable `{}`, and `{}` is never read", typed.name, variable.name
        );
        slips.push(Slip {
            unread: variable.name.clone(),
            may_be_spare: typed.start.way != Way::Reduced,
            error: error
                .at(&typed.start.place)
                .with_help(format!("did you mean `{}`?", meant.name)),
        });
    }
    slips
}

/// Names such as `s1` and `s2`, `dx` and `dy`, or `tax_a` and `tax_b` differ on purpose.
fn is_misspelling(typed: &str, meant: &str) -> bool {
    fn stem(name: &str) -> &str {
        let lettered = name.rsplit_once('_').filter(|(_, suffix)| suffix.len() == 1);
        lettered
            .map_or(name, |split| split.0)
            .trim_end_matches(|c: char| c.is_numeric() || c == '_')
    }
    let longest = typed.len().max(meant.len());
    let most = (longest / 4).clamp(1, 2);
    (3..64).contains(&longest)
        && typed.len().abs_diff(meant.len()) <= most
        && stem(typed) != stem(meant)
        && !typed.starts_with('_')
        && strsim::osa_distance(typed, meant) <= most
}
