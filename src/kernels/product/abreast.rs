//! One row against a right operand of a few vectors, which lies across the depth.
//!
//! A tile over so few columns would wait for each multiply-add of its chains. This cuts the operand into pieces, each a chunk
//! deep and up to two vectors wide, and runs several abreast. A frozen weight keeps its chunks, and so its order.
#![forbid(unsafe_code)]

use super::CHUNK;
use super::engine::Engine;
use super::finish::Finish;
use super::mend::{loses_infinities, mend};
use super::micro_abreast::{ABREAST, MAX_COLS, Run};
use super::pack::Form;
use crate::dtype::DType;
use crate::kernels::transfer::transfer;
use crate::kernels::{pieces, pieces_of};
use crate::parallel::{Near, carve};
use crate::simd::Isa;
use crate::tensor::{Format, Matrix, MatrixMut};
use std::ops::Range;

/// Shorter chains never repay the start of a run.
pub const SHORTEST: usize = 96;

/// The engine for `a` by `b` in `dtype`, if this is the faster way.
#[inline(always)]
pub fn engine_for(isa: Isa, dtype: DType, [a, b]: [&Matrix; 2], frozen: bool) -> Option<Engine> {
    let size @ [depth, cols] = b.size();
    if a.rows().size != 1 || depth < SHORTEST || cols > MAX_COLS {
        return None;
    }
    let engine = if frozen { Engine::new(isa, dtype, size) } else { Engine::widening(isa) };
    let is_readable = frozen || (b.cols().stride == 1 && engine.can_read(b.format()) && cols >= engine.lanes);
    let fits = cols <= 2 * ABREAST * engine.lanes && engine.in_vectors && isa.specialises();
    (is_readable && fits && beats_tiles(&engine, b, frozen)).then_some(engine)
}

/// By a rough count of cycles, where a step of a tile takes four.
#[inline(always)]
fn beats_tiles(engine: &Engine, b: &Matrix, frozen: bool) -> bool {
    const PLANNING: usize = 1000;
    const STARTING: usize = 1000;
    /// Beyond this depth the two above count for nothing. An expanded one could overflow the count.
    const DEEP: usize = 1 << 20;
    let (depth, cols) = (b.rows().size.min(DEEP), b.cols().size);
    let width = engine.padded_cols(cols);
    let vectors = width >> engine.lanes.ilog2();
    let passes = if width <= engine.panel { 1 } else { vectors.count_ones() as usize };
    let packs = !frozen && (width > cols || !b.format().is_plain());
    let steps = (vectors.div_ceil(2) * depth / ABREAST).max(if frozen { depth.min(CHUNK) } else { 0 });
    4 * (passes + 2 * usize::from(packs)) * depth + if depth > CHUNK { PLANNING } else { 0 } > 5 * steps + STARTING
}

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

/// Finishes a product on [its engine](engine_for).
pub fn multiply(engine: &Engine, a: &Matrix, b: Right, finish: &Finish) {
    let ([depth, own], mut near) = (b.matrix.size(), Near::new());
    let cols = if b.copy.is_some() { engine.padded_cols(own) } else { own };
    let width = if cols < 2 * engine.lanes { engine.lanes } else { 2 * engine.lanes };
    let (format, chunk) = match b.copy {
        Some((form, _)) => (Format::plain(form.dtype), CHUNK),
        // As many chunks as fill a run, if they are not too long.
        None => {
            let halvings = usize::from(cols <= width) + usize::from(cols <= 2 * width);
            (b.matrix.format(), CHUNK.min(((depth - 1) >> halvings) + 1))
        }
    };
    let (mut run, stage) = (Run::new(engine, format, width), carve(&mut near.bytes(), 4 * ABREAST * CHUNK));
    for span in pieces(depth, ABREAST * chunk) {
        let words = ready(engine, &a.some_cols(span.clone()), stage);
        let mut run = run.pieces();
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
        mend(a, (b.matrix, 0..depth), run.totals(), 0);
    }
    finish.all(engine.isa, &MatrixMut::over_f32(run.totals(), [1, MAX_COLS]));
}

/// The row `a` as words.
#[inline(always)]
fn ready<'a>(engine: &Engine, a: &Matrix<'a>, stage: &'a mut [u8]) -> Matrix<'a> {
    if a.format() == Format::plain(DType::F32) && a.cols().is_contiguous() && engine.group == 1 {
        return *a;
    }
    let (len, dtype) = (a.cols().size, engine.operand());
    if engine.padded_depth(len) > len {
        stage[len * dtype.size()..][..dtype.size()].fill(0);
    }
    transfer(engine.isa, a, &MatrixMut::over_mut(stage, dtype, [1, len], 0));
    Matrix::over(stage, DType::F32, [1, engine.padded_depth(len) >> engine.group.ilog2()], 0)
}
