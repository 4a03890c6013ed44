//! A few rows against a dense `[K, N]` weight of up to 16 columns.
//!
//! Each row of the weight is loaded with the start of the next, which fills lanes that nobody reads. Its steps are dealt in turn
//! to a few chains, as one would wait for each multiply-add.

use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::product::finish::Finish;
use crate::kernels::product::method::{Method, Wide};
use crate::kernels::product::{self, small, tiny};
use crate::kernels::transfer::transfer_rows;
use crate::parallel::{Near, carve, room_for};
use crate::process::checks::{require, sure};
use crate::simd::{Isa, MAX_LANES, Simd, each, entry, hidden, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut};
use std::ops::RangeInclusive;

const MAX_COLS: usize = MAX_LANES;
const MAX_ROWS: usize = 32;
/// The most rows in a tile.
const TALLEST: usize = 4;
/// The most steps in a chunk, and elements of the weight.
const CHUNK: usize = 384;
const STAGE: usize = 2048 - MAX_COLS;
const _: () = assert!(4 * (MAX_ROWS * MAX_COLS + TALLEST * CHUNK) + room_for(4 * (STAGE + MAX_COLS)) <= Near::BYTES);

const DEPTHS: RangeInclusive<usize> = 32..=32 << 10;
/// The depth for each row that repays leaving [`super::super::tiny`], which has all of a short weight ready for any rows.
const DEPTH_PER_ROW: usize = 32;
/// The most rows that are never worth sharing between threads, and otherwise the most elements in them.
const UNSHARED: [usize; 2] = [12, 16 << 10];

/// Whether this is the fastest way for `a` by `b`, on vectors of so many `lanes`.
#[inline(always)]
pub fn suits(lanes: usize, [a, b]: [&Matrix; 2]) -> bool {
    let (rows, [depth, cols]) = (a.rows().size, b.size());
    let fits = (2..=MAX_COLS).contains(&cols) && DEPTHS.contains(&depth) && rows <= MAX_ROWS;
    let is_tiny = || depth * rows.max(if cols > lanes { 2 * lanes } else { lanes }) <= tiny::SHORT;
    fits && depth >= DEPTH_PER_ROW * if is_tiny() { rows } else { 2 }
        && b.cols().stride == 1
        && b.rows().stride == cols as isize
        && beats_tiles(lanes, b.format(), [rows, cols, depth])
}

#[inline(never)]
fn beats_tiles(lanes: usize, format: Format, size @ [rows, cols, depth]: [usize; 3]) -> bool {
    let (is_wide, is_whole) = (format == Format::plain(DType::F32), cols & (lanes - 1) == 0);
    let most = match () {
        // One row can cast whole vectors as it loads them, which spares staging them.
        () if rows == 1 && cols >= lanes && !is_wide && depth > CHUNK / 2 => 0,
        () if lanes > 8 && is_whole => TALLEST * usize::from(is_wide || !format.is_plain() || depth > CHUNK),
        // Tiles may have an instruction for bf16.
        () if lanes > 8 && format.dtype == DType::Bf16 => {
            if cols * depth <= 8 * STAGE {
                TALLEST
            } else {
                2
            }
        }
        () if lanes > 8 => {
            if cols < 4 {
                6
            } else {
                8
            }
        }
        // Tiles read whole vectors where they lie, so they only lose while they wait for their chains.
        () if is_whole && is_wide => TALLEST * lanes / cols,
        () if is_whole && format.is_plain() => TALLEST * usize::from(cols == lanes && depth >= CHUNK / 3),
        () if is_whole => 9,
        () if is_wide || depth <= product::CHUNK => 8 * cols,
        // On long rows that need staging here, dot products catch up.
        () if format.is_plain() => (3 * cols).min(10),
        () => 4 * cols - 2,
    };
    rows <= most && (rows <= UNSHARED[0] || rows * depth <= UNSHARED[1]) && !small::is_surely_grid(size, true, false)
}

#[inline(never)]
pub fn multiply(isa: Isa, a: &Matrix, b: &Matrix, finish: &Finish) {
    let ([rows, depth], cols, wide, mut near) = (a.size(), b.cols().size, Format::plain(DType::F32), Near::new());
    let (Tiles { kernels, height, width }, space) = (with_token!(isa, |s| tiles(s, cols)), &mut near.bytes());
    let [left, right, sums] = [TALLEST * CHUNK, STAGE + MAX_COLS, rows * MAX_COLS].map(|len| carve(space, 4 * len));
    let (all, sums): (_, &mut [f32]) = (sure(b.flattened()), bytemuck::cast_slice_mut(sums));
    // The vectors of the last rows would pass the end of the weight, so those are always staged.
    let unstaged = if b.format() == wide { depth - ((width - 1) as u32 / cols as u32) as usize } else { 0 };
    let chunk = CHUNK.min((STAGE as u32 / cols as u32) as usize & !(MAX_LANES - 1));
    let mut start = 0;
    while start < depth {
        let terms = start..(start + chunk).min(if start < unstaged { unstaged } else { depth });
        let mut weights = all.some_cols(start * cols..all.cols().size);
        if start >= unstaged {
            let len = terms.len() * cols;
            right[4 * len..][..4 * MAX_COLS].fill(0);
            transfer_rows(isa, &weights.some_cols(0..len), &MatrixMut::over_mut(right, DType::F32, [1, len], 0));
            weights = Matrix::over(right, DType::F32, [1, len + MAX_COLS], 0);
        }
        require(weights.format() == wide && (terms.len() - 1) * cols + width <= weights.cols().size);
        for down in pieces(rows, height) {
            let mut part = a.part(down.clone(), terms.clone()).adjacent();
            if a.format() != wide {
                let staged = MatrixMut::over_mut(left, DType::F32, part.size(), CHUNK);
                transfer_rows(isa, &part, &staged);
                part = staged.reading();
            }
            let run = Run {
                a: part.data(),
                b: weights.data(),
                strides: [part.rows().stride, cols as isize],
                steps: terms.len(),
                adds: start > 0,
            };
            // SAFETY: both are f32 with adjacent columns, the weights were checked to have each step's vectors, and the kernel
            // is for these rows.
            unsafe { sure(kernels[down.len() - 1])(isa, &run, &mut sums[down.start * MAX_COLS..]) };
        }
        start = terms.end;
    }
    finish.all(isa, &MatrixMut::over_f32(sums, [rows, MAX_COLS]));
}

/// One tile over a chunk, in f32.
struct Run {
    a: *const u8,
    b: *const u8,
    /// Elements from each row of both to the next.
    strides: [isize; 2],
    steps: usize,
    /// Whether the sums hold those of earlier chunks.
    adds: bool,
}

/// Writes rows of sums that are [`MAX_COLS`] apart.
///
/// # Safety
/// The kernel's rows of `a` have a value for each step, and `b` has its vectors. `Isa` is the one that it was chosen for.
type Kernel = unsafe fn(Isa, &Run, &mut [f32]);

struct Tiles {
    /// For one row, for two, and so on up to the height.
    kernels: &'static [Option<Kernel>; TALLEST],
    height: usize,
    width: usize,
}

#[inline(always)]
fn tiles<S: Simd>(_: S, cols: usize) -> Tiles {
    macro_rules! tiles {
        ($vectors:literal, $height:literal) => {
            tiles!($vectors, $height, [1 2 3 4])
        };
        ($vectors:literal, $height:literal, [$($rows:literal)*]) => {{
            let kernels = const { &[$(if $rows <= $height { Some(kernel::<Wide<S>, $rows, $vectors>()) } else { None }),*] };
            Tiles { kernels, height: $height, width: $vectors * S::LANES }
        }};
    }
    match () {
        () if const { S::LANES == 8 } && cols > S::LANES => tiles!(2, 3),
        () if const { S::LANES >= 8 } => tiles!(1, 4),
        () => unreachable!(),
    }
}

entry!(const fn kernel = tile<M: Method, const ROWS, const VECTORS>(run: &Run, sums: &mut [f32]));

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn tile<M: Method, const ROWS: usize, const VECTORS: usize>(s: M::Simd, run: &Run, sums: &mut [f32]) {
    const MOST_CHAINS: usize = 4;
    let (lanes, count) = (M::Simd::LANES, if ROWS * VECTORS <= 2 { MOST_CHAINS } else { 2 });
    let (mut chains, sums) = ([[[s.zero(); VECTORS]; ROWS]; MOST_CHAINS], sure(sums.get_mut(..ROWS * MAX_COLS)));
    let (mut b, mut at, [down, on]) = (run.b, 0, run.strides.map(|stride| 4 * stride));
    macro_rules! step {
        ($chain:expr) => {{
            let weights: [_; VECTORS] = each!(s, |v| s.load(b.add(4 * v * lanes)));
            unrolled!(ROWS, at most 4, |row| {
                let value = s.load_splat(run.a.offset(row as isize * down).add(4 * (at + $chain)));
                chains[$chain][row] = each!(s, |v| s.settle(s.mul_add(value, weights[v], chains[$chain][row][v])));
            });
            b = b.wrapping_offset(on);
        }};
    }
    // SAFETY: the caller vouches for each step, and the sums were checked to have each row.
    unsafe {
        while at + count <= run.steps {
            unrolled!(MOST_CHAINS, at most 4, |chain| if chain < count { step!(chain) });
            at = hidden!(reg, at + count);
        }
        while at < run.steps {
            step!(0);
            at = hidden!(reg, at + 1);
        }
        unrolled!(ROWS, at most 4, |row| for v in 0..VECTORS {
            let (place, [a, b, c, d]) = (sums.as_mut_ptr().add(row * MAX_COLS + v * lanes).cast(), chains.map(|it| it[row][v]));
            let sum = if count == MOST_CHAINS { s.add(s.add(a, b), s.add(c, d)) } else { s.add(a, b) };
            s.store(place, if run.adds { s.add(s.load(place), sum) } else { sum });
        });
    }
}
