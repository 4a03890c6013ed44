//! The innermost loop: one tile of sums, kept in registers. It is written once, for any instruction set, tile size
//! and kind of right operand.

use super::engine::{NARROW_TILE_ROWS, TILE_ROWS, panel_vectors};
use super::strip::Segment;
use crate::dtype::DType;
use crate::simd::{Isa, Simd, each, enter, prefetch};

/// The most vectors across a tile. One of few rows spans several panels, to have eight sums in flight.
pub const MAX_VECTORS: usize = 8;

/// Where one tile's operands are. Distances are in bytes.
pub struct Operands<'a> {
    /// The start of each row of the left operand; beyond the tile's rows, the last again.
    pub a: [*const u8; NARROW_TILE_ROWS],
    /// From one row to the next, for an engine that needs a plain matrix.
    #[cfg(target_arch = "x86_64")]
    pub a_stride: isize,
    /// The pieces of each row, which the right operand runs through without a gap.
    pub segments: &'a [Segment],
    pub b: *const u8,
    /// From one group along the depth to the next.
    pub b_step: isize,
    pub b_next_panel: isize,
    /// Memory that later tiles will need. The kernel asks for it bit by bit, and moves this on.
    pub upcoming: *const u8,
    pub upcoming_step: usize,
}

/// Writes a tile's sums to `sums`, row after row without gaps.
///
/// # Safety
/// The operands describe readable memory for a tile of the kernel's size, `sums` has room for it, and `Isa` is the
/// one that the kernel was chosen for.
pub type Micro = unsafe fn(isa: Isa, operands: &mut Operands, sums: *mut f32);

/// How a vector of the right operand is loaded and multiplied. The left operand comes in 32-bit words.
pub trait Method {
    type Simd: Simd;
    /// Bytes for each column in a step along the depth.
    const BYTES: usize;

    fn token(isa: Isa) -> Self::Simd;

    /// # Safety
    /// `from` is readable for a vector's columns.
    unsafe fn load(s: Self::Simd, from: *const u8) -> Vector<Self>;

    /// # Safety
    /// The CPU has this method's instruction.
    #[inline(always)]
    unsafe fn multiply(s: Self::Simd, a: Vector<Self>, b: Vector<Self>, sum: Vector<Self>) -> Vector<Self> {
        s.settle(s.mul_add(a, b, sum))
    }
}

type Vector<M> = <<M as Method>::Simd as Simd>::F;

/// Fused multiply-adds on a right operand of the dtype with this number.
struct Widening<S, const DTYPE: u8>(S);

impl<S: Simd, const DTYPE: u8> Method for Widening<S, DTYPE> {
    type Simd = S;
    const BYTES: usize = if DTYPE == DType::F32 as u8 { 4 } else { 2 };

    #[inline(always)]
    fn token(isa: Isa) -> S {
        isa.token()
    }

    #[inline(always)]
    unsafe fn load(s: S, from: *const u8) -> S::F {
        // SAFETY: the caller vouches for a vector of this dtype.
        unsafe {
            match DTYPE {
                _ if DTYPE == DType::Bf16 as u8 => s.widen_bf16(s.load_half(from)),
                _ if DTYPE == DType::F16 as u8 => s.widen_f16(s.load_half(from)),
                _ => s.load(from),
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub use pairs::Pairs;

#[cfg(target_arch = "x86_64")]
mod pairs {
    use super::{Isa, Method, Simd, Vector};
    use crate::simd::avx512::{Avx512, dot_pairs};

    /// `vdpbf16ps`, for which a word is two bf16.
    pub struct Pairs;

    impl Method for Pairs {
        type Simd = Avx512;
        const BYTES: usize = 4;

        #[inline(always)]
        fn token(isa: Isa) -> Avx512 {
            isa.token()
        }

        #[inline(always)]
        unsafe fn load(s: Avx512, from: *const u8) -> Vector<Self> {
            // SAFETY: the caller vouches for a vector of words.
            unsafe { s.load(from) }
        }

        #[inline(always)]
        unsafe fn multiply(_: Avx512, a: Vector<Self>, b: Vector<Self>, sum: Vector<Self>) -> Vector<Self> {
            // SAFETY: the caller vouches for the instruction.
            unsafe { dot_pairs(a, b, sum) }
        }
    }
}

/// The kernel of fused multiply-adds for a tile of this size, on a right operand of `dtype`.
#[inline(always)]
pub fn widening<S: Simd>(dtype: DType, rows: usize, vectors: usize) -> Micro {
    match dtype {
        DType::Bf16 => select::<Widening<S, { DType::Bf16 as u8 }>>(rows, vectors),
        DType::F16 => select::<Widening<S, { DType::F16 as u8 }>>(rows, vectors),
        DType::F32 | DType::F64 => select::<Widening<S, { DType::F32 as u8 }>>(rows, vectors),
    }
}

/// The most vectors across a tile of so many rows.
#[inline(always)]
pub const fn widest<S: Simd>(rows: usize) -> usize {
    match rows {
        1 => MAX_VECTORS,
        2 | 3 => MAX_VECTORS / 2,
        0..=TILE_ROWS => panel_vectors::<S>(),
        _ => 1,
    }
}

/// A tile is either at most a panel wide, or as wide as [`widest`] allows.
const fn exists<S: Simd>(rows: usize, vectors: usize) -> bool {
    vectors == widest::<S>(rows) || (vectors < widest::<S>(rows) && vectors <= panel_vectors::<S>())
}

#[inline(always)]
pub fn select<M: Method>(rows: usize, vectors: usize) -> Micro {
    macro_rules! table {
        ($($rows:literal)*) => { [$(table!($rows: 1 2 3 4 5 6 7 8)),*] };
        ($rows:literal: $($vectors:literal)*) => {
            [$(if exists::<M::Simd>($rows, $vectors) { Some(kernel::<M, $rows, $vectors> as Micro) } else { None }),*]
        };
    }
    let table: &[[Option<Micro>; MAX_VECTORS]; NARROW_TILE_ROWS] = const { &table!(1 2 3 4 5 6 7 8) };
    table[rows - 1][vectors - 1].expect("tiles have the sizes that there are kernels for")
}

/// How many prefetches a kernel makes for each byte of the right operand that it reads: enough for two passes over
/// one block to bring in the next.
pub const BYTES_PER_PREFETCH: usize = 128;

/// # Safety
/// As for [`Micro`].
unsafe fn kernel<M: Method, const ROWS: usize, const VECTORS: usize>(
    isa: Isa,
    operands: &mut Operands,
    sums: *mut f32,
) {
    let s = M::token(isa);
    // SAFETY: the caller's promise.
    enter!(s, unsafe { tile::<M, ROWS, VECTORS>(s, operands, sums) });
}

/// # Safety
/// As for [`Micro`].
#[inline(always)]
unsafe fn tile<M: Method, const ROWS: usize, const VECTORS: usize>(s: M::Simd, operands: &mut Operands, out: *mut f32) {
    let (lanes, panel) = (M::Simd::LANES, panel_vectors::<M::Simd>());
    let starts = operands.a;
    // Steps in a turn of the loop, so that its own instructions are few beside the multiply-adds.
    let unroll = 64 / M::Simd::REGISTERS;
    // One pass over a block needs no help: it reads memory in order.
    let prefetches = if ROWS < 3 { 0 } else { (unroll * VECTORS * lanes * M::BYTES).div_ceil(BYTES_PER_PREFETCH) };
    let Operands { mut b, b_step, b_next_panel, mut upcoming, upcoming_step, .. } = *operands;
    let mut sums = [[s.zero(); VECTORS]; ROWS];
    macro_rules! step {
        ($at:expr) => {{
            let at: isize = $at;
            let column = |v: usize| {
                b.wrapping_offset((v / panel) as isize * b_next_panel).wrapping_add(v % panel * lanes * M::BYTES)
            };
            let word = |row: usize| starts[row].wrapping_offset(at);
            // SAFETY: this step is inside a segment, for which the caller vouches, as for the instruction.
            unsafe {
                // The shorter side stays in registers while the longer passes through one.
                if ROWS < VECTORS {
                    let a: [_; ROWS] = each!(s, |row| s.load_splat(word(row)));
                    for v in 0..VECTORS {
                        let b = M::load(s, column(v));
                        for row in 0..ROWS {
                            sums[row][v] = M::multiply(s, a[row], b, sums[row][v]);
                        }
                    }
                } else {
                    let b: [_; VECTORS] = each!(s, |v| M::load(s, column(v)));
                    for row in 0..ROWS {
                        let a = s.load_splat(word(row));
                        for v in 0..VECTORS {
                            sums[row][v] = M::multiply(s, a, b[v], sums[row][v]);
                        }
                    }
                }
            }
            b = b.wrapping_offset(b_step);
        }};
    }
    for segment in operands.segments {
        let (mut at, end) = (segment.offset as isize, (segment.offset + segment.bytes) as isize);
        while at + 4 * unroll as isize <= end {
            step!(at);
            step!(at + 4);
            if unroll == 4 {
                step!(at + 8);
                step!(at + 12);
            }
            for _ in 0..prefetches {
                prefetch(upcoming);
                upcoming = upcoming.wrapping_add(upcoming_step);
            }
            at += 4 * unroll as isize;
        }
        while at < end {
            step!(at);
            at += 4;
        }
    }
    operands.upcoming = upcoming;
    for row in 0..ROWS {
        for v in 0..VECTORS {
            // SAFETY: the caller vouches for room for the tile.
            unsafe { s.store(out.add((row * VECTORS + v) * lanes).cast(), sums[row][v]) };
        }
    }
}
