//! Writes the rows of one matrix to the columns of another, a square of vectors at a time.

use super::pieces;
use crate::dtype::{DType, with_dtype};
use crate::simd::{Isa, MAX_LANES, Simd, each, enter, hidden, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut, Span};

/// The columns of both are adjacent. They are not f64, and do not overlap.
pub fn transpose(isa: Isa, from: &Matrix, to: &MatrixMut) {
    #[inline(always)]
    fn on<S: Simd>(s: S, from: &Matrix, to: &MatrixMut) {
        let [rows, cols] = from.size();
        if const { S::SPECIALISES } && rows >= S::LANES && cols >= S::LANES {
            // Packing is the hot case, and stores f32.
            return match to.dtype() {
                DType::F32 => with_dtype!(from.dtype(), |FROM| enter!(s, by_squares(s, from, FROM, to, DType::F32))),
                _ => enter!(s, by_squares(s, from, from.dtype(), to, to.dtype())),
            };
        }
        enter!(s, {
            for across in pieces(rows, S::LANES) {
                for down in pieces(cols, S::LANES) {
                    partial_square(s, &from.part(across.clone(), down.clone()), &to.part(down, across.clone()));
                }
            }
        });
    }
    with_token!(isa, |s| on(s, from, to));
}

/// A side ends with a whole square, which may overlap the one before.
#[inline(always)]
fn by_squares<S: Simd>(s: S, from: &Matrix, loaded: DType, to: &MatrixMut, stored: DType) {
    let (from, to, [rows, cols]) = (from.adjacent(), to.adjacent().known_as(Format::plain(stored)), from.size());
    assert!(from.dtype() == loaded && to.size() == [cols, rows] && rows >= S::LANES && cols >= S::LANES);
    let (from_stride, to_stride) =
        (from.rows().stride * loaded.size() as isize, to.rows().stride * stored.size() as isize);
    let starts = |len: usize| pieces(len, S::LANES).map(|side| side.end - S::LANES);
    for across in starts(rows) {
        let (first_row, first_col) = (from.row(across).address(0), to.row(0).address(across));
        for down in starts(cols) {
            // Otherwise the compiler keeps a counter for each row of both, and spills.
            let down = hidden!(reg, down);
            // SAFETY: the square lies inside both matrices.
            unsafe {
                let mut square = s.load_transposed(loaded, first_row.add(down * loaded.size()), from_stride);
                if !from.format().is_plain() {
                    square = if loaded == DType::F32 && stored == DType::F32 {
                        round(s, from.format().rounding, square)
                    } else {
                        s.round(from.format().rounding, square)
                    };
                }
                let to = first_col.offset(down as isize * to_stride);
                with_dtype!(stored, |DTYPE| {
                    unrolled!(S::LANES, at most 16, |row| s.store_as(DTYPE, to.offset(row as isize * to_stride), square[row]));
                });
            }
        }
    }
}

#[inline(always)]
fn round<S: Simd>(s: S, dtype: DType, mut square: [S::F; MAX_LANES]) -> [S::F; MAX_LANES] {
    unrolled!(S::LANES / 4, at most 4, |quad| {
        let rounded: [_; 4] = s.round_quickly(dtype, each!(s, |i| square[4 * quad + i]));
        square[4 * quad..][..4].copy_from_slice(&rounded);
    });
    square
}

#[inline(always)]
fn partial_square<S: Simd>(s: S, from: &Matrix, to: &MatrixMut) {
    let (mut square, [rows, cols]) = ([s.zero(); MAX_LANES], from.size());
    for row in 0..rows {
        [square[row]] = from.row(row).load(s, Span::up_to(0, cols));
    }
    s.transpose(&mut square);
    with_dtype!(to.dtype(), |DTYPE| {
        let to = to.known_as(Format::plain(DTYPE));
        for row in 0..cols {
            to.row(row).store(s, Span::up_to(0, rows), [square[row]]);
        }
    });
}
