//! Tells profilers and, with the feature, `tracing` what the cache does.

use std::fs::File;
use std::io::Write;

use crate::error::{Result, error};
use crate::runtime::Executable;

/// Enters a span about a kernel, until the end of the block.
macro_rules! span {
    ($name:literal, $label:expr $(, $field:ident = $value:expr)*) => {
        #[cfg(feature = "tracing")]
        let _span = tracing::debug_span!(target: "redpoll", $name, kernel = %$label $(, $field = %$value)*).entered();
    };
}
pub(super) use span;

/// What a profiler calls a kernel: the start of its label, on one line.
pub(super) fn symbol(label: &str) -> String {
    let words =
        label.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let text = words.flat_map(|word| [" ", word]).flat_map(str::chars);
    "redpoll:".chars().chain(text.take(101)).collect()
}

/// The file in which `perf` looks for the names of generated code.
pub(crate) struct PerfMap(File);

impl PerfMap {
    pub fn open() -> Result<PerfMap> {
        let path = format!("/tmp/perf-{}.map", std::process::id());
        File::options()
            .create(true)
            .append(true)
            .open(&path)
            .map(PerfMap)
            .map_err(|cause| error!(Io, "{path}: {cause}"))
    }

    pub(super) fn add(&self, executable: &Executable, symbol: &str) {
        let code = executable.addresses();
        // One write keeps the lines of several threads apart. A profile can do without a name.
        let _ =
            (&self.0).write_all(format!("{:x} {:x} {symbol}\n", code.start, code.len()).as_bytes());
    }
}
