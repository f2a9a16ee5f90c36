//! Cryptographic digests, for names that nobody can make collide.

use std::fmt::{self, Debug, Write};
use std::hash::{Hash, Hasher};

/// Takes in values by `Hash` or by `Debug`. Only one build of the crate is sure to get the same digest.
#[derive(Clone, Default)]
pub(crate) struct Digest(Vec<u8>);

impl Digest {
    pub fn add(&mut self, value: impl Hash) -> &mut Digest {
        value.hash(self);
        self
    }

    pub fn add_debug(&mut self, value: impl Debug) -> &mut Digest {
        let _ = write!(self, "{value:?}");
        // No text has this byte.
        self.add(0xffu8)
    }

    pub fn end(&self) -> blake3::Hash {
        blake3::hash(&self.0)
    }
}

impl Write for Digest {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.write(text.as_bytes());
        Ok(())
    }
}

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.end().as_bytes()[..8].iter().fold(0, |word, &byte| word << 8 | u64::from(byte))
    }
}
