//! Up to four rows against a right operand of a few vectors, which lies across the depth.
//!
//! A tile over so few columns would wait for each multiply-add of its chains. This cuts the operand into pieces, each a chunk
//! deep and up to two vectors wide, and runs several abreast. A frozen weight keeps its chunks, and so its order.

mod limits;
mod micro;

pub use limits::{SHORTEST, engine_for_one_row, engine_for_rows};

use super::CHUNK;
use super::engine::Engine;
use super::finish::Finish;
use super::mend::{loses_infinities, mend};
use super::pack::Form;
use crate::dtype::DType;
use crate::kernels::transfer::transfer;
use crate::kernels::{pieces, pieces_of};
use crate::parallel::Near;
use crate::tensor::{Format, Matrix, MatrixMut};
use micro::{ABREAST, PITCH, Run};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The right operand, and the copy that is read in its place if it is frozen.
#[derive(Clone, Copy)]
pub struct Right<'a> {
    pub matrix: &'a Matrix<'a>,
    pub copy: Option<(Form, &'a [u8])>,
}

impl<'a> Right<'a> {
    /// A row for each word of a chunk's `terms`. If the columns start in an earlier panel than they end in, the first
    /// ones hold other values, which the kernel skips.
    #[inline(always)]
    fn piece(&self, engine: &Engine, terms: &Range<usize>, cols: Range<usize>) -> Matrix<'a> {
        let Some((form, bytes)) = self.copy else { return self.matrix.part(terms.clone(), cols) };
        let word = if engine.group == 1 { form.dtype } else { DType::F32 };
        let panel = (cols.end - 1) & !(engine.panel - 1);
        let start = form.offset(engine, terms, panel) + cols.start * word.size() - panel * word.size();
        let size = [engine.padded_depth(terms.len()) >> engine.group.ilog2(), cols.len()];
        Matrix::over(&bytes[start..], word, size, engine.panel.min(engine.padded_cols(form.size[1]) - panel))
    }
}

/// Finishes a product on its engine: that [for one row](engine_for_one_row), or [for several](engine_for_rows).
pub fn multiply(engine: &Engine, a: &Matrix, b: Right, finish: &Finish) {
    let (rows, [depth, own], mut near) = (a.rows().size, b.matrix.size(), Near::new());
    let cols = if b.copy.is_some() { engine.padded_cols(own) } else { own };
    let width = if cols < 2 * engine.lanes { engine.lanes } else { 2 * engine.lanes };
    let format = b.copy.map_or(b.matrix.format(), |(form, _)| Format::plain(form.dtype));
    let mut room = [MaybeUninit::uninit(); _];
    let mut run = Run::new(engine, format, [rows, width], &mut room);
    // A plain operand has as many chunks as fill a run, if they are not too long.
    let halvings = usize::from(cols <= width) + usize::from(cols <= 2 * width && run.abreast() == ABREAST);
    let chunk = if b.copy.is_some() { CHUNK } else { CHUNK.min(((depth - 1) >> halvings) + 1) };
    for span in pieces(depth, run.abreast() * chunk) {
        let words = ready(engine, &a.some_cols(span.clone()), near.bytes());
        let mut run = run.pieces(words.row_step());
        for terms in pieces_of(span.clone(), chunk) {
            let words = words.some_cols((terms.start - span.start) >> engine.group.ilog2()..words.cols().size);
            // The last piece overlaps the one before.
            for own in pieces(cols, width) {
                run.push(&words, &b.piece(engine, &terms, own.end - width..own.end), own);
            }
        }
        run.finish();
    }
    if loses_infinities(format) {
        mend(a, (b.matrix, 0..depth), run.totals(), PITCH);
    }
    finish.all(engine.isa, &MatrixMut::over_f32(run.totals(), [rows, PITCH]));
}

/// The rows of `a` as words.
#[inline(always)]
fn ready<'a>(engine: &Engine, a: &Matrix<'a>, stage: &'a mut [u8]) -> Matrix<'a> {
    if a.format() == Format::plain(DType::F32) && a.cols().is_contiguous() && engine.group == 1 {
        return *a;
    }
    let ([rows, len], dtype) = (a.size(), engine.operand());
    let (padded, size) = (engine.padded_depth(len), dtype.size());
    for row in 0..if padded > len { rows } else { 0 } {
        stage[(row * padded + len) * size..][..size].fill(0);
    }
    transfer(engine.isa, a, &MatrixMut::over_mut(stage, dtype, [rows, len], padded));
    let words = padded >> engine.group.ilog2();
    Matrix::over(stage, DType::F32, [rows, words], words)
}
