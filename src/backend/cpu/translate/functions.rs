//! Gives functions and launches their calling conventions.

use std::mem::offset_of;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::{Module, Translator};
use crate::backend::cpu::Units;
use crate::backend::cpu::machine::abi::{Convention, Header, Host, Import, WORD_REGISTERS};
use crate::backend::cpu::machine::{Builder, Function, Motion, Unit, Value};
use crate::error::Result;
use crate::loops::host::{Launch, Sharing};
use crate::loops::{self, Block, Inst, Kind, Role};
use crate::tensor::DType;
use crate::world::Prim;

/// The instructions from which an entry is long.
const LONG_ENTRY: usize = 400;

/// How many of the last functions a new one is compared with. Programs repeat themselves at short
/// range, and a longer search would make compiling quadratic.
const RECENT_FUNCTIONS: usize = 32;

/// Adds a function to the module, after those of its launches.
pub(super) fn translate(source: &loops::Function, module: &mut Module, units: Units) -> Result<()> {
    let b = match source.role {
        Role::Formula => Builder::new(units.scalar, Convention::FORMULA),
        Role::Entry => Builder::new(entry_unit(source, units), Convention::ORDINARY),
        Role::Routine(_) => Builder::new(units.vector, Convention::ORDINARY),
    };
    let values = &mut SecondaryMap::with_capacity(source.values.len());
    let mut translator =
        Translator { source, module, units, b, values, captured: FxHashMap::default() };
    let result = translator.body()?;
    let function = translator.finish(result);
    if let Role::Routine(number) = source.role {
        module.routines.resize(module.routines.len().max(number + 1), None);
        module.routines[number] = Some(module.functions.len());
    }
    module.functions.push((source.name.clone(), function));
    Ok(())
}

/// The scalar unit gives the leanest call. The other is several times as fast to compile, which
/// tells as soon as an entry does more than launch one nest.
fn entry_unit(source: &loops::Function, units: Units) -> Unit {
    let (mut pending, mut weight) = (vec![&source.body], 0);
    while let Some(block) = pending.pop() {
        for inst in &block.insts {
            weight += match inst {
                Inst::Let(value) if source.ty(*value).is_vector() => LONG_ENTRY,
                Inst::Let(_) => 1,
                Inst::Step(step) => match step.kind {
                    Kind::Launch(_) => LONG_ENTRY / 2,
                    Kind::Poll(_) | Kind::Return(_) | Kind::EachLane(_) => LONG_ENTRY,
                    _ => {
                        pending.extend(&step.blocks);
                        1
                    }
                },
            };
        }
    }
    if weight < LONG_ENTRY { units.scalar } else { units.vector }
}

impl Translator<'_> {
    /// Returns a formula's result.
    fn body(&mut self) -> Result<Option<Value>> {
        let (body, first) = (&self.source.body, self.b.function.params[1]);
        let dtypes = self.dtypes(&body.params);
        let params: Vec<_> = match self.source.role {
            Role::Entry => self.b.function.params[1..].into(),
            Role::Formula => {
                (0..dtypes.len()).flat_map(|at| self.formula_argument(at, &dtypes)).collect()
            }
            Role::Routine(_) => self.read_words(first, 0, &dtypes),
        };
        self.block(body, &params)?;
        let results = self.words(&body.results);
        if self.source.role == Role::Formula {
            return Ok(Some(self.formula_result(&results)));
        }
        for (at, result) in (dtypes.iter().map(|dtype| dtype.words()).sum::<usize>()..).zip(results)
        {
            self.b.store_at(result, first, 8 * at);
        }
        Ok(None)
    }

    fn finish(self, result: Option<Value>) -> Function {
        self.module.instructions += self.b.function.values.len();
        self.b.finish(result)
    }

    fn formula_argument(&mut self, position: usize, dtypes: &[DType]) -> Vec<Value> {
        let (dtype, words) = (dtypes[position], self.b.function.params[1]);
        if dtype.words() > 1 {
            return [position, dtypes.len() + position]
                .map(|at| self.read_words(words, at, &[dtype.real()])[0])
                .into();
        }
        if position >= WORD_REGISTERS {
            return self.read_words(words, position, &[dtype]);
        }
        let register = self.b.function.params[2 + position];
        if dtype.real().size() == 8 {
            return vec![self.b.bitcast(register, dtype)];
        }
        let word = self.b.bitcast(register, DType::U64);
        let part = |shift: u32| {
            let word = self.b.shift(Prim::Shr, word, shift);
            let bits = self.b.convert(word, DType::U32);
            match dtype.real() {
                half if half.is_half() => self.half_from_bits(bits, half),
                whole if whole.size() == 4 => self.b.bitcast(bits, whole),
                narrow => self.cast(bits, DType::U32, narrow),
            }
        };
        (0..dtype.bits()).step_by(32).map(part).collect()
    }

    fn formula_result(&mut self, words: &[Value]) -> Value {
        let (mut value, dtype) = (words[0], self.b.ty(words[0]).dtype);
        if let Some(&second) = words.get(1) {
            self.b.store_at(second, self.context(), offset_of!(Header, fault));
        }
        if dtype.size() < 8 {
            let bits = if dtype.size() == 4 {
                self.b.bitcast(value, DType::U32)
            } else {
                self.cast(value, dtype, DType::U32)
            };
            value = self.b.convert(bits, DType::U64);
        }
        self.b.bitcast(value, DType::F64)
    }

    /// Makes a function of a launch's block. Returns its number, and the words of its environment.
    fn outline(&mut self, name: &str, block: &Block) -> Result<(usize, Vec<Value>)> {
        let mut b = Builder::new(self.units.vector, Convention::ORDINARY);
        let ([environment, start, end], mut words) =
            ([1, 2, 3].map(|at| b.function.params[at]), Vec::new());
        let mut captured = FxHashMap::default();
        for free in self.source.free_values(block) {
            let parts = self.parts(free);
            let mut capture = |value: Value| {
                let inner = self.b.function.constant(value).map(|constant| b.constant(constant));
                inner.unwrap_or_else(|| {
                    let address = b.at(environment, 8 * words.len());
                    words.push(value);
                    b.load(self.b.ty(value), address, None, Motion::Free)
                })
            };
            let first = capture(parts[0]);
            captured.insert(
                free,
                [first, if parts[1] == parts[0] { first } else { capture(parts[1]) }],
            );
        }
        let mut child = Translator {
            source: self.source,
            module: self.module,
            units: self.units,
            b,
            values: self.values,
            captured,
        };
        child.block(block, &[start, end])?;
        let (function, functions) = (child.finish(None), &mut self.module.functions);
        let mut recent = functions.len().saturating_sub(RECENT_FUNCTIONS)..functions.len();
        let number = recent.rfind(|&at| functions[at].1 == function).unwrap_or_else(|| {
            functions.push((name.into(), function));
            functions.len() - 1
        });
        Ok((number, words))
    }

    /// Returns the number of chunks.
    pub(super) fn launch(
        &mut self,
        launch: &Launch,
        block: &Block,
        args: &[Value],
    ) -> Result<Vec<Value>> {
        let (number, words) = self.outline(&launch.name, block)?;
        Ok(self.with_words(&words, 0, |this, environment| {
            let function = this.import(Import::Function(number));
            let call = |this: &mut Self| {
                vec![this.b.call(function, &[environment, args[0], args[1]]), this.b.word(1)]
            };
            let mut results = match *args {
                [start, end, is_shared, grain, lead] => {
                    this.rarely(is_shared, |this, is_shared| {
                        if !is_shared {
                            return call(this);
                        }
                        let [apart, shares_fibres] =
                            [launch.sharing == Sharing::Apart, launch.shares_fibres]
                                .map(|flag| this.b.word(flag.into()));
                        let words = [
                            function,
                            environment,
                            start,
                            end,
                            grain,
                            apart,
                            lead,
                            shares_fibres,
                            this.import(Import::FrameBytes),
                        ];
                        this.call_host(Host::Parallel, &words, DType::I64)
                    })
                }
                _ => call(this),
            };
            this.propagate(results.remove(0));
            results
        }))
    }
}
