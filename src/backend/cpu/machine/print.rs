//! Prints machine IR.

use std::fmt::{self, Display, Formatter};

use super::{Access, Block, Function, Inst, Join, Op, Value};
use crate::error::list;

impl Function {
    fn operands(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| {
            self.constant(value).map_or(value.to_string(), |constant| constant.to_string())
        }))
    }

    fn joins(&self, joins: &[Join]) -> String {
        let join = |join: &Join| {
            format!(" {}: {} = ({})", join.value, self.ty(join.value), self.operands(&join.from))
        };
        joins.iter().map(join).collect()
    }

    fn print_block(&self, f: &mut Formatter<'_>, block: &Block, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        let memory = |access: &Access| {
            let kind = if let Some(narrow) = access.narrow {
                &format!(".{narrow}")
            } else if access.streams {
                ".streams"
            } else {
                ""
            };
            format!("{kind}{:+}", access.offset)
        };
        for inst in block {
            match inst {
                Inst::Let { value, op, args } => {
                    let name = match op {
                        Op::Prim(prim) => prim.to_string(),
                        Op::Load(access) => format!("load{}", memory(access)),
                        _ => format!("{op:?}").to_lowercase(),
                    };
                    writeln!(
                        f,
                        "{indent}{value}: {} = {name} {}",
                        self.ty(*value),
                        self.operands(args)
                    )?;
                }
                Inst::Store { access, args } => {
                    writeln!(f, "{indent}store{} {}", memory(access), self.operands(args))?
                }
                Inst::Return(status) => {
                    writeln!(f, "{indent}return {}", self.operands(&[*status]))?
                }
                Inst::Loop { joins, tests, body } => {
                    let tests = tests
                        .iter()
                        .map(|test| test.map(|value| self.operands(&[value])).join(" < "));
                    writeln!(f, "{indent}while {}{}", list(tests), self.joins(joins))?;
                    self.print_block(f, body, depth + 1)?;
                }
                Inst::If { test, rare, arms: [then, otherwise], joins } => {
                    let rarely = if *rare { " rarely" } else { "" };
                    writeln!(
                        f,
                        "{indent}if{rarely} {}{}",
                        self.operands(&[*test]),
                        self.joins(joins)
                    )?;
                    self.print_block(f, then, depth + 1)?;
                    if !otherwise.is_empty() {
                        writeln!(f, "{indent}else")?;
                        self.print_block(f, otherwise, depth + 1)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "({}) for {:?}", list(&self.params), self.unit.emitter)?;
        self.print_block(f, &self.body, 1)
    }
}
