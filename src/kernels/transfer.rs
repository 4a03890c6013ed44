//! Copies a matrix between any strides and dtypes. Staging, packing and scattering all come down to this.
#![forbid(unsafe_code)]

use super::pieces;
use crate::dtype::DType;
use crate::simd::{Isa, MAX_LANES, Simd, dispatch};
use crate::tensor::{Format, Matrix, MatrixMut, Span, for_spans};

/// Rows of at least this many bytes are left to `memcpy` when nothing is converted.
const LONG_ROW: usize = 2048;

/// Writes the values of `from`, after its cast, to `to`. They have the same size, and are not f64.
pub fn transfer(isa: Isa, from: &Matrix, to: &MatrixMut) {
    assert!(from.size() == to.size());
    let (mut from, mut to) = (*from, *to);
    if from.format().rounding == to.dtype() {
        // The store rounds.
        from = from.cast(DType::F32);
    }
    if to.cols().size == 1 || (to.cols().stride != 1 && to.rows().stride == 1 && to.rows().size > 1) {
        (from, to) = (from.transposed(), to.transposed());
    }
    if let (Some(flat_from), Some(flat_to)) = (from.flattened(), to.flattened())
        && from.cols().stride == 1
        && to.cols().stride == 1
    {
        (from, to) = (flat_from, flat_to);
    }
    let (from, to, [rows, cols]) = (&from, &to, from.size());
    if rows == 0 || cols == 0 {
    } else if !to.cols().is_contiguous() {
        scattered(isa, from, to);
    } else if from.cols().is_contiguous() {
        if from.format() == to.format() && cols * to.dtype().size() >= LONG_ROW {
            (0..rows).for_each(|row| to.row(row).copy_from(&from.row(row)));
        } else {
            dispatch!(isa, |s| by_rows(s, from, to));
        }
    } else if from.cols().stride == 0 {
        dispatch!(isa, |s| repeated(s, from, to));
    } else if from.rows().stride == 1 && rows > 1 {
        dispatch!(isa, |s| transposing(s, &from.transposed(), to));
    } else {
        scattered(isa, from, to);
    }
}

/// Writes `value` to every element.
pub fn fill(isa: Isa, value: f32, to: &MatrixMut) {
    let bytes = value.to_ne_bytes();
    transfer(isa, &Matrix::over(&bytes, DType::F32, [1, 1], 1).broadcast(to.size()), to);
}

#[inline(always)]
fn by_rows<S: Simd>(s: S, from: &Matrix, to: &MatrixMut) {
    let (from, to) = (*from, *to);
    for row in 0..to.rows().size {
        let (from, to) = (from.row(row), to.row(row));
        for_spans!(S, to.len(), |span| to.store(s, span, from.load(s, span)));
    }
}

#[inline(always)]
fn repeated<S: Simd>(s: S, from: &Matrix, to: &MatrixMut) {
    let (from, to) = (*from, *to);
    for row in 0..to.rows().size {
        let (value, to) = (from.element(row, 0).splat(s, 0), to.row(row));
        for_spans!(S, to.len(), |span| to.store(s, span, [value; _]));
    }
}

/// Writes the rows of `from` to the columns of `to`.
#[inline(always)]
fn transposing<S: Simd>(s: S, from: &Matrix, to: &MatrixMut) {
    let (from, to) = (*from, *to);
    for across in pieces(from.rows().size, S::LANES) {
        for down in pieces(from.cols().size, S::LANES) {
            let (from, to) = (from.part(across.clone(), down.clone()), to.part(down.clone(), across.clone()));
            if from.size() == [S::LANES; 2] {
                whole_square(s, &from, &to);
                continue;
            }
            let mut square = [s.zero(); MAX_LANES];
            for row in 0..across.len() {
                [square[row]] = from.row(row).load(s, Span::up_to(0, down.len()));
            }
            s.transpose(&mut square);
            for row in 0..down.len() {
                to.row(row).store(s, Span::up_to(0, across.len()), [square[row]]);
            }
        }
    }
}

/// Transposes one square in registers, which takes a branch on each format for the square and not for each row.
#[inline(always)]
fn whole_square<S: Simd>(s: S, from: &Matrix, to: &MatrixMut) {
    let mut square = [s.zero(); MAX_LANES];
    macro_rules! each_row {
        ($matrix:ident, |$index:ident, $row:ident| $body:expr) => {
            match $matrix.dtype() {
                DType::Bf16 => each_row!($matrix as Bf16, |$index, $row| $body),
                DType::F16 => each_row!($matrix as F16, |$index, $row| $body),
                _ => each_row!($matrix as F32, |$index, $row| $body),
            }
        };
        ($matrix:ident as $dtype:ident, |$index:ident, $row:ident| $body:expr) => {
            for $index in 0..S::LANES {
                let $row = $matrix.row($index).known_as(Format::plain(DType::$dtype));
                $body;
            }
        };
    }
    let stored = from.cast(DType::F32);
    each_row!(stored, |index, row| [square[index]] = row.load(s, Span::full(0)));
    if !from.format().is_plain() {
        square = s.round(from.format().rounding, square);
    }
    s.transpose(&mut square);
    each_row!(to, |index, row| row.store(s, Span::full(0), [square[index]]));
}

/// Moves the bits one element at a time, and converts in between, where they are adjacent.
fn scattered(isa: Isa, from: &Matrix, to: &MatrixMut) {
    const STEP: usize = 256;
    if from.format() == to.format() {
        return move_elements(from, to);
    }
    let (mut gathered, mut converted) = ([0; STEP * 4], [0; STEP * 4]);
    let [rows, cols] = to.size();
    for across in pieces(cols, STEP) {
        for down in pieces(rows, STEP / across.len()) {
            let (from, to) = (from.part(down.clone(), across.clone()), to.part(down, across.clone()));
            let gathered = MatrixMut::over_mut(&mut gathered, from.dtype(), from.size(), across.len());
            let converted = MatrixMut::over_mut(&mut converted, to.dtype(), to.size(), across.len());
            move_elements(&from, &gathered);
            transfer(isa, &gathered.reading().cast(from.format().rounding), &converted);
            move_elements(&converted.reading(), &to);
        }
    }
}

/// Copies the bits of each element of a matrix to one of the same dtype.
pub fn move_elements(from: &Matrix, to: &MatrixMut) {
    #[inline(always)]
    fn each(from: Matrix, to: MatrixMut, dtype: DType) {
        let format = Format::plain(dtype);
        for row in 0..to.rows().size {
            for col in 0..to.cols().size {
                to.element(row, col).known_as(format).copy_from(&from.element(row, col).known_as(format));
            }
        }
    }
    let (from, to) = (from.cast(DType::F32), *to);
    match to.dtype() {
        _ if from.cols().stride == 1 && to.cols().stride == 1 => {
            (0..to.rows().size).for_each(|row| to.row(row).copy_from(&from.row(row)));
        }
        DType::F32 => each(from, to, DType::F32),
        DType::Bf16 => each(from, to, DType::Bf16),
        DType::F16 => each(from, to, DType::F16),
        DType::F64 => each(from, to, DType::F64),
    }
}
