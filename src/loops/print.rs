//! Prints the loop IR.

use std::fmt::{self, Display, Formatter};

use super::{
    Access, Block, Caching, Carry, Function, Grid, Inst, Kind, Likelihood, Mark, Module, Op, Step,
    Test, Type, Value,
};
use crate::error::list;
use crate::limits::with_stack;

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.is_vector() {
            write!(f, "{}x{}", self.dtype, self.lanes)
        } else {
            self.dtype.fmt(f)
        }
    }
}

impl Display for Mark {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Mark::Serial => f.write_str("serial"),
            Mark::Unrolled(copies) => write!(f, "unrolled x{copies}"),
            Mark::Jammed(copies) => write!(f, "jam {copies}"),
            Mark::Vector(vector) => {
                let carry = match vector.carry {
                    Carry::Nothing => "",
                    Carry::Reduction(_) => ", reduction",
                    Carry::Scan => ", scan",
                };
                write!(f, "vector x{}{carry}", vector.copies)
            }
        }
    }
}

fn lower_case(item: impl fmt::Debug) -> String {
    format!("{item:?}").to_lowercase()
}

impl Function {
    fn operand(&self, value: Value) -> String {
        self.constant(value).map_or(value.to_string(), |constant| constant.to_string())
    }

    fn operands(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| self.operand(value)))
    }

    fn declarations(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| format!("{value}: {}", self.ty(value))))
    }

    fn address(&self, access: Access, args: &[Value]) -> String {
        let (terms, mask) = args[1..].split_at(args.len() - 1 - usize::from(access.is_masked));
        let terms: Vec<_> = terms.iter().map(|&term| self.operand(term)).collect();
        let offset =
            if access.offset == 0 { String::new() } else { format!(" {:+} bytes", access.offset) };
        let mask = if access.is_masked {
            format!(" under {}", self.operands(mask))
        } else {
            String::new()
        };
        format!("{}[{}]{offset}{mask}", self.operand(args[0]), terms.join(" + "))
    }

    fn operation_text(&self, value: Value) -> String {
        match self.operation(value) {
            (Op::Load(access, _), args) => format!("load {}", self.address(access, args)),
            (Op::Pick(access, stride), args) => {
                format!("pick({stride}) {}", self.address(access, args))
            }
            (Op::Prim(prim), args) => format!("{prim} {}", self.operands(args)),
            (op, args) => format!("{} {}", lower_case(op), self.operands(args)),
        }
    }

    fn step_text(&self, Step { kind, args, .. }: &Step) -> String {
        let all = self.operands(args);
        let test = |test: &Test| match *test {
            Test::Below(a, b) => format!("{} < {}", self.operand(a), self.operand(b)),
            Test::Holds(flag) => self.operand(flag),
        };
        let from = |initial: &[Value]| {
            if initial.is_empty() {
                String::new()
            } else {
                format!(" from {}", self.operands(initial))
            }
        };
        match kind {
            Kind::Store(access, caching) => {
                let verb = if *caching == Caching::Streamed { "stream" } else { "store" };
                format!("{verb} {} to {}", self.operand(args[0]), self.address(*access, &args[1..]))
            }
            Kind::Check(..) => format!("fail if {}", self.operand(args[0])),
            Kind::Poll(_) => "poll".into(),
            Kind::Prefetch(access, _) => format!("prefetch {}", self.address(*access, args)),
            Kind::Fence => "fence".into(),
            Kind::Barrier => "barrier".into(),
            Kind::Return(status) => format!("return {status}"),
            Kind::Native(native, _) => format!("native {:?}({all})", native.name),
            Kind::Call(call) => format!("call routine {}({all})", call.routine),
            Kind::Host(call) => format!("host {}({all})", lower_case(call.service)),
            Kind::If(Likelihood::NearlyAlways | Likelihood::Usual) => format!("if {all}"),
            Kind::If(Likelihood::Rare) => format!("if rarely {all}"),
            Kind::While(tests) => format!("while {}{}", list(tests.iter().map(test)), from(args)),
            Kind::For(each) => {
                let [start, end] = [args[0], args[1]].map(|bound| self.operand(bound));
                format!("for {start}..{end} ({}){}", each.mark, from(&args[2..]))
            }
            Kind::Nest(name) => format!("nest {name:?}"),
            Kind::Local(bytes) => format!("local {bytes} bytes"),
            Kind::EachLane(lanes) => format!("each of {lanes} lanes of {all}"),
            Kind::Accumulate => format!("accumulate {all}"),
            Kind::Launch(launch) => {
                format!("launch {:?} (shared: {}) {all}", launch.name, lower_case(launch.sharing))
            }
        }
    }

    /// Prints a block after the text of its step, without the end of its last line.
    fn print_block(&self, f: &mut Formatter<'_>, block: &Block, indent: &str) -> fmt::Result {
        if !block.params.is_empty() {
            write!(f, " |{}|", self.declarations(&block.params))?;
        }
        if block.insts.is_empty() && block.results.is_empty() {
            return f.write_str(" {}");
        }
        writeln!(f, " {{")?;
        let inner = format!("{indent}  ");
        for inst in &block.insts {
            f.write_str(&inner)?;
            match inst {
                Inst::Let(value) => {
                    write!(f, "{} = {}", self.declarations(&[*value]), self.operation_text(*value))?
                }
                Inst::Step(step) => {
                    if !step.results.is_empty() {
                        write!(f, "{} = ", self.declarations(&step.results))?;
                    }
                    f.write_str(&self.step_text(step))?;
                    with_stack(|| {
                        step.blocks.iter().try_for_each(|block| self.print_block(f, block, &inner))
                    })?;
                }
            }
            writeln!(f)?;
        }
        if !block.results.is_empty() {
            writeln!(f, "{inner}give {}", self.operands(&block.results))?;
        }
        write!(f, "{indent}}}")
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for function in &self.functions {
            write!(f, "{} {:?}", lower_case(function.role), function.name)?;
            function.print_block(f, &function.body, "")?;
            writeln!(f)?;
        }
        for (number, Grid { function, .. }) in
            self.grids.iter().flat_map(|grids| &grids.all).enumerate()
        {
            write!(f, "grid {number}")?;
            function.print_block(f, &function.body, "")?;
            writeln!(f)?;
        }
        Ok(())
    }
}
