//! From sums to outputs: the earlier chunks' total, the bias, a fused PReLU, and the one rounding.
#![forbid(unsafe_code)]

use crate::dtype::DType;
use crate::kernels::elementwise::Lanewise;
use crate::kernels::prelu::Prelu;
use crate::kernels::transfer::transfer;
use crate::simd::{Isa, MAX_LANES, Simd, dispatch, each};
use crate::tensor::{Matrix, MatrixMut, Row, Span, for_spans};
use std::ops::Range;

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

/// What becomes of a matrix of sums. All the matrices have its size.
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

    #[inline(always)]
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

    /// Finishes a whole matrix of `sums`, which it may overwrite. The output may have any strides.
    pub fn all(&self, isa: Isa, sums: &MatrixMut) {
        let direct = self.out.cols().is_contiguous();
        if direct || self.carry.is_some() || self.bias.is_some() || self.activation.is_some() {
            let first = Finish { out: if direct { self.out } else { *sums }, ..*self };
            dispatch!(isa, |s| first.tile(s, isa, &sums.reading(), [0, 0]));
        }
        if !direct {
            transfer(isa, &sums.reading(), &self.out);
        }
    }

    /// Finishes the tile of f32 `sums` whose first element is at `corner`. The output's columns are adjacent.
    #[inline(always)]
    pub fn tile<S: Simd>(&self, s: S, isa: Isa, sums: &Matrix, corner: [usize; 2]) {
        if const { S::REGISTERS >= 32 } {
            for_spans!(S, sums.cols().size, 4, |span| self.span(s, isa, sums, corner, span));
        } else {
            for_spans!(S, sums.cols().size, 2, |span| self.span(s, isa, sums, corner, span));
        }
    }

    #[inline(always)]
    fn span<S: Simd, const N: usize>(&self, s: S, isa: Isa, sums: &Matrix, [top, left]: [usize; 2], from: Span<N>) {
        let (to, rows, out) = (from.moved_to(left + from.at()), sums.rows().size, self.out);
        let (mut bias, mut slope) = ([s.zero(); N], [s.zero(); N]);
        for row in 0..rows {
            let mut values = sums.row(row).known_f32().load(s, from);
            if let Some(carry) = &self.carry {
                let carry = carry.row(top + row).known_f32().load(s, to);
                values = each!(s, |i| s.add(carry[i], values[i]));
            }
            if let Some(matrix) = &self.bias {
                if row == 0 || matrix.rows().stride != 0 {
                    bias = load_any(s, isa, matrix, top + row, to);
                }
                values = each!(s, |i| s.add(values[i], bias[i]));
            }
            if let Some(Activation { slope: matrix, roundings }) = &self.activation {
                if row == 0 || matrix.rows().stride != 0 {
                    slope = load_any(s, isa, matrix, top + row, to);
                }
                values = s.round(roundings[0], values);
                if roundings[1] != roundings[0] {
                    values = s.round(roundings[1], values);
                }
                values = each!(s, |i| Prelu.apply(s, [values[i], slope[i]]));
            }
            out.row(top + row).store(s, to, values);
        }
    }
}

/// A span of a row with any stride.
#[inline(always)]
fn load_any<S: Simd, const N: usize>(s: S, isa: Isa, matrix: &Matrix, row: usize, span: Span<N>) -> [S::F; N] {
    if matrix.cols().is_contiguous() {
        matrix.row(row).load(s, span)
    } else if matrix.cols().stride == 0 {
        [matrix.element(row, 0).splat(s, 0); N]
    } else {
        let gathered = gather(isa, &matrix.part(row..row + 1, span.at()..span.at() + span.len(s)));
        Row::over(&gathered).load(s, Span::full(0))
    }
}

#[cold]
fn gather(isa: Isa, row: &Matrix) -> [f32; 4 * MAX_LANES] {
    let mut values = [0.0; _];
    transfer(isa, row, &MatrixMut::over_f32(&mut values, row.size()));
    values
}
