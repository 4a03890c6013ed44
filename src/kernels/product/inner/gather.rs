//! Puts the sums of a pass in the order of the output, and adds the bias.

use super::blocks::Side;
use super::micro::lane;
use crate::kernels::product::method::Method;
use crate::process::checks::require;
use crate::simd::{Isa, MAX_LANES, Simd, entry, hidden, unrolled};

/// The sums of one pass, and the dense block of the output that they go to.
pub struct Pass<'a> {
    /// A vector for each tile.
    pub totals: &'a [f32],
    /// Which operand passed, and how many rows of it.
    pub side: Side,
    pub rows: usize,
    /// From the pass's first column on, and then a vector of anything.
    pub bias: Option<&'a [f32]>,
    /// From the pass's first output on. It has room for what a last tile that is short of rows repeats, and a vector more.
    pub sums: &'a mut [f32],
    pub cols: usize,
}

/// # Safety
/// `Isa` is the one that it was chosen for.
pub type Gather = unsafe fn(Isa, &mut Pass);

entry!(pub(super) const fn gather = by_side<M: Method, const HELD, const PASSING>(pass: &mut Pass));

#[inline(always)]
fn by_side<M: Method, const HELD: usize, const PASSING: usize>(s: M::Simd, pass: &mut Pass) {
    let (lanes, count, cols) = (M::Simd::LANES, pass.rows.div_ceil(PASSING), pass.cols);
    let ([height, width], step) = match pass.side {
        Side::Left => ([count * PASSING, HELD], 0),
        Side::Right => ([HELD, count * PASSING], PASSING),
    };
    require(count > 0 && pass.totals.len() >= count * lanes && pass.sums.len() >= (height - 1) * cols + width + lanes);
    require(pass.bias.is_none_or(|bias| bias.len() >= (count - 1) * step + lanes));
    // Adding this leaves every value as it is, and a zero's sign too.
    let (bias, step) = pass.bias.map_or((const { &[-0.0; MAX_LANES] }.as_ptr(), 0), |bias| (bias.as_ptr(), step));
    let (totals, sums) = (pass.totals.as_ptr(), pass.sums.as_mut_ptr());
    // SAFETY: all three were checked to have each tile's part, and the tables are as long as any vector.
    unsafe {
        let orders = const {
            &[orders(M::Simd::LANES, [HELD, PASSING], Side::Left), orders(M::Simd::LANES, [HELD, PASSING], Side::Right)]
        };
        let [of_totals, of_bias] = &orders[pass.side as usize];
        let [of_totals, of_bias] = [s.load(of_totals.as_ptr().cast()), s.load(of_bias.as_ptr().cast())];
        let mut done = 0;
        while done < count {
            // What the last columns repeat falls on the start of the next row, so they go first.
            let tile = if pass.side == Side::Left { done } else { count - 1 - done };
            let bias = s.lookup(s.load(bias.add(tile * step).cast()), of_bias);
            let values = s.add(s.lookup(s.load(totals.add(tile * lanes).cast()), of_totals), bias);
            match pass.side {
                Side::Left if cols == HELD => s.store(sums.add(tile * PASSING * HELD).cast(), values),
                Side::Left => scatter::<_, PASSING, HELD>(s, values, sums.add(tile * PASSING * cols), cols),
                Side::Right => scatter::<_, HELD, PASSING>(s, values, sums.add(tile * PASSING), cols),
            }
            done = hidden!(reg, done + 1);
        }
    }
}

/// For the outputs of a tile of `size` in row-major order: their lanes in its totals, and their columns.
const fn orders(lanes: usize, size: [usize; 2], side: Side) -> [[u32; MAX_LANES]; 2] {
    let (mut orders, mut at, is_left) = ([[0; MAX_LANES]; 2], 0, matches!(side, Side::Left));
    while at < size[0] * size[1] {
        let width = if is_left { size[0] } else { size[1] };
        let (row, col) = (at / width, at % width);
        orders[0][at] = lane(lanes, size, if is_left { [col, row] } else { [row, col] }) as u32;
        orders[1][at] = col as u32;
        at += 1;
    }
    orders
}

/// # Safety
/// The rows are writable, `stride` elements apart.
#[inline(always)]
unsafe fn scatter<S: Simd, const ROWS: usize, const COLS: usize>(s: S, values: S::F, to: *mut f32, stride: usize) {
    let mut lanes = [0.0_f32; MAX_LANES];
    // SAFETY: the lanes hold a vector, and so a tile. The caller vouches for the rows.
    unsafe {
        s.store(lanes.as_mut_ptr().cast(), values);
        unrolled!(ROWS, at most 4, |row| to.add(row * stride).copy_from_nonoverlapping(lanes.as_ptr().add(row * COLS), COLS));
    }
}
