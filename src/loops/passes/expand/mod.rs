//! Acts on the marks of counted loops: writes them out, unrolls, jams and vectorises them.
//!
//! All of those walk a loop's body with several [`Point`]s at once. Whatever does not vary between the
//! points is emitted once, which is what makes a register tile. Where lanes would go different ways, both
//! ways run under masks. What has no vector form runs lane by lane, so any loop can be expanded.
//!
//! [`variation`] and [`shapes`] analyse a loop, and [`lanes`] chooses its width.

mod control;
mod counted;
mod lanes;
mod memory;
mod operations;
mod reduction;
mod shapes;
mod variation;
mod vector;

use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::shapes::{Shape, Shapes};
use self::variation::{Digits, Variation};
use super::Setting;
use crate::loops::{Address, Block, Build, Builder, Function, Inst, Kind, Step, Value};
use crate::target::Target;

pub(super) fn run(function: &mut Function, Setting { target, room }: Setting<'_>) {
    let mut expander = Expander {
        old: function,
        variation: Variation::of(function),
        target,
        b: Builder::new(function.name.clone(), function.role, room),
        first_forms: SecondaryMap::with_capacity(function.values.len()),
        other_forms: FxHashMap::default(),
        points: Points::from_elem(Point::default(), 1),
        lanes: None,
        columns: 0,
        streams: None,
        stores: Vec::new(),
        scanned: Vec::new(),
        waiting_checks: Vec::new(),
    };
    let params =
        function.body.params.iter().map(|&param| expander.b.parameter(function.ty(param).dtype));
    let params = Vec::from_iter(params);
    let results = expander.run_block(&function.body, &params, &function.body.results);
    *function = expander.b.finish(&results);
}

/// One of the iterations that go through a body together. In a vector loop, it is a vector of them.
#[derive(Clone, Copy, Default)]
struct Point {
    digits: Digits,
    /// The lanes that take part, unless all do.
    mask: Option<Value>,
    /// The lanes that are in the loop's range, unless all are.
    tail: Option<Value>,
    /// Which of two adjacent vectors it is, if their narrow parts are computed together.
    half: Option<usize>,
}

type Points = SmallVec<[Point; 4]>;

/// What an old value has become at one point.
#[derive(Clone, Copy)]
struct Form {
    /// A scalar or a vector. For a word that grows evenly along the lanes, it is lane 0.
    value: Value,
    /// A constant to add to a word. It is kept apart, so that it can end up in an address.
    offset: i64,
    /// The vector of twice as many lanes that this is half of.
    pair: Option<Value>,
}

impl From<Value> for Form {
    fn from(value: Value) -> Form {
        Form { value, offset: 0, pair: None }
    }
}

/// The vector loop whose lanes are being filled.
#[derive(Clone)]
struct Lanes<'a> {
    count: usize,
    shapes: Rc<Shapes<'a>>,
    digit: Digits,
}

struct Expander<'a> {
    old: &'a Function,
    variation: Variation,
    target: &'a Target,
    b: Builder,
    /// The form of each value at the point whose digits are 0, which is all that most have.
    first_forms: SecondaryMap<Value, Option<Form>>,
    other_forms: FxHashMap<(Value, Digits), Form>,
    points: Points,
    lanes: Option<Lanes<'a>>,
    /// The digit by which the points are sorted when operations are emitted, if any.
    columns: Digits,
    /// Whether the vectors are stored around the caches, if they may be.
    streams: Option<Value>,
    /// The vectors that the last iteration has stored, with the size of their elements.
    stores: Vec<(Address, usize)>,
    /// The totals that a scan has come to after its last vector.
    scanned: Vec<Value>,
    /// Checks that are made on each lane's scalars. They wait for the load that they guard, so that a
    /// lane's subscript is used at once and needs no register for long.
    waiting_checks: Vec<(Step, Point)>,
}

impl Build for Expander<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.b
    }
}

impl Expander<'_> {
    fn form(&mut self, value: Value, point: Point) -> Form {
        if let Some(constant) = self.old.constant(value) {
            return self.b.constant(constant).into();
        }
        let form = match point.digits & self.variation.loops[value] {
            0 => self.first_forms[value],
            digits => self.other_forms.get(&(value, digits)).copied(),
        };
        // A function that has outgrown its room has gaps, and is thrown away.
        form.unwrap_or_else(|| {
            assert!(self.b.is_full(), "{value} is used before it is defined");
            self.b.zero(self.old.ty(value).dtype).into()
        })
    }

    fn set(&mut self, value: Value, point: Point, form: Form) {
        match point.digits & self.variation.loops[value] {
            0 => self.first_forms[value] = Some(form),
            digits => _ = self.other_forms.insert((value, digits), form),
        }
    }

    /// That of a value which differs between lanes.
    fn shape(&self, value: Value) -> Option<Shape> {
        self.lanes.as_ref()?.shapes.get(value)
    }

    fn varies_by_lane(&self, values: &[Value]) -> bool {
        self.lanes.as_ref().is_some_and(|lanes| lanes.shapes.varies(values))
    }

    fn lane_count(&self) -> usize {
        self.lanes.as_ref().map_or(1, |lanes| lanes.count)
    }

    /// Whether a point is the first of those that agree with it along `loops`.
    fn is_first(&self, point: Point, loops: Digits) -> bool {
        (point.digits ^ self.points[0].digits) & !loops == 0
    }

    /// One point for each way in which something can differ that varies along `loops`.
    fn distinct_points(&self, loops: Digits) -> Points {
        self.points.iter().copied().filter(|&point| self.is_first(point, loops)).collect()
    }

    /// The new values that stand for some old ones: the position of each among those, and its point.
    fn slots(&self, values: &[Value]) -> Vec<(usize, Point)> {
        let all =
            self.points.iter().flat_map(|&point| (0..values.len()).map(move |at| (at, point)));
        all.filter(|&(at, point)| self.is_first(point, self.variation.loops[values[at]])).collect()
    }

    /// What `sources` have become, for the [slots](Self::slots) of `receivers`.
    fn send(&mut self, sources: &[Value], receivers: &[Value]) -> Vec<Value> {
        let slots = self.slots(receivers);
        let send = |(at, point): (usize, Point)| {
            let lanes = if self.shape(receivers[at]).is_some() { self.lane_count() } else { 1 };
            let value = self.operand(sources[at], point);
            self.b.splat(value, lanes)
        };
        slots.into_iter().map(send).collect()
    }

    /// Gives `receivers` the values that were sent for the slots of `like`.
    fn receive(&mut self, receivers: &[Value], like: &[Value], values: &[Value]) {
        for ((at, point), &value) in self.slots(like).into_iter().zip(values) {
            self.set(receivers[at], point, value.into());
        }
    }

    /// Runs `body` with other points.
    fn at_points<T>(&mut self, points: Points, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.points, points);
        let result = body(self);
        self.points = outer;
        result
    }

    /// Emits a block with these values for its parameters. Returns its results, for the slots of `receivers`.
    fn run_block(&mut self, block: &Block, params: &[Value], receivers: &[Value]) -> Vec<Value> {
        self.receive(&block.params, &block.params, params);
        self.instructions(block);
        self.send(&block.results, receivers)
    }

    fn instructions(&mut self, block: &Block) {
        let is_let = |inst: &Inst| matches!(inst, Inst::Let(_));
        for run in block.insts.chunk_by(|a, b| is_let(a) && is_let(b)) {
            match &run[0] {
                // What is left out may still have forms from an earlier expansion, whose scope is closed.
                _ if self.b.is_full() => {
                    (self.first_forms, self.other_forms) = Default::default();
                    break;
                }
                Inst::Let(_) => self.operations(run),
                Inst::Step(step) => self.step(step),
            }
        }
        self.make_waiting_checks(None);
    }

    fn step(&mut self, step: &Step) {
        if matches!(step.kind, Kind::Check(..)) && self.varies_by_lane(&step.args) {
            return self.check_lanes(step);
        }
        self.make_waiting_checks(None);
        match &step.kind {
            Kind::If(likelihood) => self.choose(step, *likelihood),
            Kind::While(tests) => self.repeat_step(step, tests),
            Kind::For(each) => self.counted(step, each),
            Kind::Accumulate => self.accumulate(step),
            Kind::Store(access, _) => self.store(step, *access),
            Kind::Prefetch(access, size) => self.prefetch_step(step, *access, usize::from(*size)),

            _ if step.blocks.is_empty() => self.plain_step(step),
            // A nest, a launch or room on the stack.
            _ => self.apart_if(self.variation.of_all(&step.args), |this| this.region_step(step)),
        }
    }

    /// Runs `body` for all the points together, unless they differ along `loops`.
    fn apart_if(&mut self, loops: Digits, body: impl Fn(&mut Self)) {
        if self.points.iter().all(|point| (point.digits ^ self.points[0].digits) & loops == 0) {
            return body(self);
        }
        for point in self.points.clone() {
            self.at_points(Points::from_elem(Point { half: None, ..point }, 1), &body);
        }
    }

    fn region_step(&mut self, step: &Step) {
        let (block, point) = (&step.blocks[0], self.points[0]);
        let args: Vec<_> = step.args.iter().map(|&arg| self.operand(arg, point)).collect();
        let types =
            |values: &[Value]| Vec::from_iter(values.iter().map(|&value| self.old.ty(value)));
        let (params, mut results) = (types(&block.params), types(&step.results));
        let receivers = &step.results[..block.results.len()];
        let new = self.block(&params, |this, params| this.run_block(block, params, receivers));
        if !block.results.is_empty() {
            results = self.b.types(&new.results);
        }
        let results = self.b.step(step.kind.clone(), &args, vec![new], &results);
        self.receive(&step.results, &step.results, &results);
    }
}
