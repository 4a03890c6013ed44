//! From sums to outputs: the earlier chunks' total, the bias, a fused PReLU, and the one rounding.
#![forbid(unsafe_code)]

use crate::dtype::{DType, with_dtype};
use crate::kernels::elementwise::Lanewise;
use crate::kernels::prelu::Prelu;
use crate::kernels::transfer::{transfer, transfer_short};
use crate::simd::{Isa, MAX_LANES, Simd, dispatch, each, enter};
use crate::tensor::{CHANNEL, Format, Matrix, MatrixMut, Row, Span, ViewMut, for_spans};
use std::ops::Range;

/// The most rows that do not repay making each span of columns ready.
const FEW_ROWS: usize = 8;

/// A PReLU on a product's result, with the slopes in a view or a matrix.
#[derive(Clone, Copy)]
pub struct Activation<T> {
    pub slope: T,
    /// The dtype that the product would be stored in, and the one that PReLU would then cast it to.
    pub roundings: [DType; 2],
}

impl<T> Activation<T> {
    #[inline(always)]
    pub fn map<U>(&self, change: impl FnOnce(&T) -> U) -> Activation<U> {
        Activation { slope: change(&self.slope), roundings: self.roundings }
    }

    #[inline(always)]
    pub fn borrowed(&self) -> Activation<&T> {
        Activation { slope: &self.slope, roundings: self.roundings }
    }
}

/// Whether PReLU is faster as a pass over `out` than as an [`Activation`], whose tiles go through a buffer and are rounded twice.
/// Only AVX2 has been found so. With channels first, f32 takes that buffer anyway.
pub fn is_faster_apart(isa: Isa, out: &ViewMut) -> bool {
    const CACHED: usize = 16 << 20;
    let is_buffered = out.dtype() == DType::F32 && out.rank() > 2 && out.axis(CHANNEL).stride != 1;
    isa.lanes() == 8 && out.bytes().len() <= CACHED && !is_buffered
}

/// What becomes of a matrix of sums. The matrices have its size, but that the carry may go on to whole vectors.
#[derive(Clone, Copy)]
pub struct Finish<'a> {
    /// The total of the chunks so far, in f32 with adjacent columns.
    pub carry: Option<Matrix<'a>>,
    pub bias: Option<Matrix<'a>>,
    pub activation: Option<Activation<Matrix<'a>>>,
    pub out: MatrixMut<'a>,
}

impl<'a> Finish<'a> {
    /// Stores the sums as they are.
    #[inline(always)]
    pub fn plain(out: MatrixMut<'a>) -> Self {
        Self { carry: None, bias: None, activation: None, out }
    }

    #[inline(never)]
    pub fn part(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        let part = |matrix: &Matrix<'a>| matrix.part(rows.clone(), cols.clone());
        Self {
            carry: self.carry.as_ref().map(part),
            bias: self.bias.as_ref().map(part),
            activation: self.activation.as_ref().map(|activation| activation.map(part)),
            out: self.out.part(rows.clone(), cols.clone()),
        }
    }

    #[inline(always)]
    pub fn transposed(&self) -> Self {
        Self {
            carry: self.carry.as_ref().map(Matrix::transposed),
            bias: self.bias.as_ref().map(Matrix::transposed),
            activation: self.activation.as_ref().map(|activation| activation.map(Matrix::transposed)),
            out: self.out.transposed(),
        }
    }

    /// Whether a [`super::sink::Sink`] can do it all.
    #[inline(always)]
    pub fn is_simple(&self) -> bool {
        let is_one_row = |bias: &Matrix| bias.rows().stride == 0 || bias.rows().size == 1;
        self.out.cols().is_contiguous() && self.activation.is_none() && self.bias.as_ref().is_none_or(is_one_row)
    }

    /// Whether it would be simple and have no carry, but for a bias with one value for each row, as that of a transposed product is.
    #[inline(always)]
    pub fn has_only_row_biases(&self) -> bool {
        let is_bare = self.out.cols().is_contiguous() && self.activation.is_none() && self.carry.is_none();
        is_bare && self.bias.as_ref().is_some_and(|bias| bias.cols().stride == 0)
    }

    /// Finishes all of `sums`, which it may overwrite. They go on to whole vectors. The output may have any strides.
    pub fn all(&self, isa: Isa, sums: &MatrixMut) {
        let (direct, cols) = (self.out.cols().is_contiguous(), self.out.cols().size);
        let is_bare = self.carry.is_none() && self.activation.is_none();
        let is_few = sums.rows().size <= FEW_ROWS && isa.specialises();
        if direct && is_bare && is_few && self.bias.is_none_or(|bias| bias.cols().stride == 1) {
            return dispatch!(isa, |s| self.by_rows(s, &sums.reading()));
        }
        if direct || self.carry.is_some() || self.bias.is_some() || self.activation.is_some() {
            let first = Finish { out: if direct { self.out } else { sums.some_cols(0..cols) }, ..*self };
            dispatch!(isa, |s| first.by_spans(s, isa, &sums.reading()));
        }
        if !direct {
            transfer(isa, &sums.reading().some_cols(0..cols), &self.out);
        }
    }

    /// With a bias alone, whose columns are adjacent as the output's are, on a set that specialises.
    #[inline(always)]
    fn by_rows<S: Simd>(&self, s: S, sums: &Matrix) {
        for row in 0..if S::SPECIALISES { sums.rows().size } else { 0 } {
            let (sums, bias, out) = (sums.row(row).known_f32(), self.bias.map(|bias| bias.row(row)), self.out.row(row));
            for_spans!(S, out.len(), |span| {
                let values = sums.load(s, Span::full(span.at()));
                out.store(s, span, if let Some(bias) = bias { add(s, values, bias.load(s, span)) } else { values });
            });
        }
    }

    #[inline(always)]
    fn by_spans<S: Simd>(&self, s: S, isa: Isa, sums: &Matrix) {
        let (cols, mut at) = (self.out.cols().size, 0);
        while at < cols {
            at += match cols - at {
                left if const { S::REGISTERS >= 32 } && left >= 4 * S::LANES => {
                    self.span(s, isa, sums, Span::<4>::full(at))
                }
                left if const { S::SPECIALISES } && left >= 2 * S::LANES => {
                    self.span(s, isa, sums, Span::<2>::full(at))
                }
                _ => self.span(s, isa, sums, Span::up_to(at, cols)),
            };
        }
    }

    /// Returns how many columns it finished.
    #[inline(always)]
    fn span<S: Simd, const N: usize>(&self, s: S, isa: Isa, sums: &Matrix, span: Span<N>) -> usize {
        // Each matrix is cut to the span first, so that the loops over its rows have nothing left to check.
        let (rows, at, span, wide) = (sums.rows().size, span.at(), span.moved_to(0), Format::plain(DType::F32));
        let cut = |matrix: &Matrix<'a>| matrix.part(0..rows, at..at + span.len(s));
        let out = self.out.part(0..rows, at..at + span.len(s)).adjacent();
        let sums = sums.some_cols(at..at + N * S::LANES).adjacent().known_as(wide);
        let carry = self.carry.as_ref().map(|carry| cut(carry).adjacent().known_as(wide));
        let (biases, activation) = (self.bias.as_ref().map(cut), self.activation.as_ref().map(|it| it.map(cut)));
        // Adding this leaves every value as it is, and a zero's sign too.
        let (mut bias, mut slope) = ([s.splat(-0.0); N], [s.zero(); N]);
        if let Some(matrix) = &biases {
            bias = load_apart(s, isa, matrix, 0, span);
        }
        if let Some(activation) = &activation {
            slope = load_apart(s, isa, &activation.slope, 0, span);
        }
        let is_steady = |it: &Activation<Matrix>| it.slope.rows().stride == 0 && it.roundings == [out.dtype(); 2];
        let steady = biases.is_none_or(|bias| bias.rows().stride == 0) && activation.as_ref().is_none_or(is_steady);
        if const { S::SPECIALISES } && steady {
            with_dtype!(out.dtype(), |DTYPE| {
                let out = out.known_as(Format::plain(DTYPE));
                for row in 0..rows {
                    let mut values = add(s, total(s, &sums, &carry, row, span), bias);
                    if activation.is_some() {
                        values = prelu(s, s.round(DTYPE, values), slope);
                    }
                    out.row(row).store(s, span, values);
                }
            });
            return span.len(s);
        }
        for row in 0..rows {
            if let Some(matrix) = biases.as_ref().filter(|matrix| matrix.rows().stride != 0) {
                bias = load_any(s, isa, matrix, row, span);
            }
            let mut values = add(s, total(s, &sums, &carry, row, span), bias);
            if let Some(Activation { slope: matrix, roundings }) = &activation {
                if matrix.rows().stride != 0 {
                    slope = load_any(s, isa, matrix, row, span);
                }
                values = s.round(roundings[0], values);
                if roundings[1] != roundings[0] {
                    values = s.round(roundings[1], values);
                }
                values = prelu(s, values, slope);
            }
            out.row(row).store(s, span, values);
        }
        span.len(s)
    }
}

/// The first row of a bias, in f32 at the start of `room`.
#[inline(never)]
pub fn widen_bias<'a>(isa: Isa, bias: &Matrix, room: &'a mut [f32]) -> &'a [f32] {
    transfer_short(isa, &bias.some_rows(0..1), &MatrixMut::over_f32(room, [1, bias.cols().size]));
    room
}

#[inline(always)]
pub fn add<S: Simd, const N: usize>(s: S, a: [S::F; N], b: [S::F; N]) -> [S::F; N] {
    each!(s, |i| s.add(a[i], b[i]))
}

#[inline(always)]
fn prelu<S: Simd, const N: usize>(s: S, values: [S::F; N], slopes: [S::F; N]) -> [S::F; N] {
    each!(s, |i| Prelu.apply(s, [values[i], slopes[i]]))
}

/// A row of the sums with that of the earlier chunks.
#[inline(always)]
fn total<S: Simd, const N: usize>(s: S, sums: &Matrix, carry: &Option<Matrix>, row: usize, span: Span<N>) -> [S::F; N] {
    // The sums were just stored as whole vectors, and only a load of the same can take them from the store buffer.
    let sums = sums.row(row).load(s, Span::full(0));
    match carry {
        Some(carry) => add(s, carry.row(row).load(s, span), sums),
        None => sums,
    }
}

/// A row with any stride, which is one span. That of a transposed product's bias is one value, which is not worth a call.
#[inline(always)]
fn load_any<S: Simd, const N: usize>(s: S, isa: Isa, matrix: &Matrix, row: usize, span: Span<N>) -> [S::F; N] {
    match matrix.cols().stride {
        0 => [matrix.element(row, 0).splat(s, 0); N],
        _ => load_apart(s, isa, matrix, row, span),
    }
}

/// The same in a function of its own.
#[inline(always)]
fn load_apart<S: Simd, const N: usize>(s: S, isa: Isa, matrix: &Matrix, row: usize, span: Span<N>) -> [S::F; N] {
    #[inline(never)]
    fn apart<S: Simd, const N: usize>(s: S, isa: Isa, matrix: Matrix, row: usize, span: Span<N>) -> [S::F; N] {
        enter!(
            s,
            match matrix.cols() {
                cols if cols.is_contiguous() => matrix.row(row).load(s, span),
                cols if cols.stride == 0 => [matrix.element(row, 0).splat(s, 0); N],
                _ => Row::over(&gather(isa, &matrix, row)).load(s, Span::full(0)),
            }
        )
    }
    apart(s, isa, *matrix, row, span)
}

#[cold]
#[inline(never)]
fn gather(isa: Isa, matrix: &Matrix, row: usize) -> [f32; 4 * MAX_LANES] {
    let (mut values, row) = ([0.0; _], &matrix.some_rows(row..row + 1));
    transfer(isa, row, &MatrixMut::over_f32(&mut values, row.size()));
    values
}
