//! The build script. It names this build, so that no other runs the code that this one has stored:
//! generated code depends on the crate's source and on how the compiler lays out its types, and two
//! commits can have one version number. It also prepares the [manual].

mod manual;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

fn hash_files(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        // Editors leave backups, and locks that are links to nothing.
        if path.is_file() && path.extension().is_some_and(|kind| kind == "rs" || kind == "rpl") {
            (path, fs::read(path)?).hash(hasher);
        }
        return Ok(());
    }
    let mut paths =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| hash_files(path, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    hash_files(Path::new("src"), &mut hasher)?;
    Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .arg("-vV")
        .output()?
        .stdout
        .hash(&mut hasher);
    ["TARGET", "CARGO_ENCODED_RUSTFLAGS", "CARGO_CFG_FEATURE"].map(env::var_os).hash(&mut hasher);
    println!("cargo::rustc-env=REDPOLL_BUILD={:016x}", hasher.finish());
    for path in ["src", "docs", "README.md", "CHANGELOG.md"] {
        println!("cargo::rerun-if-changed={path}");
    }
    manual::copy(Path::new(&env::var_os("OUT_DIR").expect("Cargo sets it")))
}
