//! The calling convention between generated code and the host.
//!
//! On x86-64 it is System V on every operating system, so that one emitter of 256-bit loops serves Windows too.
//! Elsewhere it is that of C.

/// Declares an unsafe function, or a type of them, in that convention. What comes before `fn` goes in brackets.
macro_rules! in_convention {
    ([$($before:tt)*] fn $($rest:tt)*) => {
        #[cfg(target_arch = "x86_64")]
        $($before)* unsafe extern "sysv64" fn $($rest)*
        #[cfg(not(target_arch = "x86_64"))]
        $($before)* unsafe extern "C" fn $($rest)*
    };
}

pub(super) use in_convention;
