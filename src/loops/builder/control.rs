//! Steps: effects, branches and loops, and the scopes that they open.

use super::{Builder, Known, Scope};
use crate::error::Place;
use crate::fault::Fault;
use crate::limits::with_stack;
use crate::loops::host::{Description, HostCall, Service};
use crate::loops::{Block, For, Inst, Kind, Likelihood, Origin, Step, Test, Type, Value, Values};

/// Whether operations may move out of a block.
#[derive(Clone, Copy, PartialEq)]
enum Walls {
    /// It is the body of a loop, or an arm that nearly always runs.
    Open,
    Closed,
}

impl Builder {
    /// Opens a block, and returns its parameters.
    fn open(&mut self, walls: Walls, types: impl IntoIterator<Item = Type>) -> Values {
        let depth = self.scopes.len();
        let floor = if walls == Walls::Closed { depth } else { self.scopes[depth - 1].floor };
        let params: Values =
            types.into_iter().map(|ty| self.declare(ty, depth, Origin::Bound)).collect();
        let block = Block { params: params.clone(), ..Block::default() };
        self.scopes.push(Scope { block, known: Vec::new(), floor });
        params
    }

    pub(super) fn close(&mut self, results: &[Value]) -> Block {
        let scope = self.scopes.pop().expect("a scope is open");
        for known in &scope.known {
            self.known.remove(known);
        }
        Block { results: results.into(), ..scope.block }
    }

    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// Adds a step, and returns its results.
    pub fn step(
        &mut self,
        kind: Kind,
        args: &[Value],
        blocks: Vec<Block>,
        types: &[Type],
    ) -> Values {
        let depth = self.scopes.len() - 1;
        let results: Values =
            types.iter().map(|&ty| self.declare(ty, depth, Origin::Bound)).collect();
        let step = Step { kind, args: args.into(), blocks, results: results.clone() };
        self.scopes[depth].block.insts.push(Inst::Step(Box::new(step)));
        results
    }

    /// Adds a step without blocks or results.
    pub fn effect(&mut self, kind: Kind, args: &[Value]) {
        self.step(kind, args, Vec::new(), &[]);
    }

    /// Fails if `failed` holds, unless an earlier check has ruled that out.
    pub fn check(&mut self, failed: Value, fault: Fault, values: &[Value], place: &Place) {
        if self.integer(failed) == Some(0) || self.known.contains_key(&Known::RuledOut(failed)) {
            return;
        }
        self.known.insert(Known::RuledOut(failed), failed);
        self.scopes.last_mut().expect("a scope is open").known.push(Known::RuledOut(failed));
        self.effect(Kind::Check(fault, place.clone()), &[&[failed], values].concat());
    }

    pub fn poll(&mut self, place: &Place) {
        self.effect(Kind::Poll(place.clone()), &[]);
    }

    /// A fill as operands of the host, which takes two words for it.
    pub fn fill_words(&mut self, fill: Value) -> Vec<Value> {
        [fill, self.word(0)][..3 - self.ty(fill).dtype.words()].into()
    }

    /// Asks the host for something, and fails at `place` if that does.
    pub fn host(&mut self, service: Service, words: &[Value], place: &Place) -> Value {
        self.described_host(service, None, words, place)
    }

    pub fn described_host(
        &mut self,
        service: Service,
        description: Option<Description>,
        words: &[Value],
        place: &Place,
    ) -> Value {
        let call = HostCall { service, description, place: Some(place.clone()), note: None };
        self.step(Kind::Host(call), words, Vec::new(), &[Type::WORD])[0]
    }

    /// Closes the body of a loop whose last parameters are carried, and adds the loop. A value that
    /// the body leaves alone is given back as it came.
    fn end_loop(
        &mut self,
        kind: Kind,
        args: &[Value],
        next: &[Value],
        others: Vec<Block>,
    ) -> Vec<Value> {
        let params = self.scopes[self.scopes.len() - 1].block.params.clone();
        let (carried, initial) =
            (&params[params.len() - next.len()..], &args[args.len() - next.len()..]);
        let next: Values = next
            .iter()
            .zip(carried)
            .map(|(&next, &param)| self.splat(next, self.ty(param).lanes))
            .collect();
        let blocks = [self.close(&next)].into_iter().chain(others).collect();
        let results = self.step(kind, args, blocks, &self.types(carried));
        (0..next.len())
            .map(|at| if next[at] == carried[at] { initial[at] } else { results[at] })
            .collect()
    }
}

/// Control flow, for whatever holds a [`Builder`]. Each method takes closures that build the blocks,
/// and carries the builder's [variables](Builder::variables) along.
pub(crate) trait Build: Sized {
    fn builder(&mut self) -> &mut Builder;

    /// A block that runs once, for [`Builder::step`]. It sees no variables.
    fn block(
        &mut self,
        params: &[Type],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Block {
        let params = self.builder().open(Walls::Closed, params.iter().copied());
        let variables = std::mem::take(&mut self.builder().variables);
        let results = with_stack(|| body(self, &params));
        self.builder().variables = variables;
        self.builder().close(&results)
    }

    /// A step with one such block, whose results are the step's.
    fn region(
        &mut self,
        kind: Kind,
        args: &[Value],
        params: &[Type],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let block = self.block(params, body);
        let types = self.builder().types(&block.results);
        self.builder().step(kind, args, vec![block], &types).to_vec()
    }

    /// Runs `body` with the address of so many bytes of the stack.
    fn with_local(
        &mut self,
        bytes: usize,
        body: impl FnOnce(&mut Self, Value) -> Vec<Value>,
    ) -> Vec<Value> {
        self.region(Kind::Local(bytes), &[], &[Type::WORD], |this, memory| body(this, memory[0]))
    }

    /// A branch. `arm` builds either side, the taken one for `true`.
    fn branch(
        &mut self,
        test: Value,
        likelihood: Likelihood,
        mut arm: impl FnMut(&mut Self, bool) -> Vec<Value>,
    ) -> Vec<Value> {
        if let Some(known) = self.builder().integer(test) {
            return arm(self, known != 0);
        }
        let variables = self.builder().variables.clone();
        let [mut then, mut otherwise] = [true, false].map(|taken| {
            let is_open = taken && likelihood == Likelihood::NearlyAlways;
            self.builder().open(if is_open { Walls::Open } else { Walls::Closed }, []);
            self.builder().variables.clone_from(&variables);
            let mut results = with_stack(|| arm(self, taken));
            results.append(&mut self.builder().variables);
            self.builder().close(&results)
        });
        let pairs: Vec<_> = then.results.drain(..).zip(otherwise.results.drain(..)).collect();
        (then.results, otherwise.results) = pairs.iter().copied().filter(|(a, b)| a != b).unzip();
        let b = self.builder();
        let types = b.types(&then.results);
        let mut joined =
            b.step(Kind::If(likelihood), &[test], vec![then, otherwise], &types).into_iter();
        let result = |(a, b)| if a == b { a } else { joined.next().expect("it has a result") };
        let mut results: Vec<_> = pairs.iter().copied().map(result).collect();
        for (&result, (then, otherwise)) in
            results.iter().zip(pairs).filter(|(_, pair)| pair.0 != pair.1)
        {
            if let Some(arms) = b.function.constant(then).zip(b.function.constant(otherwise)) {
                b.choices.insert(result, (test, arms.into()));
            }
        }
        b.variables = results.split_off(results.len() - variables.len());
        results
    }

    /// A branch with one side, and no results.
    fn when(&mut self, test: Value, likelihood: Likelihood, then: impl FnOnce(&mut Self)) {
        let mut then = Some(then);
        self.branch(test, likelihood, |this, taken| {
            then.take_if(|_| taken).into_iter().for_each(|then| then(this));
            Vec::new()
        });
    }

    /// A loop that runs while the `tests` on its carried values hold. `body` gives their next values.
    /// Returns their last.
    fn repeat_while<T: IntoIterator<Item = Test>>(
        &mut self,
        initial: &[Value],
        tests: impl FnOnce(&[Value]) -> T,
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let b = self.builder();
        let all = [initial, &b.variables].concat();
        let carried = b.open(Walls::Open, b.types(&all));
        b.variables = carried[initial.len()..].to_vec();
        let mut next = with_stack(|| body(self, &carried[..initial.len()]));
        let b = self.builder();
        next.append(&mut b.variables);
        let mut last =
            b.end_loop(Kind::While(tests(&carried).into_iter().collect()), &all, &next, Vec::new());
        b.variables = last.split_off(initial.len());
        last
    }

    /// A loop that runs while each carried value that `limits` names by its position is below its limit.
    fn repeat(
        &mut self,
        initial: &[Value],
        limits: &[(usize, Value)],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let tests = |carried: &[Value]| {
            Vec::from_iter(limits.iter().map(|&(at, limit)| Test::Below(carried[at], limit)))
        };
        self.repeat_while(initial, tests, body)
    }

    /// A loop from `start`, by `step`, while below `end`. `body` takes the counter and the carried values,
    /// and gives their next values. Returns the last counter and values.
    fn count(
        &mut self,
        [start, end]: [Value; 2],
        step: Value,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> (Value, Vec<Value>) {
        let last = self.repeat(&[&[start], initial].concat(), &[(0, end)], |this, carried| {
            let mut next = body(this, carried[0], &carried[1..]);
            next.insert(0, this.builder().advance(carried[0], step));
            next
        });
        (last[0], last[1..].to_vec())
    }

    /// A loop over a range that carries nothing.
    fn for_each(&mut self, range: [Value; 2], body: impl FnOnce(&mut Self, Value)) {
        let one = self.builder().word(1);
        self.count(range, one, &[], |this, at, _| {
            body(this, at);
            Vec::new()
        });
    }

    /// A [`Kind::For`]. A reduction comes with the block that combines its totals.
    fn marked(
        &mut self,
        description: For,
        range: [Value; 2],
        initial: &[Value],
        combine: Option<Block>,
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let b = self.builder();
        // Iterations that run together cannot change a variable.
        let hidden = if description.mark.copies().is_some() {
            std::mem::take(&mut b.variables)
        } else {
            Vec::new()
        };
        let args = [&range, initial, &b.variables].concat();
        let params = b.open(Walls::Open, b.types(&args[1..]));
        b.variables = params[1 + initial.len()..].to_vec();
        let mut next = with_stack(|| body(self, params[0], &params[1..=initial.len()]));
        let b = self.builder();
        next.append(&mut b.variables);
        let mut last = b.end_loop(Kind::For(description), &args, &next, Vec::from_iter(combine));
        b.variables = [last.split_off(initial.len()), hidden].concat();
        last
    }
}

impl Build for Builder {
    fn builder(&mut self) -> &mut Builder {
        self
    }
}
