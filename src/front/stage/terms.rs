//! Stages terms and blocks.

use super::blocks::Exit;
use super::chains::Chain;
use super::item::SUBSCRIPT;
use super::{Flow, Item, Stager, Stop};
use crate::error::{Place, Result, error};
use crate::fault::Fault;
use crate::front::syntax::{Block, ElementType, Link, Local, Statement, Step, Term, TermKind};
use crate::ir::{Args, Expr};
use crate::limits::{SIZE_HELP, with_stack};
use crate::tensor::{DType, Literal};
use crate::world::{Prim, ScalarType};

impl Stager<'_> {
    /// Stages a block, and leaves its variables as they are.
    pub(super) fn statements(&mut self, block: &Block) -> Flow<Item> {
        let depth = self.open.len();
        for statement in &block.statements {
            let first_tensor = self.program.tensors.len();
            let (staged, place) = match statement {
                Statement::Let(pattern, ty, value) => {
                    (self.let_statement(pattern, ty, value), pattern.place())
                }
                Statement::Alias(slot, value) => (
                    self.term(value).map(|item| self.set(self.variable(*slot), item)),
                    &value.place,
                ),
                Statement::Assign(assignment) => (self.assignment(assignment), &assignment.place),
                Statement::Term(term) => (self.for_effect(term), &term.place),
            };
            if self.written[2].insert(std::ptr::from_ref(statement).addr()) {
                let mut made = self.program.tensors.values().skip(first_tensor);
                self.length.nests +=
                    usize::from(made.any(|data| data.ty.rank() > 0)) * self.weight();
            }
            staged.and_then(|()| self.relieve(depth, place)).map_err(|stop| stop.at(place))?;
        }
        block.value.as_deref().map_or(Ok(Item::unit()), |value| self.evaluate(value))
    }

    /// A term whose value is used.
    pub(super) fn term(&mut self, term: &Term) -> Flow<Item> {
        Ok(self.evaluate(term)?.valid().map_err(|error| error.at(&term.place))?)
    }

    /// All recursion passes through here, also that into the bodies of functions.
    pub(super) fn evaluate(&mut self, term: &Term) -> Flow<Item> {
        crate::watch::poll()?;
        self.work += 1;
        let (is_new, size) =
            (self.written[0].insert(std::ptr::from_ref(term).addr()), self.program.graph.len());
        self.length.terms += usize::from(is_new);
        self.program.caps.allow_for(&self.length);
        if self.work > self.program.caps.work() {
            return Err(error!(
                Limit,
                "the program expands to more than the limit of {} terms",
                self.program.caps.work()
            )
            .with_help(SIZE_HELP)
            .at(&term.place)
            .into());
        }
        let item = with_stack(|| self.dispatch(term)).map_err(|stop| stop.at(&term.place));
        let computes = !matches!(term.kind, TermKind::Chain(..)) && self.program.graph.len() > size;
        self.length.operations += usize::from(is_new && computes) * self.weight();
        item
    }

    /// How much of the limits a part of the text earns. A derivative is several times its function's size.
    fn weight(&self) -> usize {
        if self.is_differentiating() { 4 } else { 1 }
    }

    fn dispatch(&mut self, Term { kind, place }: &Term) -> Flow<Item> {
        Ok(match kind {
            TermKind::Literal(literal, None) => Item::literal(*literal),
            TermKind::Literal(literal, Some(dtype)) => {
                self.promote(&Item::literal(*literal), *dtype)?
            }
            TermKind::Variable(local) => self.value_of(local)?,
            TermKind::Operator(name) => self.operator_value(name),
            TermKind::Closure(function) => self.closure_value(function)?,
            TermKind::Unit(unit) => self.unit_value(unit)?,
            TermKind::Read(tensor, subscripts) => self.access(tensor, subscripts, None, place)?,
            TermKind::Padded(tensor, subscripts, pad) => {
                self.access(tensor, subscripts, Some(pad), place)?
            }
            TermKind::Extent(tensor, axis) => self.extent(tensor, *axis)?,
            TermKind::Call(name, variable, args) => {
                let args = self.arguments(args)?;
                match (variable.map(|slot| self.get(self.variable(slot)).clone()), &args[..]) {
                    (Some(function @ Item::Function(_)), _) => {
                        self.call_value(&function, &args, place)?
                    }
                    (Some(Item::Type(dtype)), [value]) => self.cast(value, dtype)?,
                    (Some(Item::Invalid(blame)), _) => Item::Invalid(blame).valid()?,
                    // An operator of that name comes first.
                    (_, [element])
                        if &**name == "stored"
                            && self.definition(&self.target(name), &args)?.is_none()
                            && matches!(element, Item::Scalar(_)) =>
                    {
                        Item::typed(self.is_stored(element, place)?)
                    }
                    (_, [element]) if &**name == "derivative::holds" => {
                        Item::typed(self.is_held(element, place)?)
                    }
                    // The map that has just defined it keeps an entry wherever its test holds.
                    (_, [item @ Item::Tensor(map)]) if &**name == "derivative::with_zeros" => {
                        self.program.tensors[*map].keeps_zeros = true;
                        item.clone()
                    }
                    _ => self.call(name, &args, place)?,
                }
            }
            TermKind::Apply(function, args) => {
                let (function, args) = (self.term(function)?, self.arguments(args)?);
                self.call_value(&function, &args, place)?
            }
            TermKind::Spread(_) => {
                return Err(
                    error!(Syntax, "`..` spreads a tuple only in a call or in a tuple").into()
                );
            }
            TermKind::Prefix(name, operand) => {
                let operand = self.term(operand)?;
                self.call_symbol(name, &[operand], place)?
            }
            TermKind::Chain(first, links) => {
                let mut left = self.term(first)?;
                for (at, link) in links.iter().enumerate() {
                    let is_number = || {
                        let is_number = |link: &Link| matches!(&link.step, Step::Apply(_, right) if right.is_number());
                        first.is_number() && links[..=at].iter().all(is_number)
                    };
                    let size = self.program.graph.len();
                    left = self.link(left, link, is_number).map_err(|stop| stop.at(&link.place))?;
                    if self.program.graph.len() > size
                        && self.written[1].insert(std::ptr::from_ref(link).addr())
                    {
                        self.length.operations += self.weight();
                    }
                }
                left
            }
            TermKind::Tuple(parts) => Item::tuple(self.arguments(parts)?)?,
            TermKind::Field(tuple, position) => match self.term(tuple)? {
                Item::Tuple(parts) => element(&parts, *position as i128)?,
                other => {
                    return Err(error!(
                        Type,
                        "only a tuple has fields, but this is {}",
                        self.arg_type(&other)
                    )
                    .into());
                }
            },
            TermKind::Marked(tensor, mark) => {
                let item = self.term(tensor)?;
                self.marked(item, mark)?
            }
            TermKind::Array(shape, elements) => {
                self.check_rank(shape.len())?;
                self.array(shape, elements, place)?
            }
            TermKind::Filled(value, extents) => self.repeated(value, extents)?,
            TermKind::Block(block) => {
                let value = self.statements(block);
                if let Ok(_) | Err(Stop::Left) = value {
                    block
                        .declared
                        .iter()
                        .for_each(|&slot| self.set(self.variable(slot), Item::Unset));
                }
                value?
            }
            TermKind::If(arms, otherwise) => {
                self.chain(Chain { arms, otherwise: otherwise.as_deref(), place })?
            }
            TermKind::For(header) => self.for_loop(header, place)?,
            TermKind::While(test, body) => self.while_loop(test, body, place)?,
            TermKind::Yield(value) => self.suspend(value, None, place)?,
            TermKind::Break => return Err(self.leave(Exit::Break)),
            TermKind::Continue => return Err(self.leave(Exit::Continue)),
            TermKind::Return(value) => {
                self.give_back(value)?;
                return Err(self.leave(Exit::Return));
            }
        })
    }

    pub(super) fn value_of(&self, Local { name, slot, .. }: &Local) -> Result<Item> {
        match self.get(self.variable(*slot)) {
            Item::Type(_) => Err(error!(Type, "`{name}` is a type, not a value")),
            Item::Unset | Item::Never => Err(error!(Type, "`{name}` has no value here")),
            item => item.clone().valid(),
        }
    }

    fn arguments(&mut self, terms: &[Term]) -> Flow<Vec<Item>> {
        let mut items = Vec::with_capacity(terms.len());
        for term in terms {
            let TermKind::Spread(tuple) = &term.kind else {
                items.push(self.term(term)?);
                continue;
            };
            match self.term(tuple)? {
                Item::Tuple(parts) => items.extend_from_slice(&parts),
                other => {
                    return Err(error!(
                        Type,
                        "`..` spreads a tuple, but this is {}",
                        self.arg_type(&other)
                    )
                    .at(&term.place)
                    .into());
                }
            }
        }
        Ok(items)
    }

    pub(super) fn subscripts(&mut self, terms: &[Term]) -> Flow<Args> {
        let subscript = |term| {
            let item = self.term(term)?;
            Ok(self.integer(&item, SUBSCRIPT).map_err(|error| error.at(&term.place))?)
        };
        terms.iter().map(subscript).collect()
    }

    pub(super) fn test(&mut self, term: &Term) -> Flow<Expr> {
        let item = self.term(term)?;
        Ok(self.condition(&item).map_err(|error| error.at(&term.place))?)
    }

    pub(super) fn no_axes(&self, term: &Term, item: &Item) -> Stop {
        let subject = if let TermKind::Variable(local) = &term.kind {
            format!("`{}`", local.name)
        } else {
            "this".into()
        };
        let kind = if let Item::Scalar(_) = item {
            "a scalar".into()
        } else {
            self.arg_type(item).to_string()
        };
        error!(Type, "{subject} is {kind}, and has no axes").at(&term.place).into()
    }

    fn access(
        &mut self,
        base: &Term,
        subscripts: &[Term],
        pad: Option<&Term>,
        place: &Place,
    ) -> Flow<Item> {
        let item = self.term(base)?;
        let subscripts = self.subscripts(subscripts)?;
        let pad = pad
            .map(|pad| self.term(pad))
            .transpose()?
            .map(|pad| self.scalar(&pad, "a padding"))
            .transpose()?;
        match (&item, &subscripts[..], pad) {
            (&Item::Tensor(tensor), ..) => Ok(self.read(tensor, &subscripts, pad, place)?),
            (Item::Scalar(_), [], _) => Ok(item),
            (Item::Tuple(parts), &[position], None) => self.pick(parts, position, place),
            _ => Err(self.no_axes(base, &item)),
        }
    }

    /// `tuple[position]`. Unless the position is a constant, all elements must have one type.
    fn pick(&mut self, parts: &[Item], position: Expr, place: &Place) -> Flow<Item> {
        if let Some(position) = self.program.as_int(position).or(parts.is_empty().then_some(0)) {
            return Ok(element(parts, position.into())?);
        }
        let position = self.bound(&Item::typed(position), "a position")?;
        let [first, last] = [0, parts.len() as i64 - 1].map(|end| self.program.int(end));
        let clamped = self.program.prim(Prim::Max, &[position, first]);
        let clamped = self.program.prim(Prim::Min, &[clamped, last]);
        self.require([position, clamped], || Fault::Position(parts.len()), place);
        let common = self
            .common_type(parts)
            .filter(|_| parts.iter().all(|part| matches!(part, Item::Scalar(_))));
        self.switch(position, 0..parts.len(), place, &|stager, at| match common {
            Some(dtype) => Ok(stager.promote(&parts[at], dtype)?),
            None => Ok(parts[at].clone()),
        })
    }

    /// What scalars and tensors promote to.
    pub(super) fn common_type(&self, items: &[Item]) -> Option<DType> {
        let types = items.iter().map(|item| Some(self.arg_type(item).as_array()?.0));
        Some(ScalarType::common(&types.collect::<Option<Vec<_>>>()?))
    }

    fn extent(&mut self, base: &Term, axis: usize) -> Flow<Item> {
        match self.term(base)? {
            Item::Tuple(parts) if axis == 0 => Ok(Item::literal(Literal::Int(parts.len() as i128))),
            Item::Tensor(tensor) => {
                let data = &self.program.tensors[tensor];
                let missing = || {
                    error!(
                        Type,
                        "`{}` has rank {}, so it has no axis {axis}",
                        data.name,
                        data.ty.rank()
                    )
                };
                Ok(Item::typed(*data.shape.get(axis).ok_or_else(missing)?))
            }
            other => Err(self.no_axes(base, &other)),
        }
    }

    fn array(&mut self, shape: &[usize], elements: &[Term], place: &Place) -> Flow<Item> {
        let mut items = Vec::new();
        for element in elements {
            let item = self.term(element)?;
            self.scalar(&item, "an element").map_err(|error| error.at(&element.place))?;
            items.push(self.named(&"element".into(), &item));
        }
        let dtype = self.common_type(&items).unwrap_or(DType::F64);
        let (zero, extents) = (
            self.program.zero(dtype),
            shape.iter().map(|&extent| self.program.int(extent as i64)).collect::<Vec<_>>(),
        );
        let (mut tensor, mut coordinates) =
            (self.filled(zero, &extents), crate::tensor::Coordinates::new(shape));
        for item in &items {
            let at: Args = coordinates
                .advance()
                .into_iter()
                .flatten()
                .map(|&at| self.program.int(at as i64))
                .collect();
            tensor = self.store(tensor, at, item, place)?;
        }
        self.unnamed.insert(tensor);
        Ok(Item::Tensor(tensor))
    }

    pub(super) fn check_rank(&self, rank: usize) -> Result<()> {
        let most = self.program.caps.rank;
        if rank > most {
            Err(error!(Limit, "rank {rank} is above the limit of {most}"))
        } else {
            Ok(())
        }
    }

    fn repeated(&mut self, value: &Term, extents: &[Term]) -> Flow<Item> {
        self.check_rank(extents.len())?;
        let (value, mut shape) = (self.term(value)?, Vec::new());
        for extent in extents {
            let item = self.term(extent)?;
            let bound = self.bound(&item, "an extent").map_err(|error| error.at(&extent.place))?;
            shape.push(self.program.at_least_zero(bound));
        }
        let value = self.named(&"element".into(), &value);
        let value = self.typed(self.scalar(&value, "an element")?)?;
        let tensor = self.filled(value, &shape);
        Ok(self.item(tensor))
    }

    /// `is_number` says whether both sides are written with literals alone.
    fn link(
        &mut self,
        mut left: Item,
        Link { step, place }: &Link,
        is_number: impl Fn() -> bool,
    ) -> Flow<Item> {
        let truth = |value| Ok(Item::literal(Literal::Bool(value)));
        match step {
            Step::Cast(element) => match self.element_type(element)? {
                Some(dtype) => Ok(self.cast(&left, dtype)?),
                None => Ok(left),
            },
            Step::Apply(name, right) => {
                let right = self.term(right)?;
                // A name that holds a literal divides as an integer does, in a loop or out of one.
                if let ("div", Some(a), Some(b)) =
                    (&**name, left.as_integer_literal(), right.as_integer_literal())
                    && a.checked_rem(b).is_some_and(|rest| rest != 0)
                    && is_number()
                {
                    left = Item::literal(Literal::Float(a as f64));
                }
                self.call_symbol(name, &[left, right], place)
            }
            Step::And(right) => {
                let test = self.condition(&left)?;
                self.choose(
                    test,
                    place,
                    |stager| stager.test(right).map(Item::typed),
                    |_, _| truth(false),
                )
            }
            Step::Or(right) => {
                let test = self.condition(&left)?;
                self.choose(
                    test,
                    place,
                    |_| truth(true),
                    |stager, _| stager.test(right).map(Item::typed),
                )
            }
        }
    }

    pub(super) fn element_type(&self, element: &ElementType) -> Result<Option<DType>> {
        match element {
            ElementType::Any => Ok(None),
            ElementType::Known(dtype) => Ok(Some(*dtype)),
            ElementType::Generic(Local { name, slot, place }) => {
                match self.get(self.variable(*slot)) {
                    Item::Type(dtype) => Ok(Some(*dtype)),
                    _ => Err(error!(Type, "no argument says what `{name}` is").at(place)),
                }
            }
        }
    }
}

fn element(parts: &[Item], position: i128) -> Result<Item> {
    let part = usize::try_from(position).ok().and_then(|at| parts.get(at));
    part.cloned().ok_or_else(|| {
        error!(OutOfRange, "position {position} is out of range for a tuple of {}", parts.len())
    })
}
