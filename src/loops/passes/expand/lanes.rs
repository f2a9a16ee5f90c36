//! Decides how many lanes a vector loop gets, by weighing its vector work against what goes lane by lane.

use super::shapes::{Activity, Reach, Shapes};
use crate::limits::with_stack;
use crate::loops::{Block, Function, Inst, Kind, Op, Stability, Step, Value};
use crate::target::Target;
use crate::target::tuning::{LANE_BY_LANE_COST, SHORT_LOOP_COST, USUAL_STEPS};

/// What one iteration of a vector loop does. Each count is weighed by the steps of the loops around it.
#[derive(Default)]
pub(super) struct Survey {
    /// The bytes of the widest element in any vector.
    widest: usize,
    vector_cost: u64,
    blend_cost: u64,
    picks: u64,
    lane_by_lane: u64,
    /// It does something that no lane can, such as calling the host.
    is_refused: bool,
    /// Some access or check could not take the mask of a tail as it is.
    pub resists_masks: bool,
    pub has_loops: bool,
    /// The most vectors that a loop carries, of those loops that the lanes leave at different times.
    pub masked_vectors: Option<usize>,
}

struct Surveyor<'a> {
    function: &'a Function,
    shapes: &'a Shapes<'a>,
    survey: Survey,
}

impl Survey {
    pub fn of(function: &Function, shapes: &Shapes<'_>, step: &Step) -> Survey {
        let mut surveyor = Surveyor { function, shapes, survey: Survey::default() };
        surveyor.widen(&step.results);
        surveyor.block(&step.blocks[0], Activity::All, 1);
        surveyor.survey
    }

    /// Whether all its work is done in whole vectors.
    pub fn is_whole(&self) -> bool {
        self.lane_by_lane == 0
    }

    /// With 1, the loop is only unrolled. `length` is its own, if that is known.
    pub fn lanes(&self, target: &Target, length: Option<usize>, body_cost: u32) -> usize {
        let full = target.lanes(self.widest);
        let lanes =
            if length.is_some_and(|length| length < full) { target.least_lanes() } else { full };
        let lane_by_lane =
            self.lane_by_lane.saturating_add(if lanes == 8 { 0 } else { self.picks });
        let loss = lane_by_lane.saturating_mul(LANE_BY_LANE_COST).saturating_add(self.blend_cost);
        let is_short =
            |length: usize| length < lanes && length * body_cost as usize <= SHORT_LOOP_COST;
        if self.is_refused || self.vector_cost < loss || length.is_some_and(is_short) {
            1
        } else {
            lanes
        }
    }
}

fn add(count: &mut u64, each: u32, weight: u64) {
    *count = count.saturating_add(weight.saturating_mul(each.into()));
}

impl Surveyor<'_> {
    fn widen(&mut self, values: &[Value]) {
        let sizes = values.iter().map(|&value| self.function.ty(value).dtype.real().size());
        self.survey.widest = sizes.fold(self.survey.widest, usize::max);
    }

    /// Takes note of those among the values that are vectors.
    fn widen_vectors(&mut self, values: &[Value]) {
        for &value in values {
            if self.shapes.get(value).is_some_and(|shape| shape.is_vector) {
                self.widen(&[value]);
            }
        }
    }

    fn block(&mut self, block: &Block, activity: Activity, weight: u64) {
        self.widen_vectors(&block.params);
        for inst in &block.insts {
            match inst {
                Inst::Let(value) => self.operation(*value, activity, weight),
                Inst::Step(step) => with_stack(|| self.step(step, activity, weight)),
            }
        }
    }

    fn operation(&mut self, value: Value, activity: Activity, weight: u64) {
        self.widen_vectors(&[value]);
        if !self.shapes.get(value).is_some_and(|shape| shape.is_vector && shape.step.is_none()) {
            return;
        }
        let (survey, dtype) = (&mut self.survey, self.function.ty(value).dtype);
        match self.function.operation(value).0 {
            Op::Load(_, stability) => {
                survey.resists_masks |=
                    self.shapes.load_reach(value, Activity::Masked) != Reach::Adjacent;
                let activity =
                    if stability == Stability::Proven { Activity::All } else { activity };
                match self.shapes.load_reach(value, activity) {
                    Reach::Adjacent => {}
                    Reach::Blended => {
                        add(&mut survey.blend_cost, if dtype.is_inexact() { 1 } else { 3 }, weight)
                    }
                    Reach::Picked(_) => add(&mut survey.picks, 1, weight),
                    Reach::LaneByLane => add(&mut survey.lane_by_lane, 1, weight),
                }
            }
            _ if !self.shapes.has_vector_form(value) => add(&mut survey.lane_by_lane, 1, weight),
            Op::Prim(prim) => {
                add(&mut survey.vector_cost, prim.cost(), weight);
                survey.widest = if prim.computes_in_f64() { 8 } else { survey.widest };
            }
            Op::MulAdd => add(&mut survey.vector_cost, 2, weight),
            _ => {}
        }
    }

    fn step(&mut self, step: &Step, activity: Activity, weight: u64) {
        self.widen_vectors(&step.results);
        let (survey, shapes, mut steps) = (&mut self.survey, self.shapes, 1);
        match step.kind {
            Kind::Call(_) | Kind::Host(_) | Kind::Launch(_) | Kind::Local(_) => {
                survey.is_refused = true
            }
            Kind::For(_) => {
                let [start, end] = [0, 1].map(|at| self.function.integer(step.args[at]));
                let length = end.zip(start).map(|(end, start)| end.saturating_sub(start).max(1));
                steps = length.map_or(USUAL_STEPS, |length| length as u64);
                survey.is_refused |= shapes.varies(&step.args[..2]);
                survey.has_loops = true;
            }
            Kind::While(_) => {
                (steps, survey.has_loops) = (USUAL_STEPS, true);
                let vectors =
                    step.blocks[0].params.iter().filter(|&&param| shapes.varies(&[param])).count();
                survey.masked_vectors =
                    survey.masked_vectors.max(shapes.varies(&step.controls()).then_some(vectors));
            }
            Kind::Store(access, _) => {
                survey.resists_masks |=
                    shapes.store_reach(access, &step.args, Activity::Masked) != Reach::Adjacent;
                match shapes.store_reach(access, &step.args, activity) {
                    Reach::Adjacent => add(&mut survey.vector_cost, 1, weight),
                    _ => add(&mut survey.lane_by_lane, 1, weight),
                }
                self.widen(&step.args[..1]);
            }
            Kind::Check(..) if shapes.varies(&step.args) => {
                survey.resists_masks |= shapes.is_checked_apart(step, activity);
            }
            Kind::Native(..) if shapes.varies(&step.args) => {
                add(&mut survey.lane_by_lane, 1, weight)
            }
            _ => {}
        }
        let inner = shapes.activity_in(step, activity);
        let blocks =
            &step.blocks[..if matches!(step.kind, Kind::For(_)) { 1 } else { step.blocks.len() }];
        blocks.iter().for_each(|block| self.block(block, inner, weight.saturating_mul(steps)));
    }
}
