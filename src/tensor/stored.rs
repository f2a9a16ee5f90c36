//! The forms in which the cache on disk holds types that must not implement `serde`'s traits.
//!
//! On a public type, those would promise a format. `SmallVec`'s own would make Cranelift's build wait for `serde`'s.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::{Array, SmallVec};

use super::{DType, IndexWidth, Level};

pub(crate) trait Stored: Sized {
    type Form: Serialize + DeserializeOwned;
    fn form(&self) -> Self::Form;
    fn from_form(form: Self::Form) -> Option<Self>;
}

pub(crate) fn serialize<S: Serializer>(value: &impl Stored, to: S) -> Result<S::Ok, S::Error> {
    value.form().serialize(to)
}

pub(crate) fn deserialize<'a, T: Stored, D: Deserializer<'a>>(from: D) -> Result<T, D::Error> {
    T::from_form(T::Form::deserialize(from)?).ok_or_else(|| Error::custom("an unknown value"))
}

macro_rules! forms {
    ($([$($generics:tt)*] $type:ty as $form:ty: $to:expr, $from:expr;)*) => {$(
        impl<$($generics)*> Stored for $type {
            type Form = $form;

            fn form(&self) -> $form {
                $to(self)
            }

            fn from_form(form: $form) -> Option<Self> {
                $from(form)
            }
        }
    )*};
}

forms! {
    [] crate::ErrorKind as usize: |&kind| kind as usize, |at| crate::ErrorKind::ALL.get(at).copied();
    [] DType as usize: |&dtype| dtype as usize, |at| DType::ALL.get(at).copied();
    [] Level as String: Level::to_string, |name: String| name.parse().ok();
    [] IndexWidth as usize: |&width| width as usize, |at| [Self::Bits32, Self::Bits64].get(at).copied();
    [A: Array<Item: Clone + Serialize + DeserializeOwned>] SmallVec<A> as Vec<A::Item>: <[_]>::to_vec, |list: Vec<_>| Some(list.into());
}
