//! The micro kernel of [bands](super), and the sizes of its tiles.

use super::UNIT;
use super::sweep::can_space;
use crate::dtype::DType;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::method::{Method, with_method};
use crate::simd::cpu::LINE;
use crate::simd::{Isa, Simd, each, entry, hidden, prefetch, unrolled};
use crate::tensor::{Format, Matrix, MatrixMut};

/// Rows in a tile of pairs that is one too tall to be [wide](is_wide). On Zen 5 it beats two low ones, but takes a fifth
/// longer than a wide one, so it serves only where it is the only pass.
pub const TALL_PAIRS: usize = 7;

/// Rows in a tile that casts each value once where lower ones would twice, and the fewest bytes between rows of the right operand for
/// that. Zen 5 gains a quarter from its caches. From memory it gains nothing, and on closer rows loses as much.
pub const TALLEST: [usize; 2] = [12, 2048];

/// One or more bands of a part, and how many bytes further along its rows to prefetch. With 0, no new line is asked for.
pub struct Band<'a> {
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
    pub sums: &'a MatrixMut<'a>,
    pub ahead: usize,
    /// Each of the first `count` rows starts a band of rows that are `spacing` apart. Both are 1 unless it [`can_space`].
    pub spacing: usize,
    pub count: usize,
}

/// # Safety
/// As for [`across`], on the instruction set that the kernel was chosen for.
pub type Kernel = unsafe fn(Isa, &Band);

/// The most rows in a tile, with so many registers, on a right operand in `format`, whose rows may be taken in `pairs`. `allows_tall`
/// counts the [`TALLEST`] ones in.
pub const fn most_rows(registers: usize, format: Format, pairs: bool, allows_tall: bool) -> usize {
    match () {
        () if allows_tall && !format.is_plain() && (pairs || matches!(format.rounding, DType::F16)) => TALLEST[0],
        () if pairs && format.is_plain() => TALL_PAIRS,
        () if registers >= 32 => 8,
        () => 6,
    }
}

/// Whether a tile of so many rows is a whole [`UNIT`] wide. It leaves a third of the registers free, or a quarter if each
/// vector of the right operand takes a line.
const fn is_wide<M: Method>(rows: usize) -> bool {
    let registers = M::Simd::REGISTERS;
    3 * rows * UNIT <= 2 * registers || (M::Simd::LANES * M::BYTES >= LINE && 4 * rows * UNIT <= 3 * registers)
}

/// The kernel for tiles of so many rows.
#[inline(never)]
pub fn select(engine: &Engine, format: Format, rows: usize) -> Kernel {
    with_method!(engine, format, of_method::<_>(rows: usize) -> Kernel)
}

fn of_method<M: Method>(rows: usize) -> Kernel {
    macro_rules! tiles {
        ($($rows:literal)*) => {
            match rows {
                $($rows if const { M::Simd::SPECIALISES && $rows <= most_rows(M::Simd::REGISTERS, M::FORMAT, M::PAIRS, M::Simd::LANES == 16) } => {
                    if const { is_wide::<M>($rows) } { const { kernel::<M, $rows, UNIT>() } } else { const { kernel::<M, $rows, 2>() } }
                })*
                _ => unreachable!("a pass has no more rows than a tile"),
            }
        };
    }
    tiles!(1 2 3 4 5 6 7 8 9 10 11 12)
}

entry!(const fn kernel = across<M: Method, const ROWS, const VECTORS>(band: &Band));

/// # Safety
/// The matrices have adjacent columns, are in the method's dtypes, and make a product of whole tiles and words. The last
/// band ends with them.
#[inline(always)]
unsafe fn across<M: Method, const ROWS: usize, const VECTORS: usize>(s: M::Simd, band: &Band) {
    // SAFETY: the caller's promise.
    unsafe {
        // With AVX2, a test in each step or tile would cost up to an eighth. Its highest tiles have a load to spare.
        match (M::Simd::LANES, ROWS) {
            (8, 5..) => tiles::<M, ROWS, VECTORS>(s, band, true),
            (8, 3..) if band.ahead > 0 => tiles::<M, ROWS, VECTORS>(s, band, true),
            _ => tiles::<M, ROWS, VECTORS>(s, band, s.reads_ahead() && band.ahead > 0),
        }
    }
}

/// # Safety
/// As for [`across`].
#[inline(always)]
unsafe fn tiles<M: Method, const ROWS: usize, const VECTORS: usize>(s: M::Simd, band: &Band, fetches: bool) {
    let (lanes, size, group) = (M::Simd::LANES, M::FORMAT.dtype.size(), 1 + usize::from(M::PAIRS));
    let (&Band { a, b, sums, ahead, .. }, [spacing, count]) =
        (band, if can_space(lanes, ROWS) { [band.spacing, band.count] } else { [1; 2] });
    let (a_stride, b_stride, sums_stride) =
        (a.rows().stride * (4 / group) as isize, b.rows().stride * size as isize, sums.rows().stride * 4);
    let ([rows, cols], mut starts) = (sums.size(), [a.data(), b.data(), sums.data()]);
    let (end, b_step) = ((b.rows().size + 1 - count) / group * 4, b_stride.wrapping_mul((group * spacing) as isize));
    for _ in 0..count {
        let (mut top, mut col) = (0, 0);
        while col < cols {
            // SAFETY: every load and store is of this tile's part of the matrices.
            unsafe {
                let (left, mut right) = (starts[0].offset(top as isize * a_stride), starts[1].add(col * size));
                let corner = starts[2].offset(top as isize * sums_stride).add(4 * col);
                let place = |row: usize, v: usize| corner.offset(row as isize * sums_stride).add(4 * v * lanes);
                let (mut tile, mut at) = ([[s.zero(); VECTORS]; ROWS], 0);
                unrolled!(ROWS, at most 12, |row| tile[row] = each!(s, |v| s.load(place(row, v))));
                while at < end {
                    for line in 0..if fetches { (VECTORS * lanes * size).div_ceil(LINE) } else { 0 } {
                        for row in 0..group as isize {
                            prefetch::<1>(
                                right.wrapping_offset(row * b_stride).wrapping_add(ahead).wrapping_add(line * LINE),
                            );
                        }
                    }
                    let mut values = [s.zero(); VECTORS];
                    for v in (0..VECTORS / 2).map(|two| 2 * two) {
                        [values[v], values[v + 1]] = M::load_across(s, right.add(v * lanes * size), b_stride);
                    }
                    unrolled!(ROWS, at most 12, |row| {
                        let value = s.load_splat(left.offset(row as isize * a_stride).add(at));
                        tile[row] = each!(s, |v| M::multiply(s, value, values[v], tile[row][v]));
                    });
                    (at, right) = (hidden!(reg, at + 4 * spacing), right.wrapping_offset(b_step));
                }
                unrolled!(ROWS, at most 12, |row| for v in 0..VECTORS {
                    s.store(place(row, v), tile[row][v]);
                });
            }
            (top, col) = if top + ROWS < rows { (top + ROWS, col) } else { (0, col + VECTORS * lanes) };
        }
        (starts[0], starts[1]) = (starts[0].wrapping_add(4), starts[1].wrapping_offset(b_stride));
    }
}
