//! Places as a file holds them: each text once, however many places lie in it.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::error::Place;

#[derive(Serialize, Deserialize)]
enum Stored {
    Unknown,
    Text(usize, Range<usize>),
    Line(usize),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Places {
    texts: Vec<Arc<str>>,
    places: Vec<Stored>,
}

impl Places {
    pub fn new<'a>(all: impl Iterator<Item = &'a Place>) -> Places {
        let (mut texts, mut numbers) = (Vec::new(), FxHashMap::<*const (), usize>::default());
        let mut number = |address, text: &dyn Fn() -> Arc<str>| {
            *numbers.entry(address).or_insert_with(|| {
                texts.push(text());
                texts.len() - 1
            })
        };
        let stored = |place: &Place| match place {
            Place::Unknown => Stored::Unknown,
            Place::Text(text, span) => {
                Stored::Text(number(Arc::as_ptr(text).cast(), &|| text.clone()), span.clone())
            }
            Place::Rust(line) => {
                Stored::Line(number(std::ptr::from_ref(*line).cast(), &|| line.to_string().into()))
            }
            Place::Stored(line) => Stored::Line(number(Arc::as_ptr(line).cast(), &|| line.clone())),
        };
        let places = all.map(stored).collect();
        Places { texts, places }
    }

    /// Puts them back, in the order in which they were taken.
    pub fn restore<'a>(self, all: impl Iterator<Item = &'a mut Place>) -> Option<()> {
        for (place, stored) in all.zip(self.places) {
            *place = match stored {
                Stored::Unknown => Place::Unknown,
                Stored::Text(number, span) => Place::Text(self.texts.get(number)?.clone(), span),
                Stored::Line(number) => Place::Stored(self.texts.get(number)?.clone()),
            };
        }
        Some(())
    }
}
