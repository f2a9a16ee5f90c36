//! Finds what may be assumed of a counted loop's operations away from the edges of its range.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::fault::Fault;
use crate::limits::with_stack;
use crate::loops::{Block, Function, Inst, Kind, Op, Step, Type, Value};
use crate::target::tuning::{LEAST_PERIOD, MAX_SPLIT_BODY};
use crate::tensor::DType;
use crate::world::Prim;

/// With ranges below `2^41`, this keeps the span of a word far from overflow.
const MAX_SLOPE: u64 = 1 << 16;

/// By how much a word grows with each counter that it depends on: the loop's own, and those of loops in it.
#[derive(Clone, Default)]
pub(super) struct Slopes(pub SmallVec<[(Value, i64); 2]>);

impl Slopes {
    pub fn of(&self, counter: Value) -> i64 {
        self.0.iter().find(|term| term.0 == counter).map_or(0, |term| term.1)
    }

    /// `self + factor × other`
    pub fn plus(mut self, factor: i64, other: &Slopes) -> Option<Slopes> {
        for &(counter, slope) in &other.0 {
            let sum = slope.checked_mul(factor)?.checked_add(self.of(counter))?;
            self.0.retain(|term| term.0 != counter);
            self.0.extend((sum != 0).then_some((counter, sum)));
        }
        (self.0.len() <= 8 && self.0.iter().all(|term| term.1.unsigned_abs() <= MAX_SLOPE))
            .then_some(self)
    }
}

/// What an operation comes to in the interior.
#[derive(Clone, Copy)]
pub(super) enum Assumption {
    /// A test of the first word against the range from 0 to the second. It lies within, so the test has this value.
    Within([Value; 2], bool),
    /// A comparison has this value, because the first word exceeds the second by at least so much.
    Ordered([Value; 2], i64, bool),
    /// A minimum or a maximum is this operand, because the first word is at least the second.
    Clamped([Value; 2], Value),
    /// The quotient of the first word by the second does not change.
    Period([Value; 2]),
}

pub(super) struct Survey {
    /// Each after those that its operands rely on.
    pub assumptions: Vec<(Value, Assumption)>,
    /// Of the words in the body that the assumptions speak of, and of their parts.
    pub slopes: FxHashMap<Value, Option<Slopes>>,
    /// The counters of the inner loops whose ranges do not change, with those.
    pub inner: FxHashMap<Value, [Value; 2]>,
    /// The tests of checks that the loop does not change, but whose messages it does. They fail in the edges alone.
    pub passed: Vec<Value>,
    /// Whether a quotient is used, so that each period should be an interior.
    pub has_periods: bool,
    /// Whether the program itself tells the edges apart. They may then be as long as the interior.
    pub has_long_edges: bool,
}

struct Surveyor<'a> {
    function: &'a Function,
    counter: Value,
    survey: Survey,
}

impl Survey {
    /// Gives nothing if the loop is not worth a second copy.
    pub fn of(function: &Function, step: &Step) -> Option<Survey> {
        let (body, mut size) = (&step.blocks[0], 0);
        body.walk(&mut |_| size += 1);
        (size <= MAX_SPLIT_BODY).then_some(())?;
        let (assumptions, slopes, inner, passed) = Default::default();
        let survey = Survey {
            assumptions,
            slopes,
            inner,
            passed,
            has_periods: false,
            has_long_edges: false,
        };
        let mut surveyor = Surveyor { function, counter: body.params[0], survey };
        surveyor.block(body);
        Some(surveyor.survey).filter(|survey| !survey.assumptions.is_empty())
    }

    pub fn assumption(&self, value: Value) -> Option<Assumption> {
        self.assumptions.iter().find(|pair| pair.0 == value).map(|pair| pair.1)
    }
}

fn has_check(block: &Block) -> bool {
    let mut found = false;
    block.walk(&mut |inst| {
        found |= matches!(inst, Inst::Step(step) if matches!(step.kind, Kind::Check(..)))
    });
    found
}

impl Surveyor<'_> {
    fn is_invariant(&self, value: Value) -> bool {
        self.function.depth(value) < self.function.depth(self.counter)
    }

    fn block(&mut self, block: &Block) {
        for step in block.steps() {
            let mut blocks = &step.blocks[..];
            match step.kind {
                Kind::Check(Fault::DivisionByZero(_), _) if self.is_invariant(step.args[0]) => {
                    self.survey.passed.push(step.args[0])
                }
                Kind::Check(..) => _ = self.test(step.args[0], None),
                Kind::If(_) => {
                    let (arm, before) =
                        (blocks.iter().position(has_check), self.survey.assumptions.len());
                    self.test(step.args[0], arm.map(|arm| arm == 0));
                    // The subscripts of the other arm may be out of range wherever those of this one are not.
                    if let Some(arm) = arm.filter(|_| self.survey.assumptions.len() > before) {
                        blocks = &blocks[arm..=arm];
                    }
                }
                Kind::For(_) if step.args[..2].iter().all(|&bound| self.is_invariant(bound)) => {
                    self.survey
                        .inner
                        .insert(step.blocks[0].params[0], [step.args[0], step.args[1]]);
                }
                _ => {}
            }
            blocks.iter().for_each(|inner| with_stack(|| self.block(inner)));
        }
    }

    /// Assumes that the subscripts in a test are in range, and that its comparisons make it `wanted`, if anything is.
    fn test(&mut self, test: Value, wanted: Option<bool>) -> Option<()> {
        (!self.is_invariant(test) && self.survey.assumption(test).is_none()).then_some(())?;
        let (function, (Op::Prim(prim), args)) = (self.function, self.function.computed(test)?)
        else {
            return None;
        };
        let word = |value: Value| match (function.computed(value), function.integer(value)) {
            (Some((Op::Cast, &[word])), _) if function.ty(word) == Type::WORD => Some(word),
            (_, Some(0..)) => Some(value),
            _ => None,
        };
        let assumption = match (prim, function.ty(args[0]).dtype) {
            (Prim::And | Prim::Or | Prim::Not, DType::Bool) => {
                let wanted = wanted.map(|wanted| wanted != (prim == Prim::Not));
                args.iter().for_each(|&part| _ = with_stack(|| self.test(part, wanted)));
                return None;
            }
            (Prim::Lt | Prim::Le, DType::U64) => {
                let (at, is_within) = (usize::from(prim == Prim::Le), prim == Prim::Lt);
                let [subscript, extent] = [word(args[at])?, word(args[1 - at])?];
                (self.is_invariant(extent) && !self.is_invariant(subscript)).then_some(())?;
                self.slopes(subscript)?;
                Assumption::Within([subscript, extent], is_within)
            }
            (Prim::Lt | Prim::Le | Prim::Gt | Prim::Ge, DType::I64) => {
                let (wanted, difference) =
                    (wanted?, self.slopes(args[0])?.plus(-1, &self.slopes(args[1])?)?);
                self.survey.has_long_edges |= difference.of(self.counter) != 0;
                let is_first_greater = matches!(prim, Prim::Gt | Prim::Ge) == wanted;
                let is_strict = matches!(prim, Prim::Lt | Prim::Gt) == wanted;
                let sides = if is_first_greater { [args[0], args[1]] } else { [args[1], args[0]] };
                Assumption::Ordered(sides, is_strict.into(), wanted)
            }
            _ => return None,
        };
        self.survey.assumptions.push((test, assumption));
        Some(())
    }

    /// Makes the assumptions under which a word is linear in the counters, if any do.
    fn slopes(&mut self, word: Value) -> Option<Slopes> {
        if self.is_invariant(word) {
            return Some(Slopes::default());
        }
        if let Some(known) = self.survey.slopes.get(&word) {
            return known.clone();
        }
        let slopes = with_stack(|| self.derive(word));
        self.survey.slopes.insert(word, slopes.clone());
        slopes
    }

    fn derive(&mut self, word: Value) -> Option<Slopes> {
        if word == self.counter || self.survey.inner.contains_key(&word) {
            return Some(Slopes([(word, 1)][..].into()));
        }
        let (function, (Op::Prim(prim), args)) = (self.function, self.function.computed(word)?)
        else {
            return None;
        };
        let [a, b] = [args[0], args[args.len() - 1]];
        let (left, right) = (self.slopes(a)?, self.slopes(b)?);
        let (slopes, assumption) = match prim {
            _ if left.0.is_empty() && right.0.is_empty() && prim.cost() < Prim::Div.cost() => {
                return Some(left);
            }
            Prim::Add => return left.plus(1, &right),
            Prim::Sub => return left.plus(-1, &right),
            Prim::Neg => return Slopes::default().plus(-1, &left),
            Prim::Mul if let Some(factor) = function.integer(b) => {
                return Slopes::default().plus(factor, &left);
            }
            Prim::Mul => return Slopes::default().plus(function.integer(a)?, &right),
            Prim::Min | Prim::Max => {
                let (moving, bound, slopes) =
                    if right.0.is_empty() { (a, b, left) } else { (b, a, right) };
                (self.is_invariant(bound) && slopes.of(self.counter) != 0).then_some(())?;
                let sides = if prim == Prim::Max { [moving, bound] } else { [bound, moving] };
                (slopes, Assumption::Clamped(sides, moving))
            }
            Prim::Div | Prim::Rem => {
                let is_long = function.integer(b).is_none_or(|period| period >= LEAST_PERIOD);
                (self.is_invariant(b) && is_long && left.0.iter().all(|term| term.1.abs() == 1))
                    .then_some(())?;
                (left.0.is_empty() || left.of(self.counter) != 0).then_some(())?;
                self.survey.has_periods |= prim == Prim::Div;
                (
                    if prim == Prim::Rem { left } else { Slopes::default() },
                    Assumption::Period([a, b]),
                )
            }
            _ => return None,
        };
        self.survey.assumptions.push((word, assumption));
        Some(slopes)
    }
}
