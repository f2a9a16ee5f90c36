//! Code runs only from files that no other user can have written.

use std::fs::Metadata;

/// Why another user could change a file or a folder, if one can.
#[cfg(unix)]
pub(super) fn exposure(facts: &Metadata) -> Option<&'static str> {
    use std::os::unix::fs::MetadataExt;
    if facts.uid() != crate::runtime::effective_user() {
        return Some("another user owns it");
    }
    (facts.mode() & 0o022 != 0).then_some("other users can write to it")
}

#[cfg(not(unix))]
pub(super) fn exposure(_: &Metadata) -> Option<&'static str> {
    None
}
