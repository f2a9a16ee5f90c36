//! Stores a `SmallVec` as a list. Its own feature for that would make Cranelift's build wait for `serde`'s.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(super) fn serialize<S: Serializer>(list: &[impl Serialize], to: S) -> Result<S::Ok, S::Error> {
    list.serialize(to)
}

pub(super) fn deserialize<'a, T: Deserialize<'a>, L: From<Vec<T>>, D: Deserializer<'a>>(
    from: D,
) -> Result<L, D::Error> {
    Vec::deserialize(from).map(L::from)
}
