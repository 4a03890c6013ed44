//! The micro kernel: a few rows of each operand, with a vector of sums for each two of them.

use crate::dtype::DType;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::method::{Method, Vector, with_method};
use crate::process::checks::{require, sure};
use crate::simd::cpu::{self, LINE};
use crate::simd::{Isa, MAX_LANES, Simd, each, entry, hidden, prefetch, unrolled};
use crate::tensor::{Format, RowMut, Span};

/// The most rows of the left operand in a tile, the most of the right one, and the most sums.
const TALLEST: usize = 8;
pub const WIDEST: usize = 6;
const MOST_SUMS: usize = 24;
/// The most rows of the left operand in AVX2's [tall](is_tall) tiles.
pub const TALL: usize = 6;
/// The most elements in a turn of the loop.
pub const LONGEST_TURN: usize = 32;

/// A depth at which the start and the end of a tile no longer count.
pub const LONG: usize = 256;
/// Beyond this depth Zen 5 gains by taller tiles.
pub const DEEP: usize = 2 * LONG;
/// From this depth Zen 5 gains by taller tiles that spare a cast, or a pass for a fifth row.
pub const SHORTEST_TALL: usize = 96;
/// The greatest depth at which the rows of a tall tile stay in the first-level cache, in f32.
const NEAR: usize = 1024;

/// Tiles that differ only in their rows of the right operand.
pub struct Run {
    /// How many there are, and the bytes from each of one tile's rows to the next tile's.
    pub tiles: usize,
    pub step: isize,
    /// The starts of the left operand's rows, and of the first tile's of the right one.
    pub a: [*const u8; TALLEST],
    pub b: [*const u8; WIDEST],
    /// The bytes of whole turns along the latter. Unless `overlap` is 0, one more turn starts so many before their end.
    pub bytes: usize,
    pub overlap: usize,
    /// Whether to prefetch, where from the start of each of those rows, and how far to go on for each cache line.
    pub prefetches: bool,
    pub ahead: isize,
    pub pace: isize,
    /// Elements from one row of the results to the next.
    pub stride: usize,
}

/// Writes a row of results for each row of the left operand: the dot products of each tile in turn, and then up to
/// [`MAX_LANES`] of anything.
///
/// # Safety
/// As many rows of both operands as the kernel takes are readable over the turns of each tile. `Isa` is the one that the
/// kernel was chosen for.
pub type Kernel = unsafe fn(Isa, &Run, &mut [f32]);

pub struct Tiles {
    /// For one row of the left operand, for two, and so on. The lowest may be missing.
    pub kernels: [Option<Kernel>; TALLEST],
    /// The most of those rows, and how many of the right operand's.
    pub size: [usize; 2],
    /// Elements in a turn.
    pub turn: usize,
    /// See [`Method::SPLITS`].
    pub splits: bool,
}

/// The tiles for a left operand of `size`, against a right operand in `format` that may be `far`, in memory.
pub fn select(engine: &Engine, format: Format, size: [usize; 2], far: bool) -> &'static Tiles {
    require(engine.can_read(format));
    with_method!(engine, format, tiles::<_>(size: [usize; 2], far: bool) -> &'static Tiles)
}

/// Whether AVX2 takes tiles of four to six rows by two for a left operand of this size. A cast in each pass then serves twice
/// as many rows, and bf16 has more sums in flight. Long rows would come from the second-level cache for every two columns.
#[inline(always)]
pub fn is_tall(format: Format, [rows, depth]: [usize; 2]) -> bool {
    match (format.dtype, format.is_plain()) {
        (DType::F32, false) => (4..=2 * TALL).contains(&rows),
        (DType::Bf16, true) => (4..TALL).contains(&rows) || (rows >= TALL && depth <= NEAR),
        _ => false,
    }
}

/// Bytes of the right operand in a step, which is of the two vectors that one load splits into, or of one.
const fn step_bytes<M: Method>() -> usize {
    (1 + M::SPLITS as usize) * M::Simd::LANES * M::BYTES
}

/// Whether there are tiles of seven and eight rows. Those that widen 16 bits would lack registers, and Zen 5 casts to bf16 in pairs.
const fn takes_eight<M: Method>() -> bool {
    let is_wide = matches!(M::FORMAT.dtype, DType::F32) && !matches!(M::FORMAT.rounding, DType::Bf16);
    M::Simd::LANES == 16 && (M::PAIRS || is_wide)
}

fn tiles<M: Method>([rows, depth]: [usize; 2], far: bool) -> &'static Tiles {
    // The last of the kernels gives the size.
    macro_rules! tiles {
        ($([$rows:literal, $cols:expr]),*) => {
            const {
                &{
                    let turn = if step_bytes::<M>() > LINE { step_bytes::<M>() } else { LINE } / M::FORMAT.dtype.size();
                    let mut tiles = Tiles { kernels: [None; TALLEST], size: [0; 2], turn, splits: M::SPLITS };
                    $((tiles.kernels[$rows - 1], tiles.size) = (Some(kernel::<M, $rows, { $cols }>()), [$rows, $cols]);)*
                    tiles
                }
            }
        };
    }
    let is_long = || depth >= LONG && (rows > 4 || !cpu::gains_from_many_streams());
    let is_deep = || depth > DEEP && cpu::is_amd_since_zen5();
    let spares = || (!M::FORMAT.is_plain() || rows == 5) && depth >= SHORTEST_TALL && cpu::is_amd_since_zen5();
    let repays_height = || is_deep() || spares();
    let is_near = || repays_height() && depth <= NEAR << u32::from(M::PAIRS);
    // Some single passes have a tile of their own.
    match rows {
        // With fewer sums, each would wait for the step before.
        1 if const { M::Simd::SPECIALISES } => tiles!([1, WIDEST]),
        2 if const { M::Simd::LANES == 8 && M::SPLITS } => tiles!([2, 4]),
        // One pass over f32 waits for memory, which serves most CPUs better in fewer streams.
        3 if const { M::Simd::REGISTERS >= 32 && matches!(M::FORMAT.dtype, DType::F32) } && is_long() => tiles!([3, 4]),
        4 if const { M::Simd::REGISTERS >= 32 && matches!(M::FORMAT.dtype, DType::F32) } && is_long() => tiles!([4, 3]),
        // A second pass would load and convert the right operand again.
        5 if const { M::Simd::REGISTERS >= 32 } && (is_long() || spares()) => tiles!([5, 4]),
        6 if const { M::Simd::REGISTERS >= 32 } && (is_long() || spares()) => tiles!([6, 4]),
        // Zen 5 gains up to twice by one pass, as long as its rows stay in the first-level cache.
        7..=8 if const { takes_eight::<M>() } && is_near() => tiles!([7, 3], [8, 3]),
        // On Zen 5, two passes over four columns at a time gain up to a third on passes over six.
        7..=8 if const { M::Simd::LANES == 16 && matches!(M::FORMAT.dtype, DType::F32) } && is_deep() && !far => {
            tiles!([3, 4], [4, 4])
        }
        9..=12 if const { M::Simd::LANES == 16 && !matches!(M::FORMAT.dtype, DType::F16) } && repays_height() => {
            tiles!([5, 4], [6, 4])
        }
        _ if const { M::Simd::LANES == 8 && (M::SPLITS || !M::FORMAT.is_plain()) }
            && is_tall(M::FORMAT, [rows, depth]) =>
        {
            tiles!([4, 2], [5, 2], [6, 2])
        }
        _ if const { M::Simd::REGISTERS >= 32 } => tiles!([1, WIDEST], [2, WIDEST], [3, WIDEST], [4, WIDEST]),
        _ if const { !M::Simd::SPECIALISES } => tiles!([1, 4]),
        _ if const { M::NEEDS_ROOM } => tiles!([1, 3], [2, 3], [3, 3]),
        _ => tiles!([1, 4], [2, 4], [3, 4]),
    }
}

entry!(const fn kernel = along<M: Method, const ROWS, const COLS>(run: &Run, results: &mut [f32]));

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn along<M: Method, const ROWS: usize, const COLS: usize>(s: M::Simd, run: &Run, results: &mut [f32]) {
    let length = step_bytes::<M>();
    let (turn, mut right) = (length.max(LINE), run.b);
    for tile in 0..run.tiles {
        let (mut sums, mut ahead) = ([[s.zero(); COLS]; ROWS], run.ahead);
        let (mut at, mut end, mut overlap) = (0, run.bytes, run.overlap);
        loop {
            while at < end {
                if run.prefetches {
                    for _ in 0..turn / LINE {
                        unrolled!(COLS, at most 6, |col| prefetch::<1>(right[col].wrapping_offset(ahead)));
                        ahead = ahead.wrapping_add(run.pace);
                    }
                }
                for _ in 0..turn / length {
                    let left_at = if M::BYTES > 4 { at / (M::BYTES / 4) } else { at * (4 / M::BYTES) };
                    // SAFETY: the caller vouches for each turn.
                    unsafe { step::<M, ROWS, COLS>(s, (&run.a, left_at), (&right, at), &mut sums) };
                    at += length;
                }
            }
            if overlap == 0 {
                break;
            }
            unrolled!(COLS, at most 6, |col| right[col] = right[col].wrapping_sub(overlap));
            (end, overlap) = (end + turn, 0);
        }
        if const { M::Simd::LANES == MAX_LANES && ROWS > 1 } {
            add_lanes_of_rows(s, sums, sure(results.get_mut(tile * COLS..)), run.stride as u32);
        } else {
            unrolled!(ROWS, at most 8, |row| {
                let place = sure(results.get_mut(row * run.stride + tile * COLS..));
                add_lanes(s, sums[row], sure(place.get_mut(..MAX_LANES)))
            });
        }
        let step = run.step.wrapping_add_unsigned(run.overlap);
        unrolled!(COLS, at most 6, |col| right[col] = right[col].wrapping_offset(step));
    }
}

/// # Safety
/// A step's vectors can be loaded at the offset from each row, on a CPU with the method's instructions.
#[inline(always)]
unsafe fn step<M: Method, const ROWS: usize, const COLS: usize>(
    s: M::Simd,
    (left, left_at): (&[*const u8; TALLEST], usize),
    (right, right_at): (&[*const u8; WIDEST], usize),
    sums: &mut [[Vector<M>; COLS]; ROWS],
) {
    for which in 0..1 + usize::from(M::SPLITS) {
        // There are no registers to keep what the first half loaded, so the compiler must not see that it is the same.
        let right_at = if which == 0 { right_at } else { hidden!(reg, right_at) };
        macro_rules! left {
            ($row:ident) => {
                s.load(left[$row].add(left_at + which * 4 * M::Simd::LANES))
            };
        }
        macro_rules! right {
            ($col:ident) => {{
                let from = right[$col].wrapping_add(right_at);
                if M::SPLITS { M::load_of_two(s, from, which) } else { M::load(s, from) }
            }};
        }
        // SAFETY: the caller's promise.
        unsafe {
            // The shorter side stays in registers while the longer passes through one.
            if const { ROWS > COLS && (M::Simd::REGISTERS < 32 || ROWS > TALL) } {
                let b: [_; COLS] = each!(s, |col| s.settle(right!(col)));
                unrolled!(ROWS, at most 8, |row| {
                    let a = s.settle(left!(row));
                    sums[row] = if const { M::PAIRS } {
                        each!(s, |col| M::multiply(s, a, b[col], sums[row][col]))
                    } else {
                        each!(s, |col| s.accumulate(a, b[col], sums[row][col]))
                    };
                });
                continue;
            }
            let a: [_; ROWS] = each!(s, |row| left!(row));
            unrolled!(COLS, at most 6, |col| {
                let b = right!(col);
                for row in 0..ROWS {
                    sums[row][col] = M::multiply(s, a[row], b, sums[row][col]);
                }
            });
        }
    }
}

/// [`add_lanes`] of rows whose results are a `stride` apart. They share its rounds, in which one row would leave most lanes idle.
#[inline(always)]
fn add_lanes_of_rows<S: Simd, const ROWS: usize, const COLS: usize>(
    s: S,
    sums: [[S::F; COLS]; ROWS],
    results: &mut [f32],
    stride: u32,
) {
    let (mut all, mut totals, stride) = ([s.zero(); MOST_SUMS], [0.0; MOST_SUMS + MAX_LANES], stride as usize);
    require((ROWS - 1) * stride + MAX_LANES <= results.len());
    unrolled!(ROWS, at most 8, |row| unrolled!(COLS, at most 6, |col| all[row * COLS + col] = sums[row][col]));
    fold(s, all, ROWS * COLS, &mut totals);
    unrolled!(ROWS, at most 8, |row| {
        let own = &totals[row * COLS..][..COLS.next_power_of_two()];
        // SAFETY: the results have a vector at the last row.
        unsafe { results.get_unchecked_mut(row * stride..row * stride + own.len()) }.copy_from_slice(own);
    });
}

/// Writes the sum of each vector's lanes.
#[inline(always)]
pub fn add_lanes<S: Simd, const N: usize>(s: S, vectors: [S::F; N], results: &mut [f32]) {
    fold(s, vectors, N, results);
}

/// The same of the first `count`, which is a constant.
#[inline(always)]
fn fold<S: Simd, const N: usize>(s: S, mut vectors: [S::F; N], count: usize, results: &mut [f32]) {
    unrolled!(S::LANES.ilog2() as usize, at most 4, |round| {
        let count = count.div_ceil(1 << round);
        unrolled!(N.div_ceil(2), at most 12, |two| if 2 * two < count {
            vectors[two] = s.fold_two(round, [vectors[2 * two], vectors[(2 * two + 1).min(count - 1)]]);
        });
    });
    for index in 0..count.div_ceil(S::LANES) {
        RowMut::over_mut(results).store(s, Span::full(index * S::LANES), [vectors[index]]);
    }
}
