//! Copies a matrix between any strides and dtypes. Staging, packing and scattering all come down to this.
#![forbid(unsafe_code)]

use super::pieces;
use super::transpose::transpose;
use crate::dtype::{DType, with_dtype};
use crate::process::checks::sure;
use crate::simd::{Isa, Patience, Simd, dispatch};
use crate::tensor::{Axis, Format, Matrix, MatrixMut, Stack, StackMut, for_spans};

/// Rows of at least this many bytes are left to `memcpy` when nothing is converted.
const LONG_ROW: usize = 2048;

/// Writes the values of `from`, after its cast, to `to`. They have the same size and are not f64, and if
/// they overlap, each element is its own source.
pub fn transfer(isa: Isa, from: &Matrix, to: &MatrixMut) {
    assert!(from.size() == to.size());
    let (mut from, mut to) = (stored_as(from, to.dtype()), *to);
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
            transfer_rows(isa, from, to);
        }
    } else if from.cols().stride == 0 {
        dispatch!(isa, |s| repeated(s, from, to));
    } else if from.rows().stride == 1 && rows > 1 {
        transpose(isa, &from.transposed(), to);
    } else {
        scattered(isa, from, to);
    }
}

/// Without a cast to `dtype`, which a store of that makes anyway.
#[inline(always)]
fn stored_as<'a>(from: &Matrix<'a>, dtype: DType) -> Matrix<'a> {
    if from.format().rounding == dtype { from.cast(DType::F32) } else { *from }
}

/// As [`transfer`], where the columns of both are adjacent. It spares a short copy the search for the best loop.
#[inline(always)]
pub fn transfer_rows(isa: Isa, from: &Matrix, to: &MatrixMut) {
    dispatch!(isa, |s| by_rows(s, from, to));
}

/// As [`transfer`], for a short copy that usually has adjacent columns in both.
#[inline(never)]
pub fn transfer_short(isa: Isa, from: &Matrix, to: &MatrixMut) {
    if !(from.cols().is_contiguous() && to.cols().is_contiguous()) {
        return transfer(isa, from, to);
    }
    let is_dense = |rows: Axis, cols: Axis| rows.stride == cols.size as isize;
    match is_dense(from.rows(), from.cols()) && is_dense(to.rows(), to.cols()) {
        true => transfer_rows(isa, &sure(from.adjacent().flattened()), &sure(to.adjacent().flattened())),
        false => transfer_rows(isa, from, to),
    }
}

/// A dense copy in `dtype` of each matrix, at the start of `room`.
#[inline(never)]
pub fn staged<'a>(isa: Isa, from: &Stack, dtype: DType, room: &'a mut [u8]) -> Stack<'a> {
    let to = StackMut::over_mut(room, dtype, from.len(), from.first().size());
    match (from.joined(), to.joined()) {
        (Some(from), Some(to)) => transfer_short(isa, &from, &to),
        _ => (0..to.len()).for_each(|index| transfer_short(isa, &from.get(index), &to.get(index))),
    }
    to.reading()
}

/// Writes `value` to every element.
pub fn fill(isa: Isa, value: f32, to: &MatrixMut) {
    let bytes = value.to_ne_bytes();
    transfer(isa, &Matrix::over(&bytes, DType::F32, [1, 1], 1).broadcast(to.size()), to);
}

#[inline(always)]
fn by_rows<S: Simd>(s: S, from: &Matrix, to: &MatrixMut) {
    #[inline(always)]
    fn rows<S: Simd>(s: S, from: Matrix, to: MatrixMut) {
        let from = from.part(0..to.rows().size, 0..to.cols().size);
        let mut patience = Patience::over(to.rows().size * to.cols().size);
        for row in 0..to.rows().size {
            let (from, to) = (from.row(row), to.row(row));
            for_spans!(S, to.len(), |span| to.store_from(s, span, &from, &mut patience));
        }
    }
    let (from, to) = (stored_as(from, to.dtype()).adjacent(), to.adjacent());
    if from.format() == to.format() && to.dtype().size() == 2 {
        for row in 0..to.rows().size {
            to.row(row).copy_halves(s, &from.row(row));
        }
        return;
    }
    // Staging an f32 operand in a scope is the hot one of the casts that round as they load.
    if const { S::SPECIALISES } && [from.dtype(), to.dtype()] == [DType::F32; 2] {
        let to = to.known_as(Format::plain(DType::F32));
        return with_dtype!(from.format().rounding, |CAST| rows(
            s,
            from.known_as(Format { dtype: DType::F32, rounding: CAST }),
            to
        ));
    }
    if const { !S::SPECIALISES } || !from.format().is_plain() {
        return rows(s, from, to);
    }
    with_dtype!(from.dtype(), |FROM| with_dtype!(to.dtype(), |TO| {
        if FROM != TO {
            rows(s, from.known_as(Format::plain(FROM)), to.known_as(Format::plain(TO)))
        }
    }));
}

#[inline(always)]
fn repeated<S: Simd>(s: S, from: &Matrix, to: &MatrixMut) {
    let (from, to) = (*from, *to);
    for row in 0..to.rows().size {
        let (value, to) = (from.element(row, 0).splat(s, 0), to.row(row));
        for_spans!(S, to.len(), |span| to.store(s, span, [value; _]));
    }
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
