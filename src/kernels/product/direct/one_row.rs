//! A few rows, one at a time, against a small `[N, K]` weight.
//!
//! A row has the weight's dtype and is loaded in the same way, so unlike [`dots`] or an [inner product](super::along) this needs
//! no copy of it. The first turn along the depth is the one that may be short.

use crate::dtype::DType;
use crate::kernels::product::dots;
use crate::kernels::product::dots::micro::add_lanes;
use crate::kernels::product::finish::Finish;
use crate::kernels::product::mend::{loses_infinities, mend};
use crate::kernels::product::method::{Method, Vector, with_widening};
use crate::kernels::product::small::DOTS_DEPTH;
use crate::kernels::transfer::transfer_rows;
use crate::parallel::{Near, carve};
use crate::process::checks::{require, sure};
use crate::simd::{Isa, MAX_LANES, Simd, each, entry, hidden, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut};

/// Columns in a tile, each of which has two chains.
const WIDTH: usize = 4;
const MAX_ROWS: usize = 3;
/// Room for all the sums, of which each row ends in a vector of anything.
const SUMS: usize = 512;
/// The most bytes in a row that is staged.
const STAGE: usize = Near::BYTES - 4 * SUMS;
/// The most elements of a weight with AVX2, and with AVX-512, where dots may have an instruction for bf16.
const LARGEST: [usize; 2] = [64 << 10, 16 << 10];
/// The most columns for which that instruction does not repay getting ready for dots.
const MOST_UNPAIRED: usize = 96;
/// The bytes of a weight that further rows read again, in the time that getting ready for dots takes. A cast halves them, and so does
/// AVX-512 where dots may have an instruction for bf16.
const REREAD: usize = 24 << 10;
/// The terms that take as long as the start and the end of a tile.
const ENDS: usize = 32;

/// Whether this is the fastest way for `a` by `b`, on vectors of so many `lanes`. The batch may be `far`, in memory.
#[inline(always)]
pub fn suits(lanes: usize, [a, b]: [&Matrix; 2], far: bool) -> bool {
    (lanes == 8 || b.dtype() != DType::Bf16 || b.cols().size <= MOST_UNPAIRED) && is_small(lanes, [a, b], far)
}

/// The same for the transposed product, if that has one row.
#[inline(always)]
pub fn suits_swapped(lanes: usize, [a, b]: [&Matrix; 2]) -> bool {
    b.cols().size == 1 && is_small(lanes, [&b.transposed(), &a.transposed()], false)
}

#[inline(always)]
fn is_small(lanes: usize, [a, b]: [&Matrix; 2], far: bool) -> bool {
    let (rows, [depth, cols], dtype) = (a.rows().size, b.size(), b.dtype());
    let (shift, is_cast) = (dtype.size().ilog2(), !b.format().is_plain());
    let fits = rows <= MAX_ROWS && cols <= SUMS / 2 && rows * (cols + MAX_LANES) <= SUMS;
    fits && ((2 * lanes).max(DOTS_DEPTH * rows)..=STAGE >> shift).contains(&depth)
        && cols * depth <= LARGEST[usize::from(lanes > 8)]
        && (rows - 1) * cols.next_multiple_of(WIDTH) * (depth + ENDS)
            <= REREAD >> (shift + u32::from(is_cast) + u32::from(lanes > 8 && (is_cast || dtype == DType::Bf16)))
        && !(far && cols * depth >= dots::ADJACENT >> shift)
        && (dtype == DType::F32 || (!is_cast && dtype == a.format().precision()))
}

#[inline(never)]
pub fn multiply_swapped(isa: Isa, a: &Matrix, b: &Matrix, finish: &Finish) {
    multiply(isa, &b.transposed(), &a.transposed(), &finish.transposed());
}

#[inline(never)]
pub fn multiply(isa: Isa, a: &Matrix, b: &Matrix, finish: &Finish) {
    #[inline(always)]
    fn select<S: Simd>(_: S, format: Format, depth: usize) -> Kernel {
        require(depth >= 2 * S::LANES);
        if const { S::LANES >= 8 } { with_widening!(S, format, kernel_of::<_>()) } else { unreachable!() }
    }
    let (rows, [depth, cols], dtype, mut near) = (a.rows().size, b.size(), b.dtype(), Near::new());
    let (kernel, space) = (with_token!(isa, |s| select(s, b.format(), depth)), &mut near.bytes());
    let (weights, stride) = (b.transposed().adjacent(), cols + MAX_LANES);
    let sums: &mut [f32] = bytemuck::cast_slice_mut(carve(space, 4 * SUMS));
    for at in 0..rows {
        let mut row = a.part(at..at + 1, 0..depth).adjacent();
        if a.format() != Format::plain(dtype) {
            let staged = MatrixMut::over_mut(space, dtype, [1, depth], 0);
            transfer_rows(isa, &row, &staged);
            row = staged.reading();
        }
        let run = Run { a: row.data(), b: weights.data(), stride: weights.rows().stride, cols, depth };
        // SAFETY: the row has the weight's dtype and depth, which is at least a turn, and the kernel is for its format.
        unsafe { kernel(isa, &run, sure(sums.get_mut(at * stride..))) };
    }
    if loses_infinities(b.format()) {
        mend(a, (b, 0..depth), sums, stride);
    }
    finish.all(isa, &MatrixMut::over_f32(sums, [rows, stride]));
}

struct Run {
    a: *const u8,
    b: *const u8,
    /// Elements from each row of the weight to the next, how many there are, and their length.
    stride: isize,
    cols: usize,
    depth: usize,
}

/// Writes the dot products, and then up to [`MAX_LANES`] of anything.
///
/// # Safety
/// All the rows are readable in the kernel's dtype, and are at least two vectors long. `Isa` is the one that it was chosen for.
type Kernel = unsafe fn(Isa, &Run, &mut [f32]);

#[inline(always)]
fn kernel_of<M: Method>() -> Kernel {
    const { kernel::<M, WIDTH>() }
}

entry!(const fn kernel = tiles<M: Method, const COLS>(run: &Run, sums: &mut [f32]));

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn tiles<M: Method, const COLS: usize>(s: M::Simd, run: &Run, sums: &mut [f32]) {
    const PLACES: &[f32; MAX_LANES] = &[0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    let (lanes, stride) = (M::Simd::LANES, run.stride * M::BYTES as isize);
    let first = (run.depth - 1) % (2 * lanes) + 1;
    // SAFETY: the table is as long as any vector.
    let places = unsafe { s.load(PLACES.as_ptr().cast()) };
    let (places, second) = if M::SPLITS { (s.add(places, places), 1) } else { (places, lanes) };
    let kept = [s.greater(s.splat(first as f32), places), s.greater(s.splat(first as f32 - second as f32), places)];
    let (mut col, mut next) = (0, run.b);
    while col < run.cols {
        // A last tile that is short of columns repeats one.
        let mut starts = [next; COLS];
        unrolled!(COLS, at most 4, |at| {
            starts[at] = next;
            next = if col + at + 1 < run.cols { next.wrapping_offset(stride) } else { next };
        });
        let mut chains = [[s.zero(); 2]; COLS];
        // SAFETY: each turn is inside the rows, for which the caller vouches.
        unsafe {
            turn::<M, COLS>(s, (run.a, &starts, 0), &mut chains);
            // The rest of that turn comes again in the second.
            unrolled!(COLS, at most 4, |at| chains[at] = each!(s, |which| s.select(kept[which], chains[at][which], s.zero())));
            let mut at = first * M::BYTES;
            while at < run.depth * M::BYTES {
                turn::<M, COLS>(s, (run.a, &starts, at), &mut chains);
                at = hidden!(reg, at + 2 * lanes * M::BYTES);
            }
        }
        let totals: [_; COLS] = each!(s, |at| s.add(chains[at][0], chains[at][1]));
        add_lanes(s, totals, sure(sums.get_mut(col..col + MAX_LANES)));
        col += COLS;
    }
}

/// # Safety
/// Two vectors can be loaded at the offset from each row.
#[inline(always)]
unsafe fn turn<M: Method, const COLS: usize>(
    s: M::Simd,
    (a, b, at): (*const u8, &[*const u8; COLS], usize),
    chains: &mut [[Vector<M>; 2]; COLS],
) {
    // SAFETY: the caller's promise.
    unsafe {
        let values: [_; 2] = each!(s, |which| match M::FORMAT.dtype {
            // It is cast already.
            DType::F32 => s.load(a.add(at + 4 * which * M::Simd::LANES)),
            _ => M::load_of_two(s, a.add(at), which),
        });
        unrolled!(COLS, at most 4, |col| {
            let weights: [_; 2] = each!(s, |which| M::load_of_two(s, b[col].add(at), which));
            chains[col] = each!(s, |which| M::multiply(s, values[which], weights[which], chains[col][which]));
        });
    }
}
