//! Scalars: promotion, elements of tensors, and names for values.

use std::convert::Infallible;

use super::{Item, Stager, Value};
use crate::error::{Place, Result, error};
use crate::fault::Fault;
use crate::front::syntax::{Mark, Name};
use crate::ir::transform::asks_for_levels;
use crate::ir::{Args, Expr, Op, Requirement, Step, TensorId};
use crate::stress::threshold;
use crate::tensor::{DType, Format, Scalar, Tag};
use crate::world::ScalarType;

pub(super) const TAKE_A_PART: &str = "take its `real`, `imag` or `abs`";

impl Stager<'_> {
    /// The type that a value has on its own.
    pub(super) fn dtype(&self, value: Value) -> DType {
        ScalarType::common(&[self.scalar_type(value)])
    }

    /// Promotes a value to `dtype`.
    pub(super) fn convert(&mut self, value: Value, dtype: DType) -> Result<Expr> {
        Ok(match value {
            Value::Literal(literal, _) => self.program.constant(literal.to_scalar(dtype)?),
            Value::Weak(_) => self.program.zero(dtype),
            Value::Typed(expr) => {
                if dtype.is_inexact() && self.program.dtype(expr).is_integer() {
                    self.provenance.note_promotion(expr);
                }
                self.program.cast(expr, dtype)
            }
        })
    }

    pub(super) fn typed(&mut self, value: Value) -> Result<Expr> {
        self.convert(value, self.dtype(value))
    }

    /// Promotes a scalar or a tensor to `dtype`.
    pub(super) fn promote(&mut self, item: &Item, dtype: DType) -> Result<Item> {
        Ok(match *item {
            Item::Scalar(value) => Item::typed(self.convert(value, dtype)?),
            Item::Tensor(tensor) => Item::Tensor(self.cast_tensor(tensor, dtype)),
            _ => item.clone(),
        })
    }

    pub(super) fn cast_tensor(&mut self, tensor: TensorId, dtype: DType) -> TensorId {
        if self.program.tensors[tensor].ty.dtype == dtype {
            return tensor;
        }
        let copy = self.program.copy(tensor, dtype);
        let cast = copy.tensor;
        if dtype.is_inexact() && self.program.tensors[tensor].ty.dtype.is_integer() {
            self.provenance.note_promotion(self.program.graph[copy.body].args[0]);
        }
        self.emit(Step::Define(copy));
        cast
    }

    /// A cast that was asked for, which is no promotion.
    pub(super) fn cast(&mut self, item: &Item, dtype: DType) -> Result<Item> {
        let promotions = self.provenance.mark();
        let cast = item.map(&mut |part| match (item, part) {
            (Item::Function(_), _) => Err(error!(Type, "a function cannot be cast to {dtype}")),
            _ if let Some(from) = self.common_type(std::slice::from_ref(part))
                && from.is_complex()
                && !dtype.is_complex()
                && dtype != DType::Bool =>
            {
                Err(error!(Type, "casting {from} to {dtype} would drop the imaginary part")
                    .with_help(TAKE_A_PART))
            }
            _ if let Some(value) = part.as_integer_literal() => {
                Ok(Item::typed(self.program.constant(Scalar::from_int(dtype, value))))
            }
            (_, &Item::Scalar(value)) => {
                self.typed(value).and_then(|typed| self.promote(&Item::typed(typed), dtype))
            }
            _ => self.promote(part, dtype),
        });
        self.provenance.rewind(promotions);
        cast
    }

    /// An integer as an `i64`. `role` says what it is for.
    pub(super) fn integer(&mut self, item: &Item, role: &str) -> Result<Expr> {
        let value = self.scalar(item, role)?;
        match self.dtype(value) {
            dtype if dtype.is_integer() => self.convert(value, DType::I64),
            _ if let Value::Literal(literal @ crate::tensor::Literal::Float(_), _) = value => {
                Err(error!(Type, "{role} must be an integer, but this is {literal}").with_help(
                    "a quotient of literals is exact; to round it down, write `floor_divide(a, b)`",
                ))
            }
            dtype => Err(error!(Type, "{role} must be an integer, but this is {dtype}")),
        }
    }

    /// An integer as the bound of a range. One that could fail is computed once, ahead of its use.
    pub(super) fn bound(&mut self, item: &Item, role: &str) -> Result<Expr> {
        let bound = self.integer(item, role)?;
        let node = &self.program.graph[bound];
        Ok(if node.reads || node.can_fail {
            self.define_scalar(&"bound".into(), bound)
        } else {
            self.shortened(bound)
        })
    }

    /// A bound that is computed ahead of its use if it is a long expression. Every later statement carries its operands'
    /// extents in full, so a chain that changes one at each link would take quadratic time to compile.
    pub(super) fn shortened(&mut self, bound: Expr) -> Expr {
        const TALLEST: i64 = threshold(32, 6);
        let node = &self.program.graph[bound];
        if i64::from(node.height) > TALLEST && node.indices.is_empty() {
            self.define_scalar(&"bound".into(), bound)
        } else {
            bound
        }
    }

    pub(super) fn condition(&mut self, item: &Item) -> Result<Expr> {
        let value = self.scalar(item, "a condition")?;
        match self.dtype(value) {
            DType::Bool => self.typed(value),
            dtype => Err(error!(Type, "a condition must be bool, but this is {dtype}")
                .with_help("compare it, as in `x != 0`")),
        }
    }

    pub(super) fn node(&mut self, op: Op, args: &[Expr], place: &Place) -> Result<Expr> {
        let expr = self.program.add(op, args, place);
        self.program.check_size(expr)?;
        Ok(expr)
    }

    /// An element of a tensor, or `pad` outside it.
    pub(super) fn read(
        &mut self,
        tensor: TensorId,
        subscripts: &[Expr],
        pad: Option<Value>,
        place: &Place,
    ) -> Result<Item> {
        let data = &self.program.tensors[tensor];
        let (name, rank, dtype) = (&data.name, data.ty.rank(), data.ty.dtype);
        if rank != subscripts.len() {
            let count = subscripts.len();
            let error =
                error!(Type, "`{name}` has rank {rank}, but is read as if it had rank {count}");
            return Err(if count < rank {
                error.with_help("all subscripts go in one pair of brackets, as in `A[i,j]`; a row is `let row[j] = A[r,j]`, and its entries are `entries(A[r, _])`")
            } else {
                error
            });
        }
        let (mut op, mut args) = (Op::Read(tensor), Args::from(subscripts));
        if let Some(pad) = pad {
            if !self.scalar_type(pad).fits(dtype) {
                return Err(error!(
                    Type,
                    "`{name}` holds {dtype}, and cannot be padded with {}",
                    self.dtype(pad)
                ));
            }
            op = Op::Padded(tensor);
            args.push(self.convert(pad, dtype)?);
        }
        let access = self.node(op, &args, place)?;
        self.note_access(access, place);
        Ok(Item::typed(access))
    }

    /// Makes the call fail unless two extents are equal.
    pub(super) fn require(
        &mut self,
        extents: [Expr; 2],
        fault: impl FnOnce() -> Fault,
        place: &Place,
    ) {
        if !self.extents.equal(&self.program, extents[0], extents[1]) {
            self.emit(Step::Require(Requirement { extents, fault: fault(), place: place.clone() }));
        }
    }

    /// Whether a value is made of literals, extents, counters and indices by linear arithmetic.
    pub(super) fn is_positional(&self, value: Value) -> bool {
        let Value::Typed(expr) = value else { return true };
        let is_position = |term: &(Expr, i64)| match self.program.graph[term.0].op {
            Op::Read(scalar) => self.counters.contains(&scalar),
            op => matches!(op, Op::Extent(..)),
        };
        self.program.dtype(expr) == DType::I64
            && self.program.linear(expr).terms.iter().all(is_position)
    }

    pub(super) fn define_scalar(&mut self, name: &Name, value: Expr) -> Expr {
        let (step, read) = self.program.named(name.clone(), value);
        self.emit(step);
        self.origins.alias(value, read);
        read
    }

    /// The item as a variable holds it. Its scalars are computed here, once, before any tensor
    /// that they read is updated. Arithmetic on positions stays visible to range inference.
    pub(super) fn named(&mut self, name: &Name, item: &Item) -> Item {
        let named = item.map::<Infallible>(&mut |part| {
            Ok(match *part {
                Item::Scalar(Value::Typed(expr)) if self.program.graph[expr].args.is_empty() => {
                    part.clone()
                }
                Item::Scalar(value @ Value::Typed(expr)) if self.is_positional(value) => {
                    Item::typed(self.program.sum(&self.program.linear(expr)))
                }
                Item::Scalar(Value::Typed(expr)) => Item::typed(self.define_scalar(name, expr)),
                Item::Tensor(tensor) if self.unnamed.remove(&tensor) => {
                    self.name_tensor(tensor, name);
                    part.clone()
                }
                Item::Tensor(tensor) => {
                    self.format_within_functions(tensor, name);
                    part.clone()
                }
                _ => part.clone(),
            })
        });
        named.unwrap_or_else(|never| match never {})
    }

    /// A variable of the kernel that is to be sparse is so from the start, even if a function builds it.
    pub(super) fn format_within_functions(&mut self, tensor: TensorId, name: &Name) {
        let of_pattern =
            || Some(self.program.tensors[self.pattern_of(name)?].ty.storage.as_ref()?.outline());
        let (format, rank) = (
            self.pins.format(name).cloned().or_else(of_pattern),
            self.program.tensors[tensor].ty.rank(),
        );
        if let Some(format) =
            format.filter(|format| self.frame().function.is_none() && asks_for_levels(format, rank))
        {
            self.lineage.give_format(&mut self.program, tensor, &format);
        }
    }

    /// Names a new tensor, and gives it what the kernel's caller wants for that name.
    pub(super) fn name_tensor(&mut self, tensor: TensorId, name: &Name) {
        self.program.tensors[tensor].name = name.clone();
        self.lineage.note_name(tensor, self.frame().function.is_some());
        if self.frame().function.is_none() {
            // An earlier version of the name may have another rank than these are for.
            let tag = self.pins.tags.iter().find(|pin| pin.0 == *name).map(|pin| Mark::Tag(pin.1));
            self.pins
                .format(name)
                .cloned()
                .map(Mark::Format)
                .into_iter()
                .chain(tag)
                .for_each(|mark| _ = self.mark(tensor, &mark));
        }
    }

    /// A scalar is in a register, and an input is the caller's, so only another format makes a difference to one.
    pub(super) fn marked(&mut self, item: Item, mark: &Mark) -> Result<Item> {
        let item = match mark {
            Mark::Format(format) => self.sparse_jacobian(&item, format)?,
            Mark::Name(name) => self.sparse_if_asked(name, &item)?,
            Mark::Tag(_) => item,
        };
        let Item::Tensor(mut tensor) = item else { return Ok(item) };
        if self.is_input(tensor) {
            let Mark::Format(_) = mark else { return Ok(item) };
            let copy = self.program.copy(tensor, self.program.tensors[tensor].ty.dtype);
            tensor = copy.tensor;
            self.emit(Step::Define(copy));
        }
        self.mark(tensor, mark).map(|()| Item::Tensor(tensor))
    }

    fn mark(&mut self, tensor: TensorId, mark: &Mark) -> Result<()> {
        let data = &mut self.program.tensors[tensor];
        match mark {
            Mark::Name(name) => {
                self.unnamed.remove(&tensor);
                self.name_tensor(tensor, name);
            }
            // The order of a dense temporary's axes is the compiler's to choose.
            Mark::Format(format)
                if format.storage(data.ty.rank())?.is_dense() && format.has_levels() =>
            {
                data.format = Format::dense()
            }
            Mark::Format(format) => data.format = format.clone(),
            Mark::Tag(Tag::Parallel(axis)) if *axis >= data.ty.rank() => {
                return Err(error!(
                    Type,
                    "the array has rank {}, so it has no axis {axis} to share out",
                    data.ty.rank()
                ));
            }
            Mark::Tag(tag) => data.tag = Some(*tag),
        }
        Ok(())
    }

    /// The tensor for a scalar. A literal takes the type `wanted` if it is of that kind.
    pub(super) fn materialise(
        &mut self,
        name: &Name,
        value: Value,
        wanted: Option<DType>,
    ) -> Result<(TensorId, Option<Step>)> {
        let dtype = match (self.scalar_type(value), wanted) {
            (literal @ ScalarType::Literal(_), Some(wanted)) => {
                ScalarType::common(&[literal, ScalarType::Typed(wanted)])
            }
            _ => self.dtype(value),
        };
        let body = self.convert(value, dtype)?;
        if let (Op::Read(tensor), []) =
            (self.program.graph[body].op, &self.program.graph[body].args[..])
        {
            return Ok((tensor, None));
        }
        let statement = self.program.define(name.clone(), &[], Vec::new(), None, body);
        Ok((statement.tensor, Some(Step::Define(statement))))
    }
}
