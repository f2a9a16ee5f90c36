//! Expands operations and steps without blocks: as scalars, as vectors, or lane by lane.

use smallvec::SmallVec;

use super::shapes::Activity;
use super::{Expander, Form, Point};
use crate::loops::{Build, Inst, Kind, Likelihood, Op, Step, Type, Value, Values};
use crate::tensor::DType;
use crate::world::Prim;

pub(super) type Forms = SmallVec<[Form; 4]>;

/// One lane of a point.
#[derive(Clone, Copy)]
pub(super) enum Lane<'a> {
    Fixed(usize),
    /// That of a [`Kind::EachLane`]: its number, and the old values whose parts it was handed.
    Running(Value, &'a [(Value, Value)]),
}

impl Point {
    pub(super) fn activity(self) -> Activity {
        if self.mask.is_some() { Activity::Masked } else { Activity::All }
    }
}

impl Expander<'_> {
    /// Emits a run of operations for one point after another, so that few values wait in registers.
    pub(super) fn operations(&mut self, run: &[Inst]) {
        let mut points = self.points.clone();
        points.sort_by_key(|point| point.digits & self.columns);
        for point in points {
            for inst in run {
                if let &Inst::Let(value) = inst
                    && self.is_first(point, self.variation.loops[value])
                    && let Some(form) = self.operation(value, point)
                {
                    self.set(value, point, form);
                }
            }
        }
    }

    /// A value that only scalar code needs is left until then.
    fn operation(&mut self, value: Value, point: Point) -> Option<Form> {
        match self.shape(value) {
            Some(shape) if shape.step.is_none() => {
                shape.is_vector.then(|| self.vector_operation(value, point))
            }
            _ => {
                let forms: Forms =
                    self.old.operation(value).1.iter().map(|&arg| self.form(arg, point)).collect();
                Some(self.scalar_operation(value, &forms))
            }
        }
    }

    pub(super) fn settled(&mut self, form: Form) -> Value {
        if form.offset == 0 { form.value } else { self.b.offset(form.value, form.offset) }
    }

    /// A scalar if the value is the same in all lanes, and otherwise a vector.
    pub(super) fn operand(&mut self, value: Value, point: Point) -> Value {
        let form = self.form(value, point);
        let Some(step) = self.shape(value).and_then(|shape| shape.step) else {
            return self.settled(form);
        };
        let steps =
            self.b.emit(Op::Iota(step), Type { dtype: DType::I64, lanes: self.lane_count() }, &[]);
        // The copies share all but their offsets.
        let lanes = self.b.add(form.value, steps);
        self.b.offset(lanes, form.offset)
    }

    fn scalar_operation(&mut self, value: Value, forms: &[Form]) -> Form {
        let (op, dtype) = (self.old.operation(value).0, self.old.ty(value).dtype);
        if let Op::Load(access, stability) = op {
            let address = self.address(access, forms, dtype.size());
            return self.b.load(dtype, address, stability).into();
        }
        if let (Op::Prim(prim), &[a, b]) = (op, forms)
            && a.offset | b.offset != 0
            && let Some(form) = self.shifted(prim, [a, b])
        {
            return form;
        }
        let args: Values = forms.iter().map(|&form| self.settled(form)).collect();
        self.b.apply(op, dtype, &args).into()
    }

    /// An operation on words that keeps their offsets apart, if it can.
    fn shifted(&mut self, prim: Prim, operands: [Form; 2]) -> Option<Form> {
        let [a, b] = operands;
        let [left, right] =
            operands.map(|form| self.b.integer(form.value).filter(|_| form.offset == 0));
        let offset = match prim {
            Prim::Add => a.offset.wrapping_add(b.offset),
            Prim::Sub => a.offset.wrapping_sub(b.offset),
            Prim::Mul => (a.offset | b.offset).wrapping_mul(left.or(right)?),
            _ => return None,
        };
        Some(Form { offset, ..self.b.prim(prim, &[a.value, b.value]).into() })
    }

    fn vector_operation(&mut self, value: Value, point: Point) -> Form {
        let lanes = self.lanes.clone().expect("only a vector loop has lanes");
        let ((op, args), dtype) = (self.old.operation(value), self.old.ty(value).dtype);
        let half =
            point.half.filter(|_| lanes.shapes.get(value).is_some_and(|shape| shape.is_narrow));
        let op = match op {
            Op::Load(..) => return self.vector_load(value, point, half),
            _ if !lanes.shapes.has_vector_form(value) => {
                return self.operation_by_lanes(value, point).into();
            }
            Op::Advance => Op::Prim(Prim::Add),
            op => lanes.shapes.halves_type(value).map_or(op, Op::MulHalves),
        };
        let Some(half) = half else {
            let args: Values = args.iter().map(|&arg| self.operand(arg, point)).collect();
            let result = self.b.apply(op, dtype, &args);
            return self.b.splat(result, lanes.count).into();
        };
        // Both halves of a pair emit this, and the builder shares it.
        let args: Values = args
            .iter()
            .map(|&arg| self.form(arg, point).pair.unwrap_or_else(|| self.operand(arg, point)))
            .collect();
        let pair = self.b.apply(op, dtype, &args);
        let pair = self.b.splat(pair, 2 * lanes.count);
        let value = self.b.emit(Op::Half(half), Type { dtype, lanes: lanes.count }, &[pair]);
        Form { value, offset: 0, pair: Some(pair) }
    }

    pub(super) fn operation_by_lanes(&mut self, value: Value, point: Point) -> Value {
        let (args, ty) = (self.old.operation(value).1, self.old.ty(value));
        let compute = |this: &mut Self, forms: &[Form]| {
            let form = this.scalar_operation(value, forms);
            vec![this.settled(form)]
        };
        self.lane_by_lane(args, point, &[ty], compute)[0]
    }

    /// One lane of a value, as a scalar.
    pub(super) fn in_lane(&mut self, value: Value, point: Point, lane: Lane<'_>) -> Form {
        let Some(shape) = self.shape(value) else { return self.form(value, point) };
        match (shape.step, lane) {
            (Some(step), Lane::Fixed(number)) => {
                let first = self.form(value, point);
                Form {
                    offset: first.offset.wrapping_add(step.wrapping_mul(number as i64)),
                    ..first
                }
            }
            (Some(step), Lane::Running(number, _)) => {
                let (first, distance) = (self.form(value, point), self.b.scale(number, step));
                Form { value: self.b.add(first.value, distance), ..first }
            }
            (_, Lane::Running(_, parts))
                if let Some(part) = parts.iter().find(|part| part.0 == value) =>
            {
                part.1.into()
            }
            _ => {
                let forms = self.all_in_lane(self.old.operation(value).1, point, lane);
                self.scalar_operation(value, &forms)
            }
        }
    }

    pub(super) fn all_in_lane(&mut self, values: &[Value], point: Point, lane: Lane<'_>) -> Forms {
        values.iter().map(|&value| self.in_lane(value, point, lane)).collect()
    }

    /// Runs `body` for each lane that takes part, with that lane of `values`. It gives scalars of the
    /// `types`, of which this returns vectors.
    pub(super) fn lane_by_lane(
        &mut self,
        values: &[Value],
        point: Point,
        types: &[Type],
        body: impl Fn(&mut Self, &[Form]) -> Vec<Value>,
    ) -> Vec<Value> {
        self.make_waiting_checks(Some(point));
        let is_handed = |value: &Value| {
            self.shape(*value).is_some_and(|shape| shape.is_vector && shape.step.is_none())
        };
        let handed: Vec<_> = values.iter().copied().filter(is_handed).collect();
        let mut vectors: Vec<_> = handed.iter().map(|&value| self.operand(value, point)).collect();
        vectors.extend(point.mask);
        let scalars = vectors.iter().map(|&vector| Type::scalar(self.b.ty(vector).dtype));
        let params = Vec::from_iter([Type::WORD].into_iter().chain(scalars));
        let block = self.block(&params, |this, params| {
            let parts: Vec<_> = handed.iter().copied().zip(params[1..].iter().copied()).collect();
            let takes_part =
                params.get(1 + parts.len()).copied().unwrap_or_else(|| this.b.truth(true));
            this.branch(takes_part, Likelihood::Usual, |this, takes_part| {
                if !takes_part {
                    return types.iter().map(|ty| this.b.zero(ty.dtype)).collect();
                }
                let forms = this.all_in_lane(values, point, Lane::Running(params[0], &parts));
                body(this, &forms)
            })
        });
        let lanes = self.lane_count();
        let types: Vec<_> = types.iter().map(|&ty| Type { lanes, ..ty }).collect();
        self.b.step(Kind::EachLane(lanes), &vectors, vec![block], &types).to_vec()
    }

    /// A copy of a step without blocks, on scalars.
    fn scalar_step(&mut self, step: &Step, forms: &[Form]) -> Vec<Value> {
        let args: Values = forms.iter().map(|&form| self.settled(form)).collect();
        if let Kind::Check(fault, place) = &step.kind {
            self.b.check(args[0], fault.clone(), &args[1..], place);
            return Vec::new();
        }
        let types: Vec<_> = step.results.iter().map(|&result| self.old.ty(result)).collect();
        self.b.step(step.kind.clone(), &args, Vec::new(), &types).to_vec()
    }

    fn step_by_lanes(&mut self, step: &Step, point: Point) -> Vec<Value> {
        let types: Vec<_> = step.results.iter().map(|&result| self.old.ty(result)).collect();
        self.lane_by_lane(&step.args, point, &types, |this, forms| this.scalar_step(step, forms))
    }

    pub(super) fn plain_step(&mut self, step: &Step) {
        for point in self.distinct_points(self.variation.of_all(&step.args)) {
            let results = if self.varies_by_lane(&step.args) {
                self.step_by_lanes(step, point)
            } else {
                let forms: Forms = step.args.iter().map(|&arg| self.form(arg, point)).collect();
                self.scalar_step(step, &forms)
            };
            for (&old, new) in step.results.iter().zip(results) {
                self.set(old, point, new.into());
            }
        }
    }

    /// Takes the waiting checks that guard a point, or all of them.
    pub(super) fn take_waiting_checks(&mut self, point: Option<Point>) -> Vec<(Step, Point)> {
        let guards = |(check, checked): &mut (Step, Point)| {
            let loops = self.variation.of_all(&check.args);
            point.is_none_or(|point| (point.digits ^ checked.digits) & loops == 0)
        };
        self.waiting_checks.extract_if(.., guards).collect()
    }

    pub(super) fn check_in_lane(&mut self, checks: &[(Step, Point)], lane: usize) {
        for (check, point) in checks {
            let forms = self.all_in_lane(&check.args, *point, Lane::Fixed(lane));
            self.scalar_step(check, &forms);
        }
    }

    pub(super) fn make_waiting_checks(&mut self, point: Option<Point>) {
        if !self.waiting_checks.is_empty() {
            let checks = self.take_waiting_checks(point);
            (0..self.lane_count()).for_each(|lane| self.check_in_lane(&checks, lane));
        }
    }

    /// A check whose operands differ between lanes.
    pub(super) fn check_lanes(&mut self, step: &Step) {
        let lanes = self.lanes.clone().expect("only a vector loop has lanes");
        for point in self.distinct_points(self.variation.of_all(&step.args)) {
            if lanes.shapes.is_checked_apart(step, point.activity()) {
                let (kind, args) = (step.kind.clone(), step.args.clone());
                let check = Step { kind, args, blocks: Vec::new(), results: Values::new() };
                self.waiting_checks.push((check, point));
            } else {
                self.make_waiting_checks(None);
                let failed = self.operand(step.args[0], point);
                let failed = self.restricted(point, failed);
                let any = self.b.any(&[failed]);
                self.when(any, Likelihood::Rare, |this| _ = this.step_by_lanes(step, point));
            }
        }
    }
}
