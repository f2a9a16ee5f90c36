//! An [`Object`] with no reference into its process, and what it asked of its world.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::places::Places;
use crate::backend::cpu::Object;
use crate::backend::cpu::machine::abi::{Import, Site};
use crate::backend::gpu::Image;
use crate::task_frame::Layout;
use crate::tensor::DType;
use crate::world::{Answers, Foreign, Log, Native, Prim, Question, World};

/// Says where a Rust function is found again.
#[derive(Clone, Serialize, Deserialize)]
enum Callee {
    Prim(Prim, #[serde(with = "crate::tensor::stored")] DType),
    /// By its position among the answers.
    Found(usize),
    /// One that the built-in operators call, by its name and its position among the overloads of that.
    Builtin(String, usize),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record<'a> {
    questions: Vec<Question>,
    answers: [u8; 32],
    #[serde(borrow)]
    code: Cow<'a, [u8]>,
    functions: Cow<'a, [Range<usize>]>,
    routines: Cow<'a, [Option<usize>]>,
    frame_bytes: usize,
    imports: Vec<Import<Callee>>,
    sites: Cow<'a, [Site]>,
    frame: Option<Arc<Layout>>,
    image: Option<Cow<'a, Image>>,
    manifest: Option<Arc<crate::exchange::Manifest>>,
    /// Those of the sites, and then those of the frame's yields.
    places: Places,
}

impl<'a> Record<'a> {
    /// `None` if the code depends on a Rust closure that has no version.
    pub fn new(object: &'a Object, log: &Log, world: &World) -> Option<Record<'a>> {
        let questions = log.questions();
        let Answers { digest, natives, .. } = Answers::new(world, &questions)?;
        let callee = |foreign: Foreign| {
            if let Foreign::Scalars(native) = &foreign
                && let Some(prim) = native.prim
            {
                return Some(Callee::Prim(prim, native.params[0]));
            }
            let is_it = |other: &Foreign| other.address() == foreign.address();
            let builtin = || {
                let position = World::builtin()
                    .get(foreign.name())?
                    .iter()
                    .position(|overload| overload.foreign().as_ref().is_some_and(is_it))?;
                Some(Callee::Builtin(foreign.name().to_string(), position))
            };
            natives.iter().position(is_it).map(Callee::Found).or_else(builtin)
        };
        let yields =
            object.frame.iter().flat_map(|frame| &frame.expected).map(|yielded| &yielded.place);
        Some(Record {
            questions,
            answers: digest,
            code: Cow::Borrowed(&object.bytes),
            functions: Cow::Borrowed(&object.functions),
            routines: Cow::Borrowed(&object.routines),
            frame_bytes: object.frame_bytes,
            imports: object
                .imports
                .iter()
                .map(|import| import.clone().map_native(callee))
                .collect::<Option<_>>()?,
            sites: Cow::Borrowed(&object.sites),
            frame: object.frame.clone(),
            manifest: object.manifest.clone(),
            image: object.image.as_ref().map(Cow::Borrowed),
            places: Places::new(object.sites.iter().map(|site| &site.place).chain(yields)),
        })
    }

    /// `None` if `world` answers otherwise.
    pub fn restore(mut self, world: &World) -> Option<(Object, Log)> {
        let Answers { log, natives, .. } = Answers::new(world, &self.questions)
            .filter(|present| present.digest == self.answers)?;
        let native = |callee| match callee {
            Callee::Prim(prim, dtype) => Some(Foreign::Scalars(Native::from_prim(prim, dtype))),
            Callee::Builtin(name, position) => {
                World::builtin().get(&name)?.get(position)?.foreign()
            }
            Callee::Found(position) => natives.get(position).cloned(),
        };
        let yields =
            self.frame.iter_mut().flat_map(Arc::get_mut).flat_map(|frame| &mut frame.expected);
        let sites = self.sites.to_mut().iter_mut().map(|site| &mut site.place);
        self.places.restore(sites.chain(yields.map(|yielded| &mut yielded.place)))?;
        let object = Object {
            bytes: self.code.into_owned(),
            functions: self.functions.into_owned(),
            routines: self.routines.into_owned(),
            frame_bytes: self.frame_bytes,
            imports: self
                .imports
                .into_iter()
                .map(|import| import.map_native(native))
                .collect::<Option<_>>()?,
            sites: self.sites.into_owned(),
            frame: self.frame,
            manifest: self.manifest,
            image: self.image.map(Cow::into_owned),
        };
        Some((object, log))
    }
}
