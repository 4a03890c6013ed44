//! The inner loops of max pooling.
#![forbid(unsafe_code)]

use super::{Area, Window};
use crate::dtype::DType;
use crate::kernels::specialised;
use crate::simd::{Isa, Simd, each, enter, with_token};
use crate::tensor::{Format, Matrix, MatrixMut, Span};

/// Writes the largest of the taps in `source` to each pixel of `tile`. Each matrix has a row for each pixel of its
/// area, and the source is not cast.
pub struct Fold<'a> {
    pub source: &'a (Matrix<'a>, Area),
    pub windows: &'a [Window; 2],
    pub target: &'a (MatrixMut<'a>, Area),
    pub tile: &'a Area,
    /// Whether the value that is there counts too.
    pub resumes: bool,
}

impl Fold<'_> {
    pub fn run(&self, isa: Isa) {
        with_token!(isa, |s| self.by_rows(s));
    }

    fn by_rows<S: Simd>(&self, s: S) {
        let planes = self.target.0.cols().size;
        for row in self.tile[0].clone() {
            let mut at = 0;
            while at < planes {
                at += match planes - at {
                    left if const { S::SPECIALISES } && left >= 4 * S::LANES => {
                        enter!(s, self.span(s, row, Span::<4>::full(at)))
                    }
                    left if const { S::SPECIALISES } && left >= 2 * S::LANES => {
                        enter!(s, self.span(s, row, Span::<2>::full(at)))
                    }
                    _ => enter!(s, self.span(s, row, Span::up_to(at, planes))),
                };
            }
        }
    }

    /// Returns how many planes it did.
    #[inline(always)]
    fn span<S: Simd, const N: usize>(&self, s: S, row: usize, span: Span<N>) -> usize {
        let planes = span.at()..span.at() + span.len(s);

        let source = self.source.0.some_cols(planes.clone()).adjacent();
        let target = self.target.0.some_cols(planes).adjacent().known_as(Format::plain(self.target.0.dtype()));
        self.pixels(s, row, span.moved_to(0), source, target);
        span.len(s)
    }

    #[inline(always)]
    fn pixels<S: Simd, const N: usize>(&self, s: S, row: usize, span: Span<N>, source: Matrix, target: MatrixMut) {
        let ([down, across], (from, to)) = (*self.windows, (&self.source.1, &self.target.1));
        let ((top, rows), pitch) = (down.taps(row, &from[0]), from[1].len());
        for col in self.tile[1].clone() {
            let (left, cols) = across.taps(col, &from[1]);
            let out = target.row((row - to[0].start) * to[1].len() + (col - to[1].start));
            let mut most = if self.resumes { out.load(s, span) } else { [s.splat(f32::NEG_INFINITY); N] };
            specialised!(S, source.dtype(), |dtype| {
                let source = source.known_as(Format::plain(dtype));
                for tap_row in 0..rows {
                    let first = (top + tap_row * down.dilation) * pitch + left;
                    for tap_col in 0..cols {
                        let values = source.row(first + tap_col * across.dilation).load(s, span);
                        most = each!(s, |i| s.select(s.is_nan(values[i]), values[i], s.max(values[i], most[i])));
                    }
                }
            });
            out.store(s, span, most);
        }
    }
}
