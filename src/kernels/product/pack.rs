//! Packs the right operand, casting it on the way.
//!
//! A packed block is a run of panels. A panel is [`Engine::panel`] columns wide, or less for the last, and lies group
//! after group along the depth, each group as its columns side by side. Padding is zero.
#![forbid(unsafe_code)]

use super::CHUNK;
use super::engine::{Engine, panel_vectors};
use super::strip::Panels;
use crate::dtype::{DType, with_dtype};
use crate::error::{Result, error};
use crate::kernels::transfer::transfer;
use crate::kernels::transpose::transpose;
use crate::kernels::{pieces, pieces_of};
use crate::parallel::Near;
use crate::process::block::Block;
use crate::simd::{Simd, dispatch, hidden_address, unrolled};
use crate::tensor::{Format, Matrix, MatrixMut, Span};
use std::ops::Range;

/// Rows that go to every panel in turn when rows are packed, so that memory is read in order.
const BAND: usize = 16;
/// The greatest depth of an operand that is kept wider than its dtype.
const SLIM_DEPTH: usize = 8 << 10;

/// Bytes in a packed block of this size.
#[inline(always)]
pub fn packed_bytes(engine: &Engine, dtype: DType, [depth, cols]: [usize; 2]) -> usize {
    engine.padded_depth(depth) * engine.padded_cols(cols) * dtype.size()
}

/// Packs `b`, whose rows run along the depth, as `dtype` at the start of `to`.
pub fn pack(engine: &Engine, b: &Matrix, dtype: DType, to: &mut [u8]) {
    let [depth, cols] = b.size();
    let to = &mut to[..packed_bytes(engine, dtype, [depth, cols])];
    let column = engine.padded_depth(depth) * dtype.size();
    let widens = engine.group == 1 && dtype == DType::F32 && b.cols().stride == 1 && engine.isa.specialises();
    if widens {
        return dispatch!(engine.isa, |s| widen_panels(s, b, to));
    }
    // One column is quicker to scatter.
    let is_thin = |cols: usize| engine.group == 1 && (2..engine.lanes).contains(&cols) && b.rows().stride == 1;
    for cols in pieces(cols, engine.panel) {
        let width = engine.padded_cols(cols.len());
        let stores_vectors = is_thin(cols.len()) || (engine.group > 1 && b.cols().is_contiguous());
        let padded =
            if width > cols.len() && !stores_vectors { 0 } else { (depth & !(engine.depth_unit - 1)) * dtype.size() };
        if padded < column {
            to[cols.start * column..][padded * width..column * width].fill(0);
        }
    }

    let (paired, band) =
        (pair_panels(engine, b, to), if b.cols().stride == 1 && cols > engine.panel { BAND } else { depth });
    // What is left of those is the last panel, and an odd row.
    let parts = if paired == 0 {
        [(0..depth, 0..cols, band), (0..0, 0..0, 1)]
    } else {
        [(0..depth, paired..cols, depth), (depth & !1..depth, 0..paired, 1)]
    };
    for (rows, across) in
        parts.into_iter().flat_map(|(down, across, band)| pieces_of(down, band).map(move |rows| (rows, across.clone())))
    {
        for cols in pieces_of(across, engine.panel) {
            let (from, width) = (b.part(rows.clone(), cols.clone()), engine.padded_cols(cols.len()));
            let panel = &mut to[cols.start * column + rows.start * width * dtype.size()..];
            if is_thin(cols.len()) {
                transpose(
                    engine.isa,
                    &from.transposed(),
                    &MatrixMut::over_mut(panel, dtype, [rows.len(), width], width),
                );
            } else if engine.group == 1 {
                transfer(engine.isa, &from, &MatrixMut::over_mut(panel, dtype, from.size(), width));
            } else {
                let pairs = [rows.len().div_ceil(2), width];
                pack_pairs(engine, &from, &MatrixMut::over_mut(panel, DType::F32, pairs, width));
            }
        }
    }
    if engine.group == 4 {
        for cols in pieces(cols, engine.panel) {
            let width = engine.padded_cols(cols.len());
            zip_pairs(&mut to[cols.start * column..][..width * column], width);
        }
    }
}

/// Widens a packed block of this size from `dtype` to f32.
#[inline(always)]
pub fn widen(engine: &Engine, (from, dtype): (&[u8], DType), [depth, cols]: [usize; 2], to: &mut [u8]) {
    let len = [1, depth * engine.padded_cols(cols)];
    transfer(engine.isa, &Matrix::over(from, dtype, len, 0), &MatrixMut::over_mut(to, DType::F32, len, 0));
}

/// Packs adjacent columns as f32. Their rows are too short to be worth a [`transfer`] each.
#[inline(always)]
fn widen_panels<S: Simd>(s: S, from: &Matrix, to: &mut [u8]) {
    #[inline(always)]
    fn panels<S: Simd, const N: usize>(s: S, from: Matrix, to: &mut [u8]) {
        let ([depth, cols], width) = (from.size(), N * S::LANES);
        let (to, last) = to.split_at_mut(4 * (cols / width * width) * depth);
        let to = MatrixMut::over_mut(to, DType::F32, [cols / width * depth, width], width);
        for rows in pieces(depth, BAND) {
            for panel in 0..cols / width {
                let from = from.part(rows.clone(), panel * width..(panel + 1) * width);
                let to = to.some_rows(panel * depth + rows.start..panel * depth + rows.end);
                for row in 0..rows.len() {
                    to.row(row).store(s, Span::<N>::full(0), from.row(row).load_quickly(s, Span::full(0)));
                }
            }
        }
        let (from, width) = (from.some_cols(cols / width * width..cols), (cols % width).next_multiple_of(S::LANES));
        let to = MatrixMut::over_mut(last, DType::F32, [depth, width], width);
        for rows in pieces(depth, if width > 0 { 4 * BAND } else { depth }) {
            for at in (0..width / S::LANES).map(|vector| vector * S::LANES) {
                let span = Span::up_to(at, from.cols().size);
                for row in rows.clone() {
                    to.row(row).store(s, Span::full(at), from.row(row).load(s, span));
                }
            }
        }
    }
    if const { S::SPECIALISES } {
        with_dtype!(from.dtype(), |DTYPE| {
            let from = from.adjacent().known_as(Format { dtype: DTYPE, rounding: from.format().rounding });
            if const { panel_vectors::<S>() == 4 } { panels::<S, 4>(s, from, to) } else { panels::<S, 2>(s, from, to) }
        });
    }
}

/// Writes each two rows of `from` as one row of words, each of two bf16. `to` goes on to whole vectors, which
/// only adjacent columns fill with zeros.
fn pack_pairs(engine: &Engine, from: &Matrix, to: &MatrixMut) {
    let (isa, [depth, cols]) = (engine.isa, from.size());
    if from.cols().is_contiguous() {
        return dispatch!(isa, |s| interleave_natively(s, from, to));
    }
    let stored_as_bf16 = from.dtype() == DType::Bf16 && from.format().is_plain();
    if let Some(words) = from.transposed().as_words().filter(|_| stored_as_bf16) {
        return transfer(isa, &words.transposed(), &to.some_cols(0..cols));
    }
    // Each column is first made a row of bf16, so that its pairs are words.
    const DEPTH: usize = 256;
    let mut near = Near::new();
    let buffer = &mut near.bytes()[..16 * DEPTH * 2];
    for cols in pieces(cols, 16) {
        for rows in pieces(depth, DEPTH) {
            let even = rows.len().next_multiple_of(2);
            if even > rows.len() {
                buffer.chunks_exact_mut(2 * DEPTH).for_each(|row| row[2 * rows.len()..][..2].fill(0));
            }
            let staged = MatrixMut::over_mut(buffer, DType::Bf16, [cols.len(), even], DEPTH);
            transfer(isa, &from.part(rows.clone(), cols.clone()).transposed(), &staged.some_cols(0..rows.len()));
            let words = staged.reading().as_words().expect("the staged rows are even");
            transfer(isa, &words.transposed(), &to.part(rows.start / 2..(rows.start + even) / 2, cols.clone()));
        }
    }
}

/// The formats that are paired without being widened.
const PAIRED: [Format; 2] = [Format::plain(DType::Bf16), Format { dtype: DType::F32, rounding: DType::Bf16 }];

/// Packs the whole panels of a wide operand as pairs, if it can, and returns their columns. A band of one panel is too short to
/// be worth a [`pack_pairs`].
#[inline(always)]
fn pair_panels(engine: &Engine, b: &Matrix, to: &mut [u8]) -> usize {
    #[inline(always)]
    fn panels<S: Simd, const N: usize>(s: S, from: Matrix, to: &mut [u8], height: usize) {
        let ([depth, cols], width) = (from.size(), N * S::LANES);
        let to = MatrixMut::over_mut(to, DType::F32, [cols / width * height, width], width);
        for pairs in pieces(depth / 2, BAND / 2) {
            for panel in 0..cols / width {
                let from = from.part(2 * pairs.start..2 * pairs.end, panel * width..(panel + 1) * width);
                let to = to.some_rows(panel * height + pairs.start..panel * height + pairs.end);
                for pair in 0..pairs.len() {
                    let (rows, to) = ([&from.row(2 * pair), &from.row(2 * pair + 1)], to.row(pair));
                    unrolled!(N, at most 4, |v| to.store_pairs(s, Span::full(v * S::LANES), rows));
                }
            }
        }
    }
    #[inline(always)]
    fn on<S: Simd>(s: S, from: &Matrix, to: &mut [u8], [height, panel]: [usize; 2]) {
        unrolled!(2, at most 3, |which| if const { S::LANES == 16 } && from.format() == PAIRED[which] {
            let from = from.adjacent().known_as(PAIRED[which]);
            if panel == 4 * S::LANES { panels::<S, 4>(s, from, to, height) } else { panels::<S, 2>(s, from, to, height) }
        });
    }
    let [depth, cols] = b.size();
    let is_whole = engine.group == 2 && engine.padded_depth(depth) == depth && cols > engine.panel;
    if !(is_whole && b.cols().stride == 1 && PAIRED.contains(&b.format())) {
        return 0;
    }
    dispatch!(engine.isa, |s| on(s, b, to, [depth / 2, engine.panel]));
    cols & !(engine.panel - 1)
}

/// Spares the code for a set that has no instruction for pairs.
#[inline(always)]
fn interleave_natively<S: Simd>(s: S, from: &Matrix, to: &MatrixMut) {
    assert!(S::REGISTERS >= 32);
    if const { S::REGISTERS >= 32 } {
        interleave(s, from, to);
    }
}

/// As [`pack_pairs`], from adjacent columns.
#[inline(always)]
pub fn interleave<S: Simd>(s: S, from: &Matrix, to: &MatrixMut) {
    #[inline(always)]
    fn whole<S: Simd>(s: S, from: Matrix, to: MatrixMut) {
        let (cols, mut at) = (from.cols().size, 0);
        while at < cols {
            // Both are cut to one vector first, so that the loop over their rows has little left to check.
            let (from, to) = (from.some_cols(at..cols.min(at + S::LANES)), to.some_cols(at..at + S::LANES));
            for pair in 0..to.rows().size {
                to.row(pair).store_pairs(
                    s,
                    Span::first(0, from.cols().size),
                    [&from.row(2 * pair), &from.row(2 * pair + 1)],
                );
            }
            at = hidden_address(at + S::LANES);
        }
    }
    let (from, to, [depth, cols]) = (from.adjacent(), to.adjacent().known_as(Format::plain(DType::F32)), from.size());
    let done = if PAIRED.contains(&from.format()) { depth / 2 } else { 0 };
    unrolled!(2, at most 3, |which| if from.format() == PAIRED[which] {
        whole(s, from.some_rows(0..2 * done).known_as(PAIRED[which]), to.some_rows(0..done));
    });
    for pair in done..to.rows().size {
        for across in pieces(cols, S::LANES) {
            let span = Span::up_to(across.start, cols);
            let [first] = from.row(2 * pair).load(s, span);
            let [second] = if 2 * pair + 1 < depth { from.row(2 * pair + 1).load(s, span) } else { [s.zero()] };
            to.row(pair).store(s, Span::full(across.start), [s.pair_bf16(first, second)]);
        }
    }
}

/// Turns each two rows of `width` pairs into one row of groups of four.
fn zip_pairs(panel: &mut [u8], width: usize) {
    let mut copy = [[0; 4]; 32];
    for rows in panel.as_chunks_mut::<4>().0.chunks_exact_mut(2 * width) {
        copy[..rows.len()].copy_from_slice(rows);
        for (col, group) in rows.chunks_exact_mut(2).enumerate() {
            group.copy_from_slice(&[copy[col], copy[width + col]]);
        }
    }
}

/// Memory for `count` packed operands of so many `bytes`.
pub fn allocate(bytes: Option<usize>, count: usize) -> Result<Block> {
    let bytes = bytes.and_then(|bytes| bytes.checked_mul(count));
    Block::new(
        bytes.ok_or_else(|| error!(Memory, "a packed copy of the weight is too large"))?,
        "a packed copy of the weight",
    )
}

/// The form of a whole right operand that is packed ahead: a block of all its columns for each [`CHUNK`] of the depth,
/// so that a product of few rows reads it straight through.
#[derive(Clone, Copy)]
pub struct Form {
    pub dtype: DType,
    /// The depth and the columns.
    pub size: [usize; 2],
}

impl Form {
    /// The form of a copy that is kept, of an operand in `dtype`. Slim kernels do not widen, and their operand is small.
    #[inline(always)]
    pub fn lasting(engine: &Engine, dtype: DType, size @ [depth, cols]: [usize; 2]) -> Self {
        let is_slim = depth <= SLIM_DEPTH && engine.slim_rows(cols).is_some();
        Self { dtype: if is_slim { engine.operand() } else { dtype }, size }
    }

    #[inline(always)]
    pub fn bytes(&self, engine: &Engine) -> usize {
        packed_bytes(engine, self.dtype, self.size)
    }

    /// [`Form::bytes`], unless they are too many to count.
    #[inline(always)]
    pub fn checked_bytes(&self, engine: &Engine) -> Option<usize> {
        engine.padded_depth(self.size[0]).checked_mul(engine.padded_cols(self.size[1]))?.checked_mul(self.dtype.size())
    }

    /// What tells a copy in this form from others of the same view.
    #[inline(always)]
    pub fn recipe(&self, engine: &Engine, groups: usize) -> [usize; 4] {
        [self.dtype as usize, engine.panel << 16 | engine.lanes << 8 | engine.depth_unit, self.size[0], groups]
    }

    /// The offset of the block with the chunk `depth`, from the panel that starts at column `col`.
    #[inline(always)]
    pub fn offset(&self, engine: &Engine, depth: &Range<usize>, col: usize) -> usize {
        packed_bytes(engine, self.dtype, [depth.start, self.size[1]])
            + packed_bytes(engine, self.dtype, [depth.len(), col])
    }

    /// Packs `b`, the columns of the operand from `col` on, into the whole operand's `bytes`.
    pub fn pack(&self, engine: &Engine, b: &Matrix, col: usize, bytes: &mut [u8]) {
        for depth in pieces(self.size[0], CHUNK) {
            let offset = self.offset(engine, &depth, col);
            pack(engine, &b.some_rows(depth), self.dtype, &mut bytes[offset..]);
        }
    }

    #[inline(always)]
    pub fn panels<'a>(
        &self,
        engine: &Engine,
        bytes: &'a [u8],
        depth: &Range<usize>,
        cols: &Range<usize>,
    ) -> Panels<'a> {
        Panels::packed(engine, &bytes[self.offset(engine, depth, cols.start)..], self.dtype, [depth.len(), cols.len()])
    }
}
