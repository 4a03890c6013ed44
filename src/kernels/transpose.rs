//! Writes the rows of one matrix to the columns of another, a square of vectors at a time.

use super::pieces;
use crate::dtype::{DType, with_dtype};
use crate::process::checks::require;
use crate::simd::{Isa, MAX_LANES, Simd, each, enter, hidden, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut, Row, Span};

/// The columns of both are adjacent. They are not f64, and do not overlap. If `from` has fewer rows than a vector has
/// lanes, `to` may be a vector wide, which is quicker to store. The rest of it gets zeros.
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
        let flat = from.flattened().filter(|flat| flat.cols().stride == 1);
        if let Some(flat) = flat.filter(|_| S::SPECIALISES && cols < S::LANES && rows * cols >= span::<S>(cols)) {
            return enter!(s, by_short_rows(s, flat.row(0), to));
        }
        enter!(s, {
            for across in pieces(to.cols().size, S::LANES) {
                let from = from.some_rows(across.start..rows.min(across.end));
                for down in pieces(cols, S::LANES) {
                    partial_square(s, &from.some_cols(down.clone()), &to.part(down, across.clone()));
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
    require(from.dtype() == loaded && to.size() == [cols, rows] && rows >= S::LANES && cols >= S::LANES);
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
                match from.format().rounding {
                    DType::F32 => {}
                    rounding if loaded == DType::F32 && stored == DType::F32 => square = round(s, rounding, square),
                    rounding => {
                        // This rare loop has a copy, or it would keep the square in memory for the others too.
                        let mut copy = [s.zero(); MAX_LANES];
                        unrolled!(S::LANES, at most 16, |row| copy[row] = s.settle(square[row]));
                        for row in 0..hidden!(reg, S::LANES).min(S::LANES) {
                            to.row(down + row).store(s, Span::full(across), s.round(rounding, [copy[row]]));
                        }
                        continue;
                    }
                }
                let to = first_col.offset(down as isize * to_stride);
                with_dtype!(stored, |DTYPE| {
                    unrolled!(S::LANES, at most 16, |row| s.store_as(DTYPE, to.offset(row as isize * to_stride), square[row]));
                });
            }
        }
    }
}

/// The elements that a square covers, where its rows start `cols` apart.
#[inline(always)]
fn span<S: Simd>(cols: usize) -> usize {
    (S::LANES - 1) * cols + S::LANES
}

/// `from` is rows that are shorter than a vector and follow each other. Each is loaded with some of its neighbours, which is
/// far quicker than loading a part of a vector.
#[inline(always)]
fn by_short_rows<S: Simd>(s: S, from: Row, to: &MatrixMut) {
    if const { !S::SPECIALISES } {
        return;
    }
    let (to, [cols, rows], Format { dtype, rounding }) = (to.adjacent(), to.size(), from.format());
    require(cols <= S::LANES && from.len() == rows * cols && from.len() >= span::<S>(cols));
    for across in pieces(rows, S::LANES).map(|side| side.end - S::LANES) {
        // A square that would pass the end starts early instead.
        let first = (across * cols).min(from.len() - span::<S>(cols));
        // SAFETY: its span lies inside `from`.
        let square = unsafe { s.load_transposed(dtype, from.address(first), (cols * dtype.size()) as isize) };
        for (row, &column) in square[across * cols - first..][..cols].iter().enumerate() {
            to.row(row).store(s, Span::full(across), s.round(rounding, [column]));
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
            to.row(row).store(s, Span::up_to(0, to.cols().size), [square[row]]);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::{FLOATS, for_cases, pick};

    #[test]
    fn short_sides_are_cast_and_padded_with_zeros() {
        for_cases(300, |isa, rng| {
            let [rows, cols] = pick(rng, &[[70, 17], [17, 70]]).map(|most| rng.usize(1..=most));
            let ([loaded, rounding, stored], lanes) = ([(); 3].map(|()| pick(rng, &FLOATS)), isa.lanes());
            let (stride, width) = (cols + pick(rng, &[0, 0, 1]), if rng.bool() { rows.max(lanes) } else { rows });
            let mut source = vec![0xff; ((rows - 1) * stride + cols) * loaded.size()];
            let from = MatrixMut::over_mut(&mut source, loaded, [rows, cols], stride);
            (0..rows * cols).for_each(|at| from.row(at / cols).set(at % cols, rng.f64() - 0.5));
            let mut bytes = vec![0xff; cols * (width + 1) * stored.size()];
            let all = MatrixMut::over_mut(&mut bytes, stored, [cols, width + 1], width + 1);
            transpose(isa, &from.reading().cast(rounding), &all.some_cols(0..width));
            for col in 0..cols {
                let value = |row: usize| stored.round(rounding.round(from.row(row).exact(col) as f32));
                for row in 0..width {
                    assert_eq!(all.row(col).exact(row), if row < rows { value(row).into() } else { 0.0 });
                }
                assert!(all.row(col).exact(width).is_nan());
            }
        });
    }
}
