//! The innermost loop: one tile of sums, kept in registers. It is written once, for any instruction set, tile size
//! and kind of right operand.

use super::engine::{TALLEST_TILE, TILE_ROWS, panel_vectors};
use super::finish::Finish;
use super::method::{Method, with_widening};
use super::strip::Strip;
use super::upcoming::{BYTES_PER_PREFETCH, Upcoming};
use crate::dtype::DType;
use crate::simd::cpu::LINE;
use crate::simd::{Isa, Simd, each, enter, prefetch, unrolled};
use crate::tensor::{Format, Row, Span};

/// The most vectors across a tile. One of few rows spans several panels, to have eight sums in flight.
pub const MAX_VECTORS: usize = 8;
/// How many bytes further on in its panels a tile of few rows prefetches.
const AHEAD: usize = 2048;

/// Where one tile's operands are. Distances are in bytes.
pub struct Operands<'a> {
    /// The left operand, and the tile's first row in it.
    pub strip: &'a Strip<'a>,
    pub row: usize,
    pub b: *const u8,
    /// From one group along the depth to the next.
    pub b_step: isize,
    pub b_next_panel: isize,
    pub upcoming: &'a mut Upcoming,
    /// Where the kernels of this file can send a tile straight from their registers.
    pub target: Option<Target<'a>>,
}

/// A part of a [`Finish`] that is simple: the strip's first row there, and the tile's first column and their count.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub finish: &'a Finish<'a>,
    pub top: usize,
    pub left: usize,
    pub cols: usize,
    /// For those columns, in f32.
    pub bias: Option<&'a [f32]>,
}

/// Whether a tile of this width can take a [`Target`] of so many columns.
#[inline(always)]
pub fn can_finish<S: Simd>(width: usize, cols: usize) -> bool {
    S::SPECIALISES && (cols == width || (S::MASKS && width == S::LANES))
}

/// Finishes a tile if it has a target, and otherwise writes its sums to `sums`, row after row without gaps.
///
/// # Safety
/// The operands describe readable memory for a tile of the kernel's size, `sums` has room for it, and `Isa` is the
/// one that the kernel was chosen for.
pub type Micro = unsafe fn(isa: Isa, operands: &mut Operands, sums: *mut f32);

/// The kernel of fused multiply-adds for a tile of this size, on a right operand in `format`.
#[inline(always)]
pub fn widening<S: Simd>(format: Format, rows: usize, vectors: usize) -> Micro {
    with_widening!(S, format, select::<_>(rows, vectors))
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

/// A tile is either at most a panel wide, or as wide as [`widest`] allows. One that casts is of whole panels.
const fn exists<M: Method>(rows: usize, vectors: usize) -> bool {
    let widest = widest::<M::Simd>(rows);
    let panel = panel_vectors::<M::Simd>();
    let fits = vectors == widest || (vectors < widest && vectors <= panel);
    rows <= M::NARROW_ROWS && fits && (vectors >= panel || M::FORMAT.is_plain())
}

/// Steps in a turn of the loop, so that its own instructions are few beside the multiply-adds.
const fn unroll<M: Method>(vectors: usize) -> usize {
    match () {
        () if !M::Simd::SPECIALISES || !M::FORMAT.is_plain() => 1,
        () if vectors == 1 => 4,
        () => 64 / M::Simd::REGISTERS,
    }
}

#[inline(always)]
pub fn select<M: Method>(rows: usize, vectors: usize) -> Micro {
    macro_rules! table {
        ($($rows:literal)*) => { [$(table!($rows: 1 2 3 4 5 6 7 8)),*] };
        ($rows:literal: $($vectors:literal)*) => {
            [$(if const { exists::<M>($rows, $vectors) } { Some(kernel::<M, $rows, $vectors> as Micro) } else { None }),*]
        };
    }
    let table: &[[Option<Micro>; MAX_VECTORS]; TALLEST_TILE] = const { &table!(1 2 3 4 5 6 7 8 9 10 11 12) };
    table[rows - 1][vectors - 1].expect("tiles have the sizes that there are kernels for")
}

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

    let unroll = unroll::<M>(VECTORS);
    // One pass over a block needs no help: it reads memory in order.
    let prefetches = if ROWS < 3 { 0 } else { (unroll * VECTORS * lanes * M::BYTES).div_ceil(BYTES_PER_PREFETCH) };
    let Operands { strip, mut b, b_step, b_next_panel, .. } = *operands;
    let a = strip.starts::<ROWS>(operands.row);
    let mut upcoming = *operands.upcoming.position();
    let mut sums = [[s.zero(); VECTORS]; ROWS];
    macro_rules! step {
        (@ |$row:ident| $word:expr) => {{
            let column = |v: usize| {
                b.wrapping_offset((v / panel) as isize * b_next_panel).wrapping_add(v % panel * lanes * M::BYTES)
            };
            // SAFETY: this step is inside a segment, for which the caller vouches, as for the instruction.
            unsafe {
                // The shorter side stays in registers while the longer passes through one.
                if const { ROWS < VECTORS } {
                    // With widening between its loads, one pass has too few of them in flight to keep memory busy.
                    for v in 0..VECTORS {
                        if M::BYTES == 2 && (v % panel * lanes * M::BYTES).is_multiple_of(LINE) {
                            prefetch::<1>(column(v).wrapping_add(AHEAD));
                        }
                    }
                    let a: [_; ROWS] = each!(s, |$row| $word);
                    for v in 0..VECTORS {
                        let b = M::load(s, column(v), ROWS * VECTORS + ROWS);
                        for row in 0..ROWS {
                            sums[row][v] = M::multiply(s, a[row], b, sums[row][v]);
                        }
                    }
                } else {
                    let b: [_; VECTORS] = each!(s, |v| M::load(s, column(v), ROWS * VECTORS + VECTORS));
                    for $row in 0..ROWS {
                        let a = $word;
                        for v in 0..VECTORS {
                            sums[$row][v] = M::multiply(s, a, b[v], sums[$row][v]);
                        }
                    }
                }
            }
            b = b.wrapping_offset(b_step);
        }};
        ($at:expr) => {{
            let at: isize = $at;
            if const { VECTORS == 1 } {
                // SAFETY: this step is inside a segment, for which the caller vouches, as for the instruction.
                unsafe {
                    let b = M::load(s, b, ROWS);
                    unrolled!(ROWS, at most 12, |row| sums[row][0] = M::multiply_word(s, a[row], at, b, sums[row][0]));
                }
                b = b.wrapping_offset(b_step);
            } else {
                step!(@ |row| s.load_splat(a[row].offset(at)));
            }
        }};
    }
    for segment in strip.segments() {
        let (mut at, end) = (segment.offset as isize, (segment.offset + segment.bytes) as isize);
        while at + 4 * unroll as isize <= end {
            unrolled!(self::unroll::<M>(VECTORS), at most 4, |step| step!(at + 4 * step as isize));
            operands.upcoming.advance(&mut upcoming, prefetches);
            at += 4 * unroll as isize;
        }
        while unroll > 1 && at + 4 <= end {
            step!(at);
            at += 4;
        }
        if const { M::PAIRS } && at < end {
            step!(@ |row| s.splat(f32::from_bits(a[row].offset(at).cast::<u16>().read_unaligned().into())));
        }
    }
    *operands.upcoming.position() = upcoming;
    if const { M::Simd::SPECIALISES }
        && let Some(Target { finish, top, left, cols, bias }) = operands.target
    {
        let span = if const { M::Simd::MASKS && VECTORS == 1 } { Span::first(left, cols) } else { Span::full(left) };
        return finish.store(s, sums, (top + operands.row, span), bias.map(Row::over), M::FORMAT.precision());
    }
    for row in 0..ROWS {
        for v in 0..VECTORS {
            // SAFETY: the caller vouches for room for the tile.
            unsafe { s.store(out.add((row * VECTORS + v) * lanes).cast(), sums[row][v]) };
        }
    }
}
