//! Prints one grid: its parameters, its control flow, and how it fails.

use std::fmt::Write;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::elements::Helpers;
use super::{DIRECT_WORDS, Launch, status};
use crate::backend::cpu::machine::abi::Site;
use crate::error::{Place, list};
use crate::fault::{FAULT_VALUES, Fault};
use crate::limits::with_stack;
use crate::loops::{Access, Block, Function, Grid, Inst, Kind, Op, Param, Step, Test, Value};
use crate::tensor::DType;
use crate::world::Prim;

/// An item looks at the flag that stops it once in so many polls, since the look goes past the caches.
const POLLS_PER_LOOK: usize = 1024;
const AXES: [&str; 3] = ["x", "y", "z"];

/// Whether it has a check or a poll.
pub(super) fn can_fail(grid: &Grid) -> bool {
    let mut found = false;
    grid.function.body.walk(&mut |inst| {
        found |= matches!(inst, Inst::Step(step) if matches!(step.kind, Kind::Check(..) | Kind::Poll(_) | Kind::Native(..)));
    });
    found
}

/// The text of a kernel after its name. One that `may_be_skipped` does nothing after an earlier launch has failed.
pub(super) fn print(
    grid: &Grid,
    may_be_skipped: bool,
    helpers: &mut Helpers,
    sites: &mut Vec<Site>,
) -> (String, Launch) {
    let launch = Launch {
        kernel: 0,
        arrays: 0,
        words: 0,
        group: grid.group,
        first_site: sites.len(),
        has_checks: false,
    };
    let (text, names, pointers) = Default::default();
    let mut printer = Printer {
        function: &grid.function,
        helpers,
        sites,
        launch,
        text,
        depth: 1,
        names,
        count: 0,
        pointers,
    };
    let params = printer.parameters(grid, may_be_skipped);
    printer.block(&grid.function.body);
    (format!("({params}) {{\n{}}}\n", printer.text), printer.launch)
}

struct Printer<'a> {
    function: &'a Function,
    helpers: &'a mut Helpers,
    sites: &'a mut Vec<Site>,
    launch: Launch,
    text: String,
    depth: usize,
    /// Values are numbered as they are printed, so that like grids get the same text.
    names: SecondaryMap<Value, Option<u32>>,
    count: u32,
    /// The type of each value that is an address.
    pointers: FxHashMap<Value, String>,
}

impl Printer<'_> {
    fn line(&mut self, line: impl std::fmt::Display) {
        let _ = writeln!(self.text, "{:1$}{line}", "", 2 * self.depth);
    }

    fn dtype(&self, value: Value) -> DType {
        self.function.ty(value).dtype
    }

    fn operand(&mut self, value: Value) -> String {
        match self.function.constant(value) {
            Some(constant) => self.helpers.constant(constant),
            None => format!("v{}", self.names[value].expect("it is defined")),
        }
    }

    fn operands(&mut self, values: &[Value]) -> Vec<String> {
        values.iter().map(|&value| self.operand(value)).collect()
    }

    fn name(&mut self, value: Value) -> String {
        (self.names[value], self.count) = (Some(self.count), self.count + 1);
        self.operand(value)
    }

    fn declare(&mut self, value: Value, first: Option<&str>) {
        let (ty, name) = (self.helpers.held(self.dtype(value)), self.name(value));
        match first {
            Some(first) => self.line(format_args!("{ty} {name} = {first};")),
            None => self.line(format_args!("{ty} {name};")),
        }
    }

    /// Prints what the kernel does first, and returns its parameters.
    fn parameters(&mut self, grid: &Grid, may_be_skipped: bool) -> String {
        for (axis, name) in AXES.iter().enumerate() {
            self.line(format_args!("i64 {name} = first_{name} + ITEM({axis}, {name});"));
        }
        if grid.group.is_none() {
            self.line("if (x >= extent_x || y >= extent_y || z >= extent_z) return;");
            if may_be_skipped {
                let [earlier, own] =
                    ["turn", "!turn"].map(|turn| format!("status[{} + {turn}]", status::FAILED));
                self.line(format_args!(
                    "if (!{earlier}) {{ if (!(x | y | z)) {own} = 0; return; }}"
                ));
                self.line("u32 polls = 0;");
            }
        }
        let mut params = vec!["GLOBAL u64* RESTRICT status".to_string()];
        for (&value, &param) in self.function.body.params.iter().zip(&grid.params) {
            let first = match param {
                Param::Item(axis) => AXES[axis].into(),
                Param::Lane(axis) => format!("LANE({axis}, {})", AXES[axis]),
                Param::Group(axis) => {
                    let side = grid.group.expect("only such a grid knows of groups");
                    format!("first_{0} / {side} + GROUP({axis}, {0})", AXES[axis])
                }
                Param::Scalar => {
                    let (dtype, first) = (self.dtype(value), self.launch.words);
                    self.launch.words += dtype.words();
                    let word = |at: usize| {
                        at.checked_sub(DIRECT_WORDS)
                            .map_or(format!("w{at}"), |at| format!("more[{at}]"))
                    };
                    self.helpers
                        .of_words(dtype, &Vec::from_iter((first..self.launch.words).map(word)))
                }
                Param::Array { dtype, is_written } => {
                    let ty = format!(
                        "GLOBAL {}{}*",
                        if is_written { "" } else { "const " },
                        self.helpers.stored(dtype)
                    );
                    params.push(format!("{ty} RESTRICT {}", self.name(value)));
                    self.pointers.insert(value, ty);
                    self.launch.arrays += 1;
                    continue;
                }
                Param::Shared(dtype, len) => {
                    let (ty, name) = (self.helpers.stored(dtype), self.name(value));
                    self.line(format_args!("SHARED {ty} {name}[{len}];"));
                    continue;
                }
            };
            self.declare(value, Some(&first));
        }
        params.extend(
            (self.launch.words > DIRECT_WORDS).then(|| "GLOBAL const u64* RESTRICT more".into()),
        );
        params.push("\n    u64 turn, u64 site".into());
        params.extend(
            ["extent", "first"]
                .iter()
                .flat_map(|what| AXES.map(|axis| format!("i64 {what}_{axis}"))),
        );
        params.extend((0..self.launch.words.min(DIRECT_WORDS)).map(|at| format!("u64 w{at}")));
        list(params).replace(" \n", "\n")
    }

    fn block(&mut self, block: &Block) {
        for inst in &block.insts {
            match inst {
                Inst::Let(value) => self.operation(*value),
                Inst::Step(step) => with_stack(|| self.step(step)),
            }
        }
    }

    fn element(&mut self, access: Access, dtype: DType, args: &[Value]) -> String {
        let mut terms = self.operands(&args[1..]);
        terms.extend(
            (access.offset != 0).then(|| (access.offset / dtype.size() as i32).to_string()),
        );
        format!("{}[{}]", self.operand(args[0]), terms.join(" + "))
    }

    fn operation(&mut self, value: Value) {
        let ((op, values), dtype) = (self.function.operation(value), self.dtype(value));
        let (args, from) = (self.operands(values), self.dtype(values[0]));
        let args = Vec::from_iter(args.iter().map(String::as_str));
        let text = match op {
            Op::Prim(Prim::Add) if let Some(ty) = self.pointers.get(&values[0]).cloned() => {
                let name = self.name(value);
                self.line(format_args!(
                    "{ty} {name} = ({ty})((GLOBAL u8*){} + {});",
                    args[0], args[1]
                ));
                self.pointers.insert(value, ty);
                return;
            }
            Op::Prim(prim) => self.helpers.primitive(prim, from, &args),
            Op::Cast => self.helpers.cast(from, dtype, args[0]),
            Op::MulAdd => self.helpers.mul_add(dtype, [args[0], args[1], args[2]]),
            Op::Select => format!("{} ? {} : {}", args[0], args[1], args[2]),
            Op::Advance => self.helpers.primitive(Prim::Add, dtype, &args),
            Op::ShiftDown => format!("(u64){} >> {}", args[0], args[1]),
            Op::LowestBit => format!("LOWEST_BIT({})", args[0]),
            Op::Load(access, _) => {
                let element = self.element(access, dtype, values);
                self.helpers.loaded(dtype, &element)
            }
            _ => unreachable!("a grid has no vectors and no chunks"),
        };
        self.declare(value, Some(&text));
    }

    /// Prints a block one level deeper, and assigns its results.
    fn inner(&mut self, block: &Block, receivers: &[Value]) {
        self.depth += 1;
        self.block(block);
        let mut assignments = Vec::new();
        for (&receiver, &result) in
            receivers.iter().zip(&block.results).filter(|pair| pair.0 != pair.1)
        {
            let (name, mut value) = (self.operand(receiver), self.operand(result));
            // It may have been assigned by then.
            if receivers.contains(&result) {
                let ty = self.helpers.held(self.dtype(result));
                self.line(format_args!("{ty} next_{name} = {value};"));
                value = format!("next_{name}");
            }
            assignments.push(format!("{name} = {value};"));
        }
        assignments.into_iter().for_each(|assignment| self.line(assignment));
        self.depth -= 1;
    }

    fn step(&mut self, step: &Step) {
        let Step { kind, blocks, results, .. } = step;
        let args = self.operands(&step.args);
        let carried = step.carried().map_or(&[][..], |carried| carried.1);
        for ((&param, &result), first) in
            carried.iter().zip(results).zip(&args[args.len() - carried.len()..])
        {
            self.declare(param, Some(first));
            self.names[result] = self.names[param];
        }
        match kind {
            Kind::Store(access, _) => {
                let dtype = self.dtype(step.args[0]);
                let (element, value) = (
                    self.element(*access, dtype, &step.args[1..]),
                    self.helpers.element(dtype, &args[0]),
                );
                self.line(format_args!("{element} = {value};"));
            }
            Kind::Check(fault, place) => self.fail_if(&args[0], fault.clone(), &args[1..], place),
            Kind::Poll(place) => {
                let stop = format!("((volatile GLOBAL u64*)status)[{}]", status::STOP);
                self.fail_if(
                    &format!("polls++ % {POLLS_PER_LOOK} == 0 && {stop}"),
                    Fault::Interrupted,
                    &[],
                    place,
                );
            }
            Kind::Native(native, place) => {
                let (prim, dtype) =
                    (native.prim.expect("other operators stay on the host"), native.result);
                if !native.total {
                    self.fail_if(
                        &format!("{} < 0", args[1]),
                        Fault::NegativePower(dtype),
                        &args[1..],
                        place,
                    );
                }
                let value = self.helpers.primitive(prim, dtype, &[&args[0], &args[1]]);
                self.declare(results[0], Some(&value));
            }
            Kind::Barrier => self.line("BARRIER();"),
            Kind::Nest(_) => {
                self.block(&blocks[0]);
                for (&result, value) in results.iter().zip(self.operands(&blocks[0].results)) {
                    self.declare(result, Some(&value));
                }
            }
            Kind::If(_) => {
                results.iter().for_each(|&result| self.declare(result, None));
                self.line(format_args!("if ({}) {{", args[0]));
                self.inner(&blocks[0], results);
                if !blocks[1].insts.is_empty() || !results.is_empty() {
                    self.line("} else {");
                    self.inner(&blocks[1], results);
                }
                self.line("}");
            }
            Kind::While(tests) => {
                let test = |test: &Test| match *test {
                    Test::Below(a, b) => format!("{} < {}", self.operand(a), self.operand(b)),
                    Test::Holds(flag) => self.operand(flag),
                };
                let tests = Vec::from_iter(tests.iter().map(test)).join(" && ");
                self.line(format_args!(
                    "while ({}) {{",
                    if tests.is_empty() { "true" } else { &tests }
                ));
                self.inner(&blocks[0], carried);
                self.line("}");
            }
            Kind::For(_) => {
                let counter = self.name(blocks[0].params[0]);
                self.line(format_args!(
                    "for (i64 {counter} = {}; {counter} < {}; {counter}++) {{",
                    args[0], args[1]
                ));
                self.inner(&blocks[0], carried);
                self.line("}");
            }
            _ => unreachable!("a grid has no vectors, and calls nothing"),
        }
    }

    fn fail_if(&mut self, test: &str, fault: Fault, values: &[String], place: &Place) {
        use status::{FAILED, PIECE_BITS, PIECES, REPORT, WORDS};
        assert!(self.launch.group.is_none(), "an item that fails would miss a barrier");
        self.helpers.define("fail", |helpers| {
            format!(
                "{}\nFUNCTION void fail(GLOBAL u64* status, u64 turn, u64 item, u64 site, u64 a, u64 b, u64 c, u64 d) {{\n  \
                 u64 report[] = {{ site, a, b, c, d }};\n  \
                 LOWER(status + {FAILED} + !turn, (u64)0);\n  \
                 for (int at = 0; at < {}; at++)\n    \
                 LOWER(status + {REPORT} + at, item << {PIECE_BITS} | (u16)(report[at / {PIECES}] >> at % {PIECES} * {PIECE_BITS}));\n}}",
                helpers.dialect.atomics(),
                WORDS - REPORT
            )
        });
        let values = (0..FAULT_VALUES).map(|at| values.get(at).map_or("0", String::as_str));
        let site = self.sites.len() - self.launch.first_site;
        self.line(format_args!(
            "if ({test}) {{ fail(status, turn, (z * extent_y + y) * extent_x + x, site + {site}, {}); return; }}",
            list(values)
        ));
        self.launch.has_checks |= !matches!(fault, Fault::Interrupted);
        self.sites.push(Site { fault: Some(fault), note: None, place: place.clone() });
    }
}
