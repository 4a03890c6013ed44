//! The micro kernel for BFMMLA: up to 8 x 12 sums, of which each register holds two rows by two columns.

use super::{Micro, Operands};
use crate::simd::neon::{Neon, multiply_quads};
use crate::simd::{Isa, Simd, each};

/// The kernel for so many rows and vectors. It makes one tile of sums, and writes an even number of rows.
pub fn select(rows: usize, vectors: usize) -> Micro {
    macro_rules! table {
        ($($pairs:literal)*) => { [$([kernel::<$pairs, 2> as Micro, kernel::<$pairs, 4>, kernel::<$pairs, 6>]),*] };
    }
    table!(1 2 3 4)[rows.div_ceil(2) - 1][vectors - 1]
}

/// Computes `ROWS` pairs of rows by `COLS` pairs of columns.
///
/// # Safety
/// As for [`Micro`] and [`select`], on a CPU with the bf16 extension. Segments are whole groups of four.
#[target_feature(enable = "bf16")]
unsafe fn kernel<const ROWS: usize, const COLS: usize>(_: Isa, operands: &mut Operands) {
    const GROUP: usize = 8;
    let (s, strip, mut b, out) = (Neon, operands.strip, operands.b, operands.sink.sums());
    // A strip with an odd number of rows repeats its last.
    let starts: [_; 8] =
        std::array::from_fn(|index| strip.starts::<1>((operands.rows.start + index).min(strip.rows() - 1))[0]);
    let mut sums = [[s.zero(); COLS]; ROWS];
    // SAFETY: every load and store is of a part of what the caller vouches for.
    unsafe {
        for segment in strip.segments() {
            for at in (0..segment.bytes / GROUP).map(|step| segment.offset + step * GROUP) {
                let group = |row: usize| starts[row].add(at).cast::<u64>().read_unaligned();
                let a: [_; ROWS] = each!(s, |pair| bytemuck::cast([group(2 * pair), group(2 * pair + 1)]));
                for col in 0..COLS {
                    let b = s.load(b.add(2 * GROUP * col));
                    for row in 0..ROWS {
                        sums[row][col] = multiply_quads(a[row], b, sums[row][col]);
                    }
                }
                b = b.wrapping_offset(operands.b_step);
            }
        }
        for row in 0..ROWS {
            for vector in 0..COLS / 2 {
                let [upper, lower] = s.zip_halves(sums[row][2 * vector], sums[row][2 * vector + 1]);
                s.store(out.add(4 * (row * COLS + vector)).cast(), upper);
                s.store(out.add(4 * (row * COLS + vector) + 2 * COLS).cast(), lower);
            }
        }
    }
}
