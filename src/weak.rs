//! Lists of weak references that do not fill up with dead ones.

use std::sync::{Arc, Weak};

/// Adds to a list. The dead references go whenever it would have to grow.
pub(crate) fn enlist<T>(list: &mut Vec<Weak<T>>, item: &Arc<T>) {
    if list.len() == list.capacity() {
        list.retain(|other| other.strong_count() > 0);
        list.reserve(list.len());
    }
    list.push(Arc::downgrade(item));
}
