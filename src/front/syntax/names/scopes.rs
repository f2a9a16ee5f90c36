//! The variables that are visible at one point of a text, and which of them have a value there.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Names;
use super::slips::{Candidate, Slip, Start, Way, slips};
use crate::error::{Place, Result, error};
use crate::front::syntax::ast::{Local, Mutability, Name, Slot};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Declared(Mutability),
    /// Made by assigning it, or an input.
    Implicit,
    Index,
    Type,
    Captured,
}

struct Variable {
    name: Name,
    role: Role,
    has_value: bool,
    /// Whether it was last used with subscripts. The name is then free to be an index.
    has_axes: bool,
    is_assigned: bool,
    is_read: bool,
    /// For one that can be assigned, and is no input.
    start: Option<Start>,
    /// The variable of the same name that it hides.
    hides: Option<Slot>,
}

/// What surrounds a point, within its function.
#[derive(Clone, Copy, Default)]
pub(super) struct Context {
    in_loop: bool,
    /// The construct that nothing may reach out of, and the first slot inside it.
    seal: Option<(&'static str, usize)>,
}

/// A point to which the knowledge of what has a value can be set back.
pub(super) struct Path {
    valued: usize,
    has_left: bool,
}

#[derive(Default)]
struct Function {
    /// `None` for the statements of a kernel.
    name: Option<Name>,
    variables: Vec<Variable>,
    declared: FxHashMap<Name, Slot>,
    /// The declarations that are in scope, in order.
    order: Vec<Slot>,
    implicit: FxHashMap<Name, Slot>,
    /// The implicit variables that this path has assigned.
    valued: Vec<Slot>,
    /// Whether this path has ended in `break`, `continue` or `return`.
    has_left: bool,
    context: Context,
    /// What the innermost loop has assigned so far.
    assigned: Vec<Slot>,
    captures: Vec<[Slot; 2]>,
}

impl Function {
    fn push(&mut self, name: &Name, role: Role) -> Slot {
        let has_value = role != Role::Implicit;
        self.variables.push(Variable {
            name: name.clone(),
            role,
            has_value,
            has_axes: false,
            is_assigned: false,
            is_read: false,
            start: None,
            hides: None,
        });
        Slot(self.variables.len() - 1)
    }

    fn visible(&self, name: &Name) -> Option<Slot> {
        let implicit = || self.implicit.get(name).filter(|slot| self.variables[slot.0].has_value);
        self.declared.get(name).or_else(implicit).copied()
    }

    fn implicit(&mut self, name: &Name) -> Slot {
        self.implicit.get(name).copied().unwrap_or_else(|| {
            let slot = self.push(name, Role::Implicit);
            self.implicit.insert(name.clone(), slot);
            slot
        })
    }

    fn slips(&self) -> Vec<Slip> {
        let candidates = self.variables.iter().filter_map(|variable| {
            let Variable { name, start, is_read, .. } = variable;
            Some(Candidate { name, start: start.as_ref()?, is_read: *is_read })
        });
        slips(&candidates.collect::<Vec<_>>())
    }

    fn give_value(&mut self, slot: Slot) {
        if !std::mem::replace(&mut self.variables[slot.0].has_value, true) {
            self.valued.push(slot);
        }
    }
}

/// A function, and the closures in it that are open, innermost last.
#[derive(Default)]
pub(super) struct Scopes {
    functions: Vec<Function>,
    inputs: Vec<Name>,
    /// Where each of those that were not given is first read.
    places: FxHashMap<Name, Place>,
    /// Those of the inputs and of the given names that have been read.
    read: FxHashSet<Name>,
    given: FxHashSet<Name>,
}

impl Scopes {
    fn top(&mut self) -> &mut Function {
        self.functions.last_mut().expect("a function is open")
    }

    pub fn enter(&mut self, name: Option<Name>) {
        self.functions.push(Function { name, ..Function::default() });
    }

    /// Ends a function, and returns the number of its slots and its captures.
    pub fn leave(&mut self) -> Result<(usize, Vec<[Slot; 2]>)> {
        let function = self.functions.pop().expect("a function is open");
        match function.slips().into_iter().next() {
            Some(slip) => Err(slip.error),
            None => Ok((function.variables.len(), function.captures)),
        }
    }

    /// Gives a name of the kernel a value from its start.
    pub fn give(&mut self, name: &Name) {
        let kernel = &mut self.functions[0];
        let slot = kernel.implicit(name);
        kernel.variables[slot.0].has_value = true;
        self.given.insert(name.clone());
    }

    pub fn declare(&mut self, local: &mut Local, role: Role) {
        let function = self.top();
        local.slot = function.push(&local.name, role);
        function.variables[local.slot.0].hides =
            function.declared.insert(local.name.clone(), local.slot);
        function.variables[local.slot.0].start = (role == Role::Declared(Mutability::Mutable))
            .then(|| Start { place: local.place.clone(), way: Way::Declared });
        function.order.push(local.slot);
    }

    pub fn mark(&mut self) -> usize {
        self.top().order.len()
    }

    /// Ends the declarations since `mark`, and returns them.
    pub fn release(&mut self, mark: usize) -> Vec<Slot> {
        let function = self.top();
        let ended = function.order.split_off(mark);
        for variable in ended.iter().rev().map(|slot| &function.variables[slot.0]) {
            match variable.hides {
                Some(hidden) => function.declared.insert(variable.name.clone(), hidden),
                None => function.declared.remove(&variable.name),
            };
        }
        ended
    }

    /// The innermost function in which a name has a value.
    fn owner(&self, name: &Name) -> Option<(usize, Slot)> {
        self.functions
            .iter()
            .enumerate()
            .rev()
            .find_map(|(level, function)| Some((level, function.visible(name)?)))
    }

    pub fn is_scalar(&self, name: &Name) -> bool {
        self.owner(name)
            .is_some_and(|(level, slot)| !self.functions[level].variables[slot.0].has_axes)
    }

    /// The slot of a name that has a value. Closures capture it on the way.
    pub fn find(&mut self, name: &Name) -> Option<Slot> {
        let (level, mut slot) = self.owner(name)?;
        let variable = &mut self.functions[level].variables[slot.0];
        variable.is_read = true;
        let (role, has_axes) = (
            if variable.role == Role::Type { Role::Type } else { Role::Captured },
            variable.has_axes,
        );
        let is_argument = level == 0 && variable.role == Role::Implicit && !variable.is_assigned;
        if is_argument && self.given.contains(name) && self.read.insert(name.clone()) {
            self.inputs.push(name.clone());
        }
        for function in &mut self.functions[level + 1..] {
            let inner = function.push(name, role);
            function.variables[inner.0].has_axes = has_axes;
            function.implicit.insert(name.clone(), inner);
            function.captures.push([slot, inner]);
            slot = inner;
        }
        Some(slot)
    }

    pub fn find_type(&mut self, name: &Name) -> Option<Slot> {
        self.find(name).filter(|slot| self.top().variables[slot.0].role == Role::Type)
    }

    pub fn is_in_function(&self) -> bool {
        self.functions[0].name.is_some()
    }

    /// In a kernel, a name that is read without a value is an input.
    pub fn read_unbound(&mut self, local: &mut Local) -> Result<()> {
        let name = &local.name;
        if let Some(function) = &self.functions[0].name {
            let error = match self.functions.iter().any(|function| function.implicit.contains_key(name)) {
                true => error!(Syntax, "`{name}` may not have been assigned here").with_help("give it a value before the loop or the `if`"),
                false => error!(Syntax, "`{name}` is not a parameter of `{function}`")
                    .with_help(format!("an operator as a value is `@{name}`, and an index belongs to a statement such as `let s += x[i]`")),
            };
            return Err(error.at(&local.place));
        }
        self.give(name);
        if self.read.insert(name.clone()) {
            self.inputs.push(name.clone());
            self.places.insert(name.clone(), local.place.clone());
        }
        local.slot = self.find(name).expect("it has a value now");
        Ok(())
    }

    pub fn assign(&mut self, local: &mut Local, way: Way) -> Result<()> {
        let name = &local.name;
        let is_outside = self.owner(name).is_some_and(|owner| owner.0 + 1 < self.functions.len());
        let function = self.top();
        let known = function.visible(name);
        local.slot = known.unwrap_or_else(|| function.implicit(name));
        let seal = function.context.seal.filter(|seal| known.is_some_and(|slot| slot.0 < seal.1));
        let variable = &mut function.variables[local.slot.0];
        let error = match (variable.role, seal) {
            (role, _) if is_outside || role == Role::Captured => {
                error!(Syntax, "a closure has only a copy of `{name}`, and cannot assign it")
                    .with_help("return the new value")
            }
            (Role::Index | Role::Type, _) => error!(Syntax, "`{name}` is not a variable"),
            (Role::Declared(Mutability::Fixed), _) if &**name != "_" => {
                error!(Syntax, "`{name}` is not mutable")
                    .with_help(format!("declare it as `mut {name}`, or make a new one with `let`"))
            }
            (_, Some((what, _))) => {
                error!(Syntax, "{what} cannot assign `{name}`, which belongs outside it")
            }
            _ => {
                variable.is_assigned = true;
                if known.is_none() {
                    variable.start.get_or_insert(Start { place: local.place.clone(), way });
                }
                function.give_value(local.slot);
                function.assigned.push(local.slot);
                return Ok(());
            }
        };
        Err(error.at(&local.place))
    }

    pub fn set_axes(&mut self, slot: Slot, has_axes: bool) {
        let variable = &mut self.top().variables[slot.0];
        variable.has_axes = has_axes && variable.role != Role::Index;
    }

    pub fn is_in_loop(&mut self) -> bool {
        self.top().context.in_loop
    }

    pub fn enter_loop(&mut self) -> (Context, Vec<Slot>) {
        let function = self.top();
        let inner = Context { in_loop: true, ..function.context };
        (std::mem::replace(&mut function.context, inner), std::mem::take(&mut function.assigned))
    }

    /// Returns the variables that the loop has assigned.
    pub fn leave_loop(&mut self, (context, outer): (Context, Vec<Slot>)) -> Vec<Slot> {
        let function = self.top();
        let mut assigned = std::mem::replace(&mut function.assigned, outer);
        assigned.sort_unstable_by_key(|slot| slot.0);
        assigned.dedup();
        function.context = context;
        function.assigned.extend(&assigned);
        assigned
    }

    pub fn seal(&mut self, what: &'static str) -> Context {
        let function = self.top();
        std::mem::replace(
            &mut function.context,
            Context { in_loop: false, seal: Some((what, function.variables.len())) },
        )
    }

    pub fn unseal(&mut self, outer: Context) {
        self.top().context = outer;
    }

    /// Checks a `break`, a `continue` or a `return`, which ends the path.
    pub fn exit(&mut self, keyword: &str, place: &Place) -> Result<()> {
        let function = self.top();
        function.has_left = true;
        let Context { in_loop, seal } = function.context;
        Err(match (keyword == "return", seal) {
            (false, _) if in_loop => return Ok(()),
            (_, Some((what, _))) => error!(Syntax, "`{keyword}` cannot leave {what}"),
            (false, _) => error!(Syntax, "`{keyword}` is outside any loop"),
            (true, _) if function.name.is_some() => return Ok(()),
            (true, _) => error!(Syntax, "`return` is outside any function"),
        }
        .at(place))
    }

    pub fn fork(&mut self) -> Path {
        Path { valued: self.top().valued.len(), has_left: self.top().has_left }
    }

    /// Goes back to a fork. It returns what was assigned since, unless the path has ended.
    pub fn backtrack(&mut self, path: Path) -> Option<Vec<Slot>> {
        let function = self.functions.last_mut().expect("a function is open");
        let valued = function.valued.split_off(path.valued);
        for slot in &valued {
            let variable = &mut function.variables[slot.0];
            variable.has_value = function.name.is_none() && self.given.contains(&variable.name);
        }
        (!std::mem::replace(&mut function.has_left, path.has_left)).then_some(valued)
    }

    /// Goes on after paths of which one is taken.
    pub fn join(&mut self, paths: Vec<Vec<Slot>>) {
        let (function, mut counts) = (self.top(), FxHashMap::<Slot, usize>::default());
        function.has_left |= paths.is_empty();
        for &slot in paths.iter().flatten() {
            let count = counts.entry(slot).or_default();
            *count += 1;
            if *count == paths.len() {
                function.give_value(slot);
            }
        }
    }

    /// Fills in what is known at the end of a kernel.
    pub fn describe(mut self, names: &mut Names) {
        let kernel = self.functions.remove(0);
        (names.places, names.slips) = (self.places, kernel.slips());
        names.results = kernel.implicit.clone();
        names.results.extend(kernel.declared);
        let is_result = |(at, variable): &(usize, &Variable)| {
            (variable.is_assigned || variable.role != Role::Implicit)
                && names.results.get(&variable.name) == Some(&Slot(*at))
        };
        names.assigned = kernel
            .variables
            .iter()
            .enumerate()
            .filter(is_result)
            .map(|(_, variable)| variable.name.clone())
            .collect();
        let mut seen = rustc_hash::FxHashSet::default();
        let variables = kernel
            .variables
            .iter()
            .filter(|variable| variable.is_assigned || matches!(variable.role, Role::Declared(_)));
        names.variables = variables
            .map(|variable| variable.name.clone())
            .filter(|name| seen.insert(name.clone()))
            .collect();
        let is_number = |slot: &Slot| {
            !kernel.variables[slot.0].is_assigned && !kernel.variables[slot.0].has_axes
        };
        names.has_pi =
            names.places.contains_key("pi") && kernel.implicit.get("pi").is_some_and(is_number);
        self.inputs.retain(|name| !names.has_pi || &**name != "pi");
        (names.inputs, names.arguments, names.slots) =
            (self.inputs, kernel.implicit, kernel.variables.len());
    }
}
