//! Keeps compiled code in a folder, for later processes.
//!
//! A file is named after a digest of the build, the CPU, the program and the signature. It holds a
//! checksum that is keyed by that name, and then a [`Record`]. Whatever fails on the way to using one
//! is a miss, and the file is written again after compiling.

mod places;
mod prune;
mod record;
mod trust;

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use self::prune::Pruner;
use self::record::Record;
use super::Program;
use crate::backend::cpu::{Isa, Object};
use crate::digest::Digest;
use crate::error::{Result, error};
use crate::front::stage::Signature;
use crate::world::{Log, World};

const SUFFIX: &str = ".code";

pub(crate) struct Folder {
    path: PathBuf,
    pruner: Pruner,
}

/// The file for one program and signature, which need not exist.
pub(super) struct File<'a> {
    folder: &'a Folder,
    name: blake3::Hash,
}

impl Folder {
    /// Makes the folder if need be, for its owner alone. One that others could put code in is refused.
    pub fn open(path: &Path, budget: u64) -> Result<Folder> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let made = builder.recursive(true).create(path);
        let (path, facts) =
            made.and_then(|()| Ok((std::path::absolute(path)?, fs::metadata(path)?))).map_err(
                |cause| error!(Io, "cannot make the cache's folder {}: {cause}", path.display()),
            )?;
        if let Some(reason) = trust::exposure(&facts) {
            let error =
                error!(Io, "cannot run code from the folder {}, because {reason}", path.display());
            return Err(error.with_help("name a folder of your own, and `chmod go-w` it; or name a new one, which is made private"));
        }
        Ok(Folder { path, pruner: Pruner::new(budget) })
    }

    pub(super) fn file(
        &self,
        program: &Program,
        signature: &Signature,
        world: &World,
        isa: &Isa,
    ) -> File<'_> {
        let mut digest = Digest::default();
        digest.add((
            env!("CARGO_PKG_VERSION"),
            env!("REDPOLL_BUILD"),
            // Cargo tells builds of a crate apart by the versions and features of all that it depends on,
            // and the identities of its types differ with that.
            std::any::TypeId::of::<Folder>(),
            cfg!(debug_assertions),
            &isa.description,
        ));
        digest.add((&program.identity, signature, world.caps));
        File { folder: self, name: digest.end() }
    }
}

impl File<'_> {
    fn path(&self) -> PathBuf {
        self.folder.path.join(format!("{}{SUFFIX}", self.name))
    }

    /// The code, if it is whole and `world` defines what it used in the same way.
    pub fn load(&self, world: &World) -> Option<(Object, Log)> {
        let (mut file, mut bytes) = (fs::File::open(self.path()).ok()?, Vec::new());
        // The folder may have been swapped since it was checked.
        trust::exposure(&file.metadata().ok()?).is_none().then_some(())?;
        file.read_to_end(&mut bytes).ok()?;
        // Pruning goes by this time. Windows sets it only in a file that is open for writing.
        let _ = fs::File::options()
            .write(true)
            .open(self.path())
            .and_then(|file| file.set_modified(SystemTime::now()));
        let (checksum, body) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        (blake3::keyed_hash(self.name.as_bytes(), body) == *checksum).then_some(())?;
        postcard::from_bytes::<Record<'_>>(body).ok()?.restore(world)
    }

    /// `None` if it is not stored. A reader sees the old file or the new one, and after a crash the
    /// checksum tells a torn one, so nothing waits for the disk.
    pub fn store(&self, object: &Object, log: &Log, world: &World) -> Option<()> {
        let body = postcard::to_allocvec(&Record::new(object, log, world)?).ok()?;
        let checksum = blake3::keyed_hash(self.name.as_bytes(), &body);
        // A draft that a crash leaves behind has a name that pruning knows.
        let mut draft = tempfile::Builder::new()
            .prefix(&*self.name.to_hex())
            .suffix(SUFFIX)
            .tempfile_in(&self.folder.path)
            .ok()?;
        draft.write_all(&[checksum.as_bytes(), &body[..]].concat()).ok()?;
        draft.persist(self.path()).ok()?;
        self.folder.pruner.count((blake3::OUT_LEN + body.len()) as u64, &self.folder.path);
        Some(())
    }
}
