//! The micro kernel of shallow products. It leaves each sum in a few lanes, which [`super::store`] adds up.

use crate::dtype::DType;
use crate::kernels::product::method::{Method, Vector};
use crate::process::checks::require;
use crate::simd::cpu::LINE;
use crate::simd::{Isa, Simd, each, entry, hidden, leading_ones, opaque, prefetch_lines, rarely, unrolled};
use crate::tensor::Format;

/// Columns in a tile, whose sums share one vector for each row.
pub const WIDTH: usize = 4;
/// The most rows in a tile.
pub const TALLEST: usize = 4;

/// The most columns of a run.
pub const MOST_COLS: usize = 64;

/// Some rows against some columns.
pub struct Run {
    /// The first row and the first column, and the bytes from each to the next.
    pub starts: [*const u8; 2],
    pub strides: [isize; 2],
    pub cols: usize,
    pub depth: usize,
    pub ahead: Option<Ahead>,
}

/// What to prefetch.
#[derive(Clone, Copy)]
pub struct Ahead {
    /// How many bytes further on from each column: up to the `turn`, and from there on.
    pub bytes: [isize; 2],
    /// How many columns of the run are left at that point.
    pub turn: isize,
}

/// Writes a vector for each tile of each row in turn. It has been through the first two [rounds](Simd::fold_two).
///
/// # Safety
/// There is a column. The rows are as many as the tile has, in the dtype that it [reads](reads_words), and the columns are in the
/// method's format. All are readable to the depth, which is whole words and at least a vector of them. `Isa` is the one that the
/// kernel was chosen for.
pub type Kernel = unsafe fn(Isa, &Run, &mut [f32]);

/// Whether a tile of so many `rows` reads them in bf16, two terms to a lane, rather than in f32.
pub const fn reads_words<M: Method>(rows: usize) -> bool {
    M::PAIRS || (M::SPLITS && rows == 1)
}

entry!(pub(super) const fn kernel = tiles<M: Method, const ROWS>(run: &Run, partial: &mut [f32]));

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn tiles<M: Method, const ROWS: usize>(s: M::Simd, run: &Run, partial: &mut [f32]) {
    let (lanes, words) = (M::Simd::LANES, run.depth >> u32::from(reads_words::<M>(ROWS)));
    let pitch = run.cols.div_ceil(WIDTH) * lanes;
    require(run.cols <= MOST_COLS && partial.len() >= ROWS * pitch);
    let (first, mut left, mut to) = ((words - 1) % lanes + 1, run.cols as isize, partial.as_mut_ptr());
    // Each operand is addressed from one register, which the compiler would not do if it saw through these.
    let [down, mut across] = run.strides.map(|stride| [0, stride, stride.wrapping_mul(2), stride.wrapping_mul(3)]);
    let ([top, mut start], down) = (run.starts, [0, down[1], down[2], hidden!(reg, down[3])]);
    let bytes = if reads_words::<M>(ROWS) && !M::PAIRS { 4 } else { M::BYTES };
    // Memory is up to a quarter faster if columns that follow each other are prefetched in order, rather than side by side. A step
    // that takes less than four lines prefetches only at an address that has none of the `skipped` bits.
    let lines = (bytes * lanes).div_ceil(LINE);
    let (gap, pace, skipped) = match run.strides[1] == (bytes * words) as isize {
        true => ((lines * LINE) as isize, WIDTH * bytes * lanes, (WIDTH * LINE).saturating_sub(WIDTH * bytes * lanes)),
        false => (run.strides[1], bytes * lanes, LINE.saturating_sub(bytes * lanes)),
    };
    let (Ahead { bytes: ahead, turn }, skipped) =
        run.ahead.map_or((Ahead { bytes: [0; 2], turn: 0 }, !0), |it| (it, skipped));
    while left > 0 {
        let mut later = start.wrapping_offset(if left > turn { ahead[0] } else { ahead[1] });
        if left < WIDTH as isize {
            // A last tile that is short of columns repeats one.
            rarely();
            across = [0, if left > 1 { across[1] } else { 0 }, if left > 2 { across[2] } else { 0 }, 0];
        }
        let (mut sums, mut a, mut b) = ([[s.zero(); WIDTH]; ROWS], top, start);
        let (mut stop, end) =
            (top.wrapping_add(4 * if first < lanes { first } else { words }), top.wrapping_add(4 * words));
        // SAFETY: each step is inside the rows and the columns, for which the caller vouches. The table has a vector from each set
        // word on, and there is room for each tile.
        unsafe {
            loop {
                loop {
                    if later.addr() & skipped == 0 {
                        for two in [later, opaque(later.wrapping_offset(gap.wrapping_mul(2)))] {
                            prefetch_lines::<1>(two, lines);
                            prefetch_lines::<1>(two.wrapping_offset(gap), lines);
                        }
                    }
                    later = opaque(later.wrapping_add(pace));
                    step::<M, ROWS>(s, [(a, &down), (b, &across)], &mut sums);
                    (a, b) = (opaque(a.wrapping_add(4 * lanes)), opaque(b.wrapping_add(bytes * lanes)));
                    if a >= stop {
                        break;
                    }
                }
                if stop == end {
                    break;
                }
                // The rest of a short first step comes again in the second.
                rarely();
                let kept = s.load(leading_ones(4 * first));
                unrolled!(ROWS, at most 4, |row| sums[row] = each!(s, |col| s.and(sums[row][col], kept)));
                (a, b, stop) = (stop, start.add(bytes * first), opaque(end));
            }
            unrolled!(ROWS, at most 4, |row| {
                let [a, b, c, d] = sums[row];
                s.store(to.add(row * pitch).cast(), s.fold_two(1, [s.fold_two(0, [a, b]), s.fold_two(0, [c, d])]));
            });
            to = to.add(lanes);
        }
        (start, left) = (start.wrapping_offset(across[1].wrapping_mul(WIDTH as isize)), left - WIDTH as isize);
    }
}

/// Multiplies a vector of each row by one of each column. Both are given as the first, and the bytes from that to each.
///
/// # Safety
/// The rows and the columns have those terms, and the CPU has the method's instructions.
#[inline(always)]
unsafe fn step<M: Method, const ROWS: usize>(
    s: M::Simd,
    [(a, down), (b, across)]: [(*const u8, &[isize; 4]); 2],
    sums: &mut [[Vector<M>; WIDTH]; ROWS],
) {
    // SAFETY: the caller's promise.
    unsafe {
        let values: [_; ROWS] = each!(s, |row| s.settle(s.load(a.offset(down[row]))));
        if const { M::SPLITS && reads_words::<M>(ROWS) } {
            let [even, odd] = s.split_bf16(values[0]);
            return unrolled!(WIDTH, at most 4, |col| {
                let terms = s.split_bf16(s.settle(s.load(b.offset(across[col]))));
                sums[0][col] = s.accumulate(odd, terms[1], s.accumulate(even, terms[0], sums[0][col]));
            });
        }
        unrolled!(WIDTH, at most 4, |col| {
            let terms = M::load(s, b.offset(across[col]));
            // A multiply-add may load a factor that it alone uses.
            let loads = ROWS == 1 && M::FORMAT == Format::plain(DType::F32);
            unrolled!(ROWS, at most 4, |row| sums[row][col] = match M::PAIRS || loads {
                true => M::multiply(s, values[row], terms, sums[row][col]),
                false => s.accumulate(values[row], terms, sums[row][col]),
            });
        });
    }
}
