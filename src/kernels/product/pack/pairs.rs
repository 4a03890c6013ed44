//! Packs bf16 for the instructions that multiply it, whose lanes each take adjacent elements along the depth.

use super::BAND;
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::product::engine::{Engine, panel_vectors};
use crate::kernels::transfer::transfer;
use crate::parallel::Near;
use crate::simd::{Native, Simd, dispatch, hidden_address, unrolled};
use crate::tensor::{Format, Matrix, MatrixMut, Span};

/// Writes each two rows of `from` as one row of words, each of two bf16. `to` goes on to whole vectors, which
/// only adjacent columns fill with zeros.
pub fn pack_pairs(engine: &Engine, from: &Matrix, to: &MatrixMut) {
    let (isa, [depth, cols]) = (engine.isa, from.size());
    if from.cols().is_contiguous() {
        return dispatch!(isa, |s| interleave_natively(s, from, to));
    }
    let stored_as_bf16 = from.dtype() == DType::Bf16 && from.format().is_plain();
    if let Some(words) = from.transposed().as_words().filter(|_| stored_as_bf16) {
        return transfer(isa, &words.transposed(), &to.some_cols(0..cols));
    }
    // Each column is first made a row of bf16, so that its pairs are words.
    let (mut near, height) = (Near::new(), depth.clamp(1, 256).next_multiple_of(2));
    let buffer = near.bytes();
    for cols in pieces(cols, (buffer.len() / (2 * height)) & !15) {
        for rows in pieces(depth, height) {
            let even = rows.len().next_multiple_of(2);
            if even > rows.len() {
                buffer.chunks_exact_mut(2 * even).take(cols.len()).for_each(|row| row[2 * rows.len()..][..2].fill(0));
            }
            let staged = MatrixMut::over_mut(buffer, DType::Bf16, [cols.len(), even], even);
            transfer(isa, &from.part(rows.clone(), cols.clone()).transposed(), &staged.some_cols(0..rows.len()));
            let words = staged.reading().as_words().expect("the staged rows are even");
            transfer(isa, &words.transposed(), &to.part(rows.start / 2..(rows.start + even) / 2, cols.clone()));
        }
    }
}

/// The formats that are paired without being widened.
const PAIRED: [Format; 2] = [Format::plain(DType::Bf16), Format { dtype: DType::F32, rounding: DType::Bf16 }];

/// Packs the whole panels of an operand as pairs, if it can, and returns their columns. A band of one panel is too short to be
/// worth a [`pack_pairs`], which also reads each row in several passes.
#[inline(always)]
pub fn pair_panels(engine: &Engine, b: &Matrix, to: &mut [u8]) -> usize {
    #[inline(always)]
    fn panels<S: Simd>(s: S, from: Matrix, to: &mut [u8]) {
        let ([depth, cols], width) = (from.size(), panel_vectors::<S>() * S::LANES);
        let (count, height) = (cols / width, depth.div_ceil(2));
        let to = MatrixMut::over_mut(to, DType::F32, [count * height, width], width);
        for pairs in pieces(depth / 2, BAND / 2) {
            for panel in 0..count {
                let from = from.part(2 * pairs.start..2 * pairs.end, panel * width..(panel + 1) * width);
                let to = to.some_rows(panel * height + pairs.start..panel * height + pairs.end);
                for pair in 0..pairs.len() {
                    let (rows, to) = ([&from.row(2 * pair), &from.row(2 * pair + 1)], to.row(pair));
                    unrolled!(panel_vectors::<S>(), at most 4, |v| to.store_pairs(s, Span::full(v * S::LANES), rows));
                }
            }
        }
    }
    #[inline(always)]
    fn on<S: Simd>(s: S, from: &Matrix, to: &mut [u8]) {
        unrolled!(2, at most 3, |which| if const { S::LANES == 16 } && from.format() == PAIRED[which] {
            panels(s, from.adjacent().known_as(PAIRED[which]), to);
        });
    }
    let [depth, cols] = b.size();
    let is_whole = engine.native.is_some_and(Native::is_pairs) && cols >= engine.panel;
    // The odd row of each further panel would cost more than this gains.
    let is_worth = depth.is_multiple_of(2) || cols <= 2 * engine.panel;
    if !(is_whole && is_worth && b.cols().stride == 1 && PAIRED.contains(&b.format())) {
        return 0;
    }
    dispatch!(engine.isa, |s| on(s, b, to));
    let whole = cols & !(engine.panel - 1);
    // An odd last row is paired with zeros.
    for across in pieces(whole * (depth % 2), engine.panel) {
        let last = &mut to[4 * (across.end * depth.div_ceil(2) - engine.panel)..];
        pack_pairs(
            engine,
            &b.part(depth - 1..depth, across),
            &MatrixMut::over_mut(last, DType::F32, [1, engine.panel], 0),
        );
    }
    whole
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
fn interleave<S: Simd>(s: S, from: &Matrix, to: &MatrixMut) {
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
pub fn zip_pairs(panel: &mut [u8], width: usize) {
    let mut copy = [[0; 4]; 32];
    for rows in panel.as_chunks_mut::<4>().0.chunks_exact_mut(2 * width) {
        copy[..rows.len()].copy_from_slice(rows);
        for (col, group) in rows.chunks_exact_mut(2).enumerate() {
            group.copy_from_slice(&[copy[col], copy[width + col]]);
        }
    }
}
