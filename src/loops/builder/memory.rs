//! Addresses, loads and stores.

use super::Builder;
use crate::loops::{Access, Caching, Inst, Kind, Op, Stability, Type, Value, Values};
use crate::tensor::DType;

/// A sum of words and a constant. It is kept apart until it becomes an address, so that each
/// term is added in the outermost loop that can, and the constant costs nothing.
#[derive(Clone, Default)]
pub(crate) struct Sum {
    pub terms: Values,
    pub constant: i64,
}

impl From<Value> for Sum {
    fn from(value: Value) -> Sum {
        Sum { terms: [value][..].into(), constant: 0 }
    }
}

impl Sum {
    pub fn shifted(&self, by: i64) -> Sum {
        Sum { terms: self.terms.clone(), constant: self.constant.wrapping_add(by) }
    }
}

/// An element of an array, and a number of bytes after it.
#[derive(Clone)]
pub(crate) struct Address {
    pub array: Value,
    pub element: Sum,
    pub bytes: i32,
}

impl Address {
    pub fn of(array: Value, element: impl Into<Sum>) -> Address {
        Address { array, element: element.into(), bytes: 0 }
    }

    pub fn field(record: Value, offset: usize) -> Address {
        Address { array: record, element: Sum::default(), bytes: offset as i32 }
    }
}

/// A constant of this many elements is a term, so that no offset overflows.
const FAR_ELEMENTS: u64 = 1 << 24;

impl Builder {
    pub fn total(&mut self, mut sum: Sum) -> Value {
        sum.terms.sort_by_key(|&term| self.depth(term));
        let constant = self.word(sum.constant);
        sum.terms.iter().fold(constant, |total, &term| self.add(term, total))
    }

    /// The same address, with its constants among its bytes.
    fn without_constants(&mut self, mut address: Address, size: usize) -> Address {
        let Sum { terms, constant } = &mut address.element;
        terms.retain(|term| {
            let known = self.function.integer(*term);
            *constant = constant.wrapping_add(known.unwrap_or(0));
            known.is_none()
        });
        let constant = std::mem::take(constant);
        if constant.unsigned_abs() < FAR_ELEMENTS {
            address.bytes += constant as i32 * size as i32;
        } else {
            // It would be taken for a constant again as a term.
            address.array = self.offset(address.array, constant.wrapping_mul(size as i64));
        }
        address
    }

    /// The same address with one term: that which changes most often. The others are added to the array.
    pub fn flattened(&mut self, address: Address, size: usize) -> Address {
        let Address { array, element: Sum { mut terms, .. }, bytes } =
            self.without_constants(address, size);
        terms.sort_by_key(|&term| self.depth(term));
        let index = terms.pop().unwrap_or_else(|| self.word(0));
        let array = terms.iter().fold(array, |array, &term| {
            let bytes = self.scale(term, size as i64);
            self.add(array, bytes)
        });
        Address { array, element: index.into(), bytes }
    }

    /// The operands of an access to elements of this size.
    pub fn operands(
        &mut self,
        address: Address,
        size: usize,
        mask: Option<Value>,
    ) -> (Access, Values) {
        let Address { array, element: Sum { mut terms, .. }, bytes } =
            self.without_constants(address, size);
        if terms.is_empty() {
            terms.push(self.word(0));
        }
        terms.insert(0, array);
        terms.extend(mask);
        (Access { offset: bytes, is_masked: mask.is_some() }, terms)
    }

    pub fn load_lanes(
        &mut self,
        ty: Type,
        address: Address,
        mask: Option<Value>,
        stability: Stability,
    ) -> Value {
        let (access, args) = self.operands(address, ty.dtype.size(), mask);
        let stored = self.just_stored(access, &args).filter(|&value| self.ty(value) == ty);
        // A narrow value is cut to size only as it is stored.
        stored
            .filter(|_| !ty.is_vector() && mask.is_none() && ty.dtype.size() >= 4)
            .unwrap_or_else(|| self.emit(Op::Load(access, stability), ty, &args))
    }

    /// What the block's last step has stored, if that was at this address, and only a few operations ago.
    fn just_stored(&self, access: Access, address: &[Value]) -> Option<Value> {
        const OPERATIONS: usize = 16;
        let recent = self.scopes.last()?.block.insts.iter().rev().take(OPERATIONS);
        let step = recent
            .filter_map(|inst| if let Inst::Step(step) = inst { Some(step) } else { None })
            .next()?;
        let is_same = matches!(step.kind, Kind::Store(stored, _) if stored == access)
            && step.args[1..] == *address;
        is_same.then(|| step.args[0])
    }

    pub fn load(&mut self, dtype: DType, address: Address, stability: Stability) -> Value {
        self.load_lanes(Type::scalar(dtype), address, None, stability)
    }

    /// The word at an offset in a record that may change.
    pub fn field(&mut self, record: Value, offset: usize) -> Value {
        self.load(DType::I64, Address::field(record, offset), Stability::Changing)
    }

    pub fn store_lanes(
        &mut self,
        value: Value,
        address: Address,
        mask: Option<Value>,
        caching: Caching,
    ) {
        let (access, mut args) = self.operands(address, self.ty(value).dtype.size(), mask);
        args.insert(0, value);
        self.effect(Kind::Store(access, caching), &args);
    }

    pub fn store(&mut self, value: Value, address: Address) {
        self.store_lanes(value, address, None, Caching::Cached);
    }

    /// Asks for the lines at addresses, which come with the size of their elements. It passes over
    /// those within `line` bytes of an earlier one.
    pub fn prefetch(&mut self, addresses: Vec<(Address, usize)>, line: u32) {
        let operands = |(address, size)| (self.operands(address, size, None), size);
        let mut all: Vec<_> = addresses.into_iter().map(operands).collect();
        all.sort_by_key(|((access, args), _)| (args.clone(), access.offset));
        all.dedup_by(|(later, _), (kept, _)| {
            later.1 == kept.1 && later.0.offset.abs_diff(kept.0.offset) < line
        });
        for ((access, args), size) in all {
            self.effect(Kind::Prefetch(access, size as u8), &args);
        }
    }

    /// The addresses of the vectors that the innermost block has loaded, with the size of their elements.
    pub fn vector_loads(&self) -> Vec<(Address, usize)> {
        let load = |inst: &Inst| {
            let &Inst::Let(value) = inst else { return None };
            let ((Op::Load(access, _), args), ty) =
                (self.function.operation(value), self.ty(value))
            else {
                return None;
            };
            let address = Address { bytes: access.offset, ..Address::of(args[0], args[1]) };
            ty.is_vector().then_some((address, ty.dtype.size()))
        };
        self.scopes[self.scopes.len() - 1].block.insts.iter().filter_map(load).collect()
    }
}
