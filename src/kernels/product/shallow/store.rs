//! Adds up the lanes that the [micro kernel](super::micro) leaves, for a whole vector of outputs at once, and stores them.

use super::micro::{MOST_COLS, WIDTH};
use crate::dtype::{DType, with_dtype};
use crate::kernels::product::method::{Method, Wide};
use crate::process::checks::{require, sure};
use crate::simd::{Isa, MAX_LANES, Simd, each, entry, hidden, unrolled, with_token};
use crate::tensor::{MatrixMut, RowMut, Span};

/// Vectors beyond the last tile that a store needs room for.
pub const SPARE: usize = MAX_LANES / WIDTH - 1;

/// Where the sums of some runs go, which have the same columns.
pub struct Target {
    /// The first row, and the bytes from each to the next.
    start: *mut u8,
    stride: isize,
    rows: usize,
    cols: usize,
    /// One for each column, and on to a whole vector.
    bias: *const f32,
}

impl Target {
    #[inline(always)]
    pub fn of(out: &MatrixMut, bias: *const f32) -> Self {
        Self { start: out.data(), stride: out.row_step(), rows: out.rows().size, cols: out.cols().size, bias }
    }
}

/// Adding these leaves every value as it is, and a zero's sign too.
pub const NO_BIAS: &[f32] = &[-0.0; MOST_COLS];

/// # Safety
/// The target's elements are writable in the dtype that it was chosen for, and its bias is readable. `Isa` is the one that it was
/// chosen for.
pub type Store = unsafe fn(Isa, partial: &mut [f32], &Target);

#[inline(always)]
pub fn select(isa: Isa, dtype: DType) -> Store {
    #[inline(always)]
    fn on<S: Simd>(_: S, dtype: DType) -> Store {
        if const { S::LANES < 8 } {
            unreachable!("vectors of four lanes have no shallow products");
        }
        with_dtype!(dtype, |DTYPE| const { store::<Wide<S>, { DTYPE as usize }>() })
    }
    with_token!(isa, |s| on(s, dtype))
}

entry!(const fn store = by_vectors<M: Method, const DTYPE>(partial: &mut [f32], target: &Target));

/// # Safety
/// As for [`Store`].
#[inline(always)]
unsafe fn by_vectors<M: Method, const DTYPE: usize>(s: M::Simd, partial: &mut [f32], target: &Target) {
    let (&Target { start, stride, rows, cols, bias }, dtype) = (target, DType::numbered(DTYPE as u8));
    let (lanes, tiles, pitch) = (M::Simd::LANES, M::Simd::LANES / WIDTH, cols.div_ceil(WIDTH) * M::Simd::LANES);
    require((1..=partial.len()).contains(&rows) && (1..=MOST_COLS).contains(&cols));
    // A last vector that is short of tiles goes on into the next row, or into these.
    let spare = RowMut::over_mut(sure(sure(partial.get_mut(rows * pitch..)).get_mut(..(tiles - 1) * lanes)));
    unrolled!(M::Simd::LANES / WIDTH - 1, at most 3, |tile| spare.store(s, Span::full(tile * lanes), [s.zero()]));
    let mut at = 0;
    // SAFETY: each row's tiles were checked to be there, and the caller vouches for the rest.
    unsafe {
        while at < cols {
            let (span, bias) = (Span::up_to(0, cols - at), s.load(bias.add(at).cast()));
            let (mut from, mut to) = (partial.as_ptr().add(at * tiles), start.add(at * dtype.size()));
            let mut left = rows;
            loop {
                let sums = s.fold_two(2, each!(s, |i| s.load(from.add(i * lanes).cast())));
                let sums = match tiles {
                    2 => sums,
                    _ => s.fold_two(3, [sums, s.fold_two(2, each!(s, |i| s.load(from.add((2 + i) * lanes).cast())))]),
                };
                let (row, sums) = (RowMut::at_mut(to, dtype, span.len(s)), [s.add(sums, bias)]);
                match span.len(s) == lanes {
                    true => row.store(s, Span::full(0), sums),
                    false => row.store(s, span, sums),
                }
                (from, to, left) = (from.wrapping_add(pitch), to.wrapping_offset(stride), hidden!(reg, left - 1));
                if left == 0 {
                    break;
                }
            }
            at = hidden!(reg, at + lanes);
        }
    }
}
