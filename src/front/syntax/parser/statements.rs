//! Parses blocks, assignments and loops.

use super::Parser;
use super::terms::{COMPARISON, infix};
use crate::error::{Place, Result, error};
use crate::front::syntax::ast::*;
use crate::tensor::Literal;

impl Parser {
    pub(super) fn block(&mut self) -> Result<Term> {
        let first = self.next;
        self.expect("{")?;
        let block = self.bracketed(false, |parser| parser.statements(None))?;
        self.expect("}")?;
        Ok(match block {
            Block { statements, value: Some(value), .. } if statements.is_empty() => *value,
            block => Term { kind: TermKind::Block(block), place: self.since(first) },
        })
    }

    /// Parses to the end of a block, or with a place for `functions` to the end of the text.
    pub(super) fn statements(&mut self, mut functions: Option<&mut Vec<FnDef>>) -> Result<Block> {
        let (mut block, mut gives_value) = (Block::default(), false);
        while !self.skip_separators() && (functions.is_some() || self.peek() != "}") {
            match &mut functions {
                Some(functions) if self.at_function() => functions.push(self.function()?),
                _ => {
                    block.statements.push(self.statement()?);
                    gives_value = self.peek() != ";" || functions.is_some();
                }
            }
            self.end_statement()?;
        }
        let is_value = |last: &mut Statement| gives_value && matches!(last, Statement::Term(_));
        if let Some(Statement::Term(value)) = block.statements.pop_if(is_value) {
            block.value = Some(Box::new(value));
        }
        Ok(block)
    }

    fn statement(&mut self) -> Result<Statement> {
        let first = self.next;
        if self.eat("let") {
            return self.declaration();
        }
        if matches!(self.peek(), "if" | "for" | "while" | "loop" | "{") {
            return self
                .nested(|parser| {
                    let head = parser.primary()?;
                    if parser.token().starts_line { Ok(head) } else { parser.links(first, head, 0) }
                })
                .map(Statement::Term);
        }
        let term = self.term()?;
        if !self.at_assignment() {
            return Ok(Statement::Term(term));
        }
        let targets = match term.kind {
            TermKind::Tuple(parts) if parts.len() > 1 => {
                parts.into_iter().map(target).collect::<Result<_>>()?
            }
            _ => vec![target(term)?],
        };
        self.assignment(targets, self.since(first))
    }

    fn at_assignment(&self) -> bool {
        let symbol = self.peek().strip_suffix('=').and_then(infix);
        self.peek() == "="
            || symbol.is_some_and(|(precedence, _)| precedence != COMPARISON)
            || self.at_name() && !self.token().starts_line && self.ahead(1) == "="
    }

    fn declaration(&mut self) -> Result<Statement> {
        let first = self.next;
        if let Ok(pattern) = self.pattern()
            && matches!(self.peek(), ":" | "=")
        {
            let ty = self.annotation(":")?;
            self.expect("=")?;
            return Ok(Statement::Let(pattern, ty, self.term()?));
        }
        self.next = first;
        let target = |parser: &mut Self| {
            let (declares, variable) = (Some(parser.mutability()), parser.local()?);
            let subscripts =
                if parser.eat("[") { parser.list("]", Self::term)? } else { Vec::new() };
            Ok(Target { variable, subscripts, declares })
        };
        let targets = if self.eat("(") { self.list(")", target)? } else { vec![target(self)?] };
        if !self.at_assignment() {
            return Err(self.unexpected("`=`, or a reduction such as `+=` or `max=`"));
        }
        self.assignment(targets, self.since(first))
    }

    fn assignment(&mut self, targets: Vec<Target>, place: Place) -> Result<Statement> {
        let (symbol, is_caret) = (self.next, self.peek() == "^=");
        let reducer = if self.eat("=") {
            None
        } else if let Some((_, name)) = self.peek().strip_suffix('=').and_then(infix) {
            self.next += 1;
            Some(Ident { name: name.into(), place: self.since(self.next - 1) })
        } else {
            let name = self.ident()?;
            self.expect("=")?;
            Some(name)
        };
        let (value, mut ranges) = (self.term()?, Vec::new());
        if is_caret {
            self.check_is_no_power(symbol, &value)?;
        }
        if let (TermKind::Yield(_), true) =
            (&value.kind, targets.iter().all(|target| target.subscripts.is_empty()))
        {
            let error = error!(Syntax, "the value that a yield is handed needs its type written");
            return Err(error.at(&value.place).with_help("write `let v: f64 = yield ..`"));
        }
        let mut scan = self.scan()?;
        while self.eat_on_line(if ranges.is_empty() { "for" } else { "," }) {
            let index = self.local()?;
            self.expect("in")?;
            let start = self.term()?;
            ranges.push(IndexRange { index, bounds: self.bounds(start)? });
        }
        if scan.is_none() {
            scan = self.scan()?;
        }
        if let (Some(index), None) = (&scan, &reducer) {
            return Err(error!(Syntax, "a scan needs a reducer, as in `c[i] += x[i] scan i`")
                .at(&index.place));
        }
        let reducer = reducer.map(|name| Reducer { name, variable: None });
        Ok(Statement::Assign(Assignment {
            targets,
            reducer,
            value,
            ranges,
            scan,
            indices: Vec::new(),
            is_in_loop: false,
            place,
        }))
    }

    fn scan(&mut self) -> Result<Option<Local>> {
        self.eat_on_line("scan").then(|| self.local()).transpose()
    }

    fn bounds(&mut self, start: Term) -> Result<Bounds> {
        let is_inclusive = self.eat("..=");
        if !is_inclusive {
            self.expect("..")?;
        }
        Ok(Bounds { start, end: self.term()?, is_inclusive })
    }

    pub(super) fn branches(&mut self) -> Result<TermKind> {
        let mut arms = Vec::new();
        loop {
            arms.push((self.term()?, self.block()?));
            if !self.eat("else") {
                return Ok(TermKind::If(arms, None));
            }
            if !self.eat("if") {
                return Ok(TermKind::If(arms, Some(Box::new(self.block()?))));
            }
        }
    }

    pub(super) fn while_loop(&mut self, has_condition: bool) -> Result<TermKind> {
        let always = Term {
            kind: TermKind::Literal(Literal::Bool(true), None),
            place: self.since(self.next - 1),
        };
        let condition = if has_condition { self.term()? } else { always };
        Ok(TermKind::While(Box::new(condition), Box::new(self.loop_body()?)))
    }

    pub(super) fn for_loop(&mut self) -> Result<TermKind> {
        let pattern = self.pattern()?;
        self.expect("in")?;
        let source = self.iteration()?;
        Ok(TermKind::For(Box::new(For { pattern, source, body: self.loop_body()? })))
    }

    fn loop_body(&mut self) -> Result<LoopBody> {
        Ok(LoopBody { term: self.block()?, assigned: Vec::new() })
    }

    /// `entries(A[i, _])`, if that comes next. On anything but a read or a name, it is a call like any other.
    fn entries(&mut self) -> Result<Option<Entries>> {
        let (first, is_blank) = (
            self.next,
            |term: &Term| matches!(&term.kind, TermKind::Variable(local) if &*local.name == "_"),
        );
        if !(self.eat("entries") && self.eat("(")) {
            self.next = first;
            return Ok(None);
        }
        let read = self.bracketed(true, Self::term).ok();
        let Some(Term { kind: TermKind::Read(tensor, mut fixed), place }) = read else {
            self.next = first;
            return Ok(None);
        };
        let Some(axis) = fixed.iter().position(is_blank) else {
            self.next = first;
            return Ok(None);
        };
        fixed.remove(axis);
        if let Some(second) = fixed.iter().find(|term| is_blank(term)) {
            let error = error!(Syntax, "`entries` goes along one axis").at(&second.place);
            return Err(error.with_help("put it in a loop over the other, as in `for i in 0..len(A) { for (j, v) in entries(A[i, _]) { .. } }`"));
        }
        self.expect(")")?;
        let is_reversed = self.eat_method("rev")?;
        if is_reversed {
            self.expect(")")?;
        }
        Ok(Some(Entries { tensor: *tensor, axis, fixed, is_reversed, place }))
    }

    fn iteration(&mut self) -> Result<Iteration> {
        if let Some(entries) = self.entries()? {
            return Ok(Iteration::Entries(Box::new(entries)));
        }
        if !self.at_bracketed_range() {
            let start = self.term()?;
            return Ok(match self.peek() {
                ".." | "..=" => Iteration::Range {
                    bounds: Box::new(self.bounds(start)?),
                    is_reversed: false,
                    step: None,
                },
                _ => Iteration::Elements(start),
            });
        }
        self.expect("(")?;
        let start = self.term()?;
        let bounds = self.bounds(start)?;
        self.expect(")")?;
        let is_reversed = self.eat_method("rev")?;
        if is_reversed {
            self.expect(")")?;
        }
        let step = self.eat_method("step_by")?.then(|| self.term()).transpose()?;
        if step.is_some() {
            self.expect(")")?;
        }
        if self.peek() == "." {
            return Err(
                error!(Syntax, "a range takes `.rev()`, and then `.step_by(k)`").at(&self.here())
            );
        }
        Ok(Iteration::Range { bounds: Box::new(bounds), is_reversed, step })
    }

    fn eat_method(&mut self, name: &str) -> Result<bool> {
        if self.peek() != "." || self.ahead(1) != name {
            return Ok(false);
        }
        self.next += 2;
        self.expect("(").map(|()| true)
    }

    /// Whether `(start..end)` comes next.
    fn at_bracketed_range(&self) -> bool {
        let mut depth = 0;
        for ahead in 0..self.tokens.len() - self.next {
            match self.ahead(ahead) {
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth -= 1,
                ".." | "..=" if depth == 1 => return ahead > 1 && self.peek() == "(",
                "," if depth == 1 => return false,
                _ => {}
            }
            if depth <= 0 {
                break;
            }
        }
        false
    }
}

fn target(term: Term) -> Result<Target> {
    let (base, subscripts) = match term.kind {
        TermKind::Read(base, subscripts) => (base.kind, subscripts),
        kind => (kind, Vec::new()),
    };
    match base {
        TermKind::Variable(variable) => Ok(Target { variable, subscripts, declares: None }),
        TermKind::Field(..) => Err(error!(Syntax, "a field cannot be assigned")
            .at(&term.place)
            .with_help("assign the whole tuple, or take it apart with `let (mut a, mut b) = t`")),
        TermKind::Read(..) => {
            Err(error!(Syntax, "all subscripts go in one pair of brackets, as in `A[i,j]`")
                .at(&term.place))
        }
        _ => Err(error!(Syntax, "only a name, an element or a tuple of these can be assigned")
            .at(&term.place)),
    }
}
