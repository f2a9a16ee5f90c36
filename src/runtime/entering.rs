//! Gives generated code and the compiler what they assume of a thread: IEEE arithmetic that rounds
//! to nearest, and enough stack. The thread gets its own mode back afterwards.

/// Any thread is taken to have this much stack to spare.
const SMALL_FRAMES: usize = 8 << 10;

/// The stack that host functions and operators written in Rust get beyond the frames of generated code.
pub(super) const HOST_STACK: usize = 256 << 10;

/// Runs `body` in the standard floating-point mode, with room for `frame_bytes` on the stack.
#[inline(always)]
pub(crate) fn enter<T>(frame_bytes: usize, body: impl FnOnce() -> T) -> T {
    if (frame_bytes <= SMALL_FRAMES) & is_standard() { body() } else { adapt(frame_bytes, body) }
}

#[cold]
#[inline(never)]
fn adapt<T>(frame_bytes: usize, body: impl FnOnce() -> T) -> T {
    let _mode = (!is_standard()).then(StandardMode::set);
    let needed = frame_bytes + HOST_STACK;
    stacker::maybe_grow(needed, needed + HOST_STACK, body)
}

/// One vector addition shows any other mode, in a fraction of the time that reading the mode takes.
/// The first sum is subnormal, and each other way of rounding changes one of the next two.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn is_standard() -> bool {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    // SAFETY: the array is as large as a vector.
    static LEFT: __m128 = unsafe { transmute([f32::MIN_POSITIVE, 1.0, 1.0, 0.0]) };
    const RIGHT: [f32; 4] =
        [-f32::MIN_POSITIVE / 2.0, f32::EPSILON / 4.0, f32::EPSILON * 0.75, 0.0];
    const SUMS: [f32; 4] = [f32::MIN_POSITIVE / 2.0, 1.0, 1.0 + f32::EPSILON, 0.0];
    // SAFETY: each array is as large as a vector, and every x86-64 has SSE2. The read is volatile
    // so that the sum is taken now.
    unsafe {
        let vector = transmute::<[f32; 4], __m128>;
        let sums = _mm_add_ps((&raw const LEFT).read_volatile(), vector(RIGHT));
        let equal = _mm_cmpeq_epi32(_mm_castps_si128(sums), _mm_castps_si128(vector(SUMS)));
        _mm_movemask_epi8(equal) == 0xffff
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn is_standard() -> bool {
    register::read() == register::STANDARD
}

/// Holds the mode that it replaced.
struct StandardMode(register::Mode);

impl StandardMode {
    fn set() -> StandardMode {
        let old = StandardMode(register::read());
        register::write(register::STANDARD);
        old
    }
}

impl Drop for StandardMode {
    fn drop(&mut self) {
        register::write(self.0);
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Mode = u32;
    pub const STANDARD: Mode = 0x1f80;

    pub fn read() -> Mode {
        let mut mode = 0;
        // SAFETY: it writes four bytes, to `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
        mode
    }

    pub fn write(mode: Mode) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the thread came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Mode = u64;
    pub const STANDARD: Mode = 0;

    #[inline(always)]
    pub fn read() -> Mode {
        let mode;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nomem, nostack, preserves_flags)) };
        mode
    }

    pub fn write(mode: Mode) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the thread came with.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// Cranelift's other targets cannot flush to zero.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Mode = u8;
    pub const STANDARD: Mode = 0;

    pub fn read() -> Mode {
        STANDARD
    }

    pub fn write(_: Mode) {}
}
