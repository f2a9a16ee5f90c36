//! The bounds on programs and tensors. Going past one is an error that names it.

/// Brackets, calls, branches and operator bodies open at once. Recursion in the compiler
/// follows this nesting and nothing else, so the bound also bounds its stack.
pub(crate) const MAX_NESTING: usize = 128;

/// Axes of one tensor, and indices of one statement.
pub(crate) const MAX_RANK: usize = 32;

/// Parameters of one operator.
pub(crate) const MAX_PARAMETERS: usize = 64;

/// Elements along one axis, and the magnitude of a range's bound. Together with
/// [`MAX_COEFFICIENT`] it keeps the span of an affine subscript far from overflow.
pub(crate) const MAX_EXTENT: i64 = 1 << 40;

/// The sum of the magnitudes of a subscript's coefficients, above which it is a gather.
pub(crate) const MAX_COEFFICIENT: i64 = 1 << 21;

/// The most that [`Caps::size`] can be, well within the handles of 32 bits.
pub(crate) const MAX_SIZE: usize = 1 << 28;

/// The help that goes with a refusal for size.
pub(crate) const SIZE_HELP: &str = "`Settings::size` raises the limit";

/// Scalars, tensors and functions in one tuple, at all its depths.
pub(crate) const MAX_PARTS: usize = 4096;

/// The blocks of a Jacobian or a Hessian, which has one for each pair of a result and an argument.
pub(crate) const MAX_BLOCKS: usize = 1 << 16;

/// Calls of recursive functions that are running at once, unless a call is given another limit.
pub(crate) const DEFAULT_DEPTH: usize = 10_000;

/// The bounds that a user can set. See [`Settings`](crate::Settings).
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Caps {
    pub source_bytes: usize,
    pub nesting: usize,
    pub rank: usize,
    /// Expressions in a program after inlining.
    pub size: usize,
    /// Those of a kernel's machine code.
    pub instructions: usize,
    /// The ends between which [`Caps::allow_for`] moves `size`.
    pub first_size: usize,
    pub final_size: usize,
    pub variants: usize,
}

impl Default for Caps {
    fn default() -> Caps {
        Caps {
            source_bytes: 16 << 20,
            nesting: MAX_NESTING,
            rank: MAX_RANK,
            size: 1 << 17,
            instructions: 1 << 18,
            first_size: 1 << 17,
            final_size: 1 << 21,
            variants: 1024,
        }
    }
}

/// How long a program is as written, which counts each part once however often it is expanded.
#[derive(Default)]
pub(crate) struct Length {
    pub terms: usize,
    /// The terms that compute something. One that is differentiated counts several times.
    pub operations: usize,
    /// The statements that give a tensor, each of which may become a nest of loops.
    pub nests: usize,
}

impl Caps {
    /// Makes room for a program of this length. So a long one compiles, while one that explodes is refused
    /// early, and padding it with terms that compute nothing does not put that off for long.
    pub fn allow_for(&mut self, Length { terms, operations, nests }: &Length) {
        let for_terms = (256 * terms).min(1 << 17);
        self.size = (self.first_size + for_terms.max(20 * operations)).min(self.final_size);
        self.instructions = (2 * (self.size + for_terms) + 2048 * nests).min(2 * self.final_size);
    }

    /// Terms that staging goes through, in all the calls that it expands.
    pub fn work(self) -> usize {
        2 * self.size
    }
}

/// Runs one level of a recursion whose depth depends on the program, on more stack if need be.
pub(crate) fn with_stack<T>(body: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 4 << 20, body)
}

/// The refusal of a kernel that has outgrown [`Caps::instructions`].
pub(crate) fn too_many_instructions(limit: usize) -> crate::error::Error {
    crate::error::error!(Limit, "the kernel needs more than the limit of {limit} instructions")
        .with_help(SIZE_HELP)
}

/// The most guesses at formats that may fail in one nest of loops and recursions. Each failure plans its loop again.
pub(crate) const MAX_RETRACTIONS: usize = 32;
