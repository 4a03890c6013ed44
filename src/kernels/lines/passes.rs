//! The vector loops over one chunk, along its lines or across them.

use super::Normaliser;
use crate::simd::{Isa, MAX_LANES, Simd, dispatch, each, hidden};
use crate::tensor::{Format, Matrix, MatrixMut, Row, RowMut, Span, for_spans};

/// The most lines in a tile.
pub const MAX_LINES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Centre,
    Terms,
    /// The terms without their sums, where they could not be kept.
    TermsAgain,
    Scale,
}

/// What is known of each line of a tile.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Statistics {
    centres: [f32; MAX_LINES],
    shifts: [f32; MAX_LINES],
    scales: [f32; MAX_LINES],
    /// Of the values or the terms, and of the squares: in one chunk, and in all so far.
    partial: [[f32; MAX_LINES]; 2],
    totals: [[f64; MAX_LINES]; 2],
}

// SAFETY: arrays of floats without padding between them, for which any bits will do.
unsafe impl bytemuck::Zeroable for Statistics {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Statistics {}

/// The same steps of each line of a tile. With `across` the matrices have a column for each line, and else a row.
pub struct Chunk<'a> {
    /// Where a pass reads it, it has no cast. That would be a sixth of the loops' code.
    pub input: Matrix<'a>,
    /// A row for each of the input's, padded to whole vectors.
    pub terms: &'a mut [f32],
    pub across: bool,
    /// Whether the lines start here, and whether they end here.
    pub first: bool,
    pub last: bool,
    /// The weight and the bias of each step in f32, and the output, for the last pass.
    pub affine: [Row<'a>; 2],
    pub out: Option<MatrixMut<'a>>,
}

impl<'a> Chunk<'a> {
    #[inline(always)]
    pub fn new(input: Matrix<'a>, terms: &'a mut [f32], across: bool, first: bool, last: bool) -> Self {
        Self { input, terms, across, first, last, affine: [Row::over(&[]); 2], out: None }
    }

    #[inline(always)]
    fn input(&self) -> Matrix<'a> {
        self.input.known_as(Format::plain(self.input.dtype()))
    }

    #[inline(always)]
    fn terms(&mut self) -> MatrixMut<'_> {
        let [rows, cols] = self.input.size();
        MatrixMut::over_f32(self.terms, [rows, cols.next_multiple_of(MAX_LANES)])
    }

    #[inline(always)]
    fn lines(&self) -> usize {
        self.input.size()[usize::from(self.across)]
    }
}

/// Runs a pass over a chunk of lines of `len`.
pub fn run_pass<Op: Normaliser>(isa: Isa, op: &Op, pass: Pass, chunk: &mut Chunk, len: usize, known: &mut Statistics) {
    match pass {
        Pass::Centre => dispatch!(isa, |s| find_centres::<_, Op>(s, chunk, len as f64, known)),
        Pass::Terms | Pass::TermsAgain => {
            let len = (pass == Pass::Terms).then_some(len as f64);
            dispatch!(isa, |s| find_terms(s, op, chunk, len, known))
        }
        Pass::Scale => dispatch!(isa, |s| scale::<_, Op>(s, chunk, known)),
    }
}

/// [`for_spans`] by four vectors. Portable loops take two, unless they sum `moments`: exponentials would not fit the registers, and
/// the last pass has no chains to wait for.
macro_rules! for_turns {
    ($simd:ty, $moments:expr, $len:expr, |$span:ident| $body:expr) => {
        if const { <$simd>::SPECIALISES || $moments } {
            for_spans!($simd, $len, by 4, |$span| $body)
        } else {
            for_spans!($simd, $len, by 2, |$span| $body)
        }
    };
}

/// Runs the body on the [`Statistics`] of so many lines, and on to a whole block of them. The compiler makes a vector of each block, and
/// would add unrolled loops and their remainders for a count that it could see.
macro_rules! for_lines {
    ($lines:expr, |$line:ident| $body:block) => {{
        const BLOCK: usize = 8;
        let mut first = 0;
        while first < $lines {
            for $line in (0..BLOCK).map(|at| (first & (MAX_LINES - BLOCK)) + at) $body
            first = hidden!(reg, first + BLOCK);
        }
    }};
}

/// The values of a span, with `filler` in the lanes beyond it.
#[inline(always)]
fn filled<S: Simd, const N: usize>(s: S, span: Span<N>, values: [S::F; N], filler: S::F) -> [S::F; N] {
    const INDICES: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    if N > 1 || span.len(s) == S::LANES {
        return values;
    }
    let [indices] = Row::over(&INDICES).load(s, Span::full(0));
    [s.select(s.greater(s.splat(INDICES[span.len(s)]), indices), values[0], filler); N]
}

/// The whole vectors that hold a span, in a padded row.
#[inline(always)]
fn padded<const N: usize>(span: Span<N>) -> Span<N> {
    Span::full(span.at())
}

/// Adds values, or takes the larger. A NaN that is dropped here comes back among the terms.
#[inline(always)]
fn join<S: Simd>(s: S, adds: bool, values: S::F, so_far: S::F) -> S::F {
    if adds { s.add(so_far, values) } else { s.max(values, so_far) }
}

/// Joins four vectors or two, or passes one through.
#[inline(always)]
fn join_all<S: Simd, const N: usize>(s: S, adds: bool, values: [S::F; N]) -> S::F {
    match values[..] {
        [a, b, c, d] => join(s, adds, join(s, adds, a, b), join(s, adds, c, d)),
        [a, b] => join(s, adds, a, b),
        _ => values[0],
    }
}

#[inline(always)]
fn find_centres<S: Simd, Op: Normaliser>(s: S, chunk: &Chunk, len: f64, known: &mut Statistics) {
    let (input, lines) = (chunk.input(), chunk.lines());
    let nothing = s.splat(if Op::MOMENTS { 0.0 } else { f32::NEG_INFINITY });
    if chunk.across {
        for_turns!(S, Op::MOMENTS, lines, |span| {
            let mut so_far = span.vectors([nothing; _]);
            for step in 0..input.rows().size {
                let values = input.row(step).load(s, span);
                so_far = each!(s, |i| join(s, Op::MOMENTS, values[i], so_far[i]));
            }
            RowMut::over_mut(&mut known.partial[0]).store(s, padded(span), so_far);
        });
    } else {
        for line in 0..lines {
            let (row, mut so_far) = (input.row(line), nothing);
            for_turns!(S, Op::MOMENTS, row.len(), |span| {
                let values = row.load(s, span);
                let values = if Op::MOMENTS { values } else { filled(s, span, values, nothing) };
                so_far = join(s, Op::MOMENTS, join_all(s, Op::MOMENTS, values), so_far);
            });
            known.partial[0][line] = if Op::MOMENTS { s.sum(so_far) } else { s.largest(so_far) };
        }
    }
    let per_element = 1.0 / len;
    let is_first = chunk.first;
    for_lines!(lines, |line| {
        let (found, total, centre) = (known.partial[0][line], &mut known.totals[0][line], &mut known.centres[line]);
        if Op::MOMENTS {
            *total = f64::from(found) + if is_first { 0.0 } else { *total };
            *centre = (*total * per_element) as f32;
        } else {
            *centre = if is_first | (found > *centre) { found } else { *centre };
        }
    });
}

/// Stores the terms. Given the length of a line, it also sums them, and finds the factors after the last chunk.
#[inline(always)]
fn find_terms<S: Simd, Op: Normaliser>(s: S, op: &Op, chunk: &mut Chunk, len: Option<f64>, known: &mut Statistics) {
    let (input, lines, across) = (chunk.input(), chunk.lines(), chunk.across);
    let terms = chunk.terms();
    if across {
        for_turns!(S, Op::MOMENTS, lines, |span| {
            let centres = Row::over(&known.centres).load(s, padded(span));
            let [mut sums, mut squares] = [span.vectors([s.zero(); _]); 2];
            for step in 0..input.rows().size {
                let values = input.row(step).load(s, span);
                let values = each!(s, |i| Op::term(s, s.sub(values[i], centres[i])));
                terms.row(step).store(s, padded(span), values);
                sums = each!(s, |i| s.add(sums[i], values[i]));
                squares = each!(s, |i| s.mul_add(values[i], values[i], squares[i]));
            }
            RowMut::over_mut(&mut known.partial[0]).store(s, padded(span), sums);
            if Op::MOMENTS {
                RowMut::over_mut(&mut known.partial[1]).store(s, padded(span), squares);
            }
        });
    } else {
        for line in 0..lines {
            let (row, terms, centre) = (input.row(line), terms.row(line), s.splat(known.centres[line]));
            let (mut sum, mut squares) = (s.zero(), [s.zero(); 4]);
            for_turns!(S, Op::MOMENTS, row.len(), |span| {
                let values = row.load(s, span);
                let values = filled(s, span, each!(s, |i| Op::term(s, s.sub(values[i], centre))), s.zero());
                terms.store(s, padded(span), values);
                sum = s.add(sum, join_all(s, true, values));
                for i in 0..values.len() {
                    squares[i] = s.mul_add(values[i], values[i], squares[i]);
                }
            });
            known.partial[0][line] = s.sum(sum);
            if Op::MOMENTS {
                known.partial[1][line] = s.sum(join_all(s, true, squares));
            }
        }
    }
    let (Some(len), is_first) = (len, chunk.first) else { return };
    for moment in 0..1 + usize::from(Op::MOMENTS) {
        for_lines!(lines, |line| {
            let total = &mut known.totals[moment][line];
            *total = f64::from(known.partial[moment][line]) + if is_first { 0.0 } else { *total };
        });
    }
    if chunk.last {
        // The compiler would leave a block of these scalar.
        for line in 0..lines.min(MAX_LINES) {
            [known.shifts[line], known.scales[line]] = op.factors(known.totals[0][line], known.totals[1][line], len);
        }
    }
}

#[inline(always)]
fn scale<S: Simd, Op: Normaliser>(s: S, chunk: &mut Chunk, known: &Statistics) {
    let (out, across) = (chunk.out.expect("the last pass has an output"), chunk.across);
    // Of one length with the output's rows, so that the loops need not check each.
    let [rows, cols] = out.size();
    let steps = if Op::MOMENTS { out.size()[usize::from(!across)] } else { 0 };
    let [weight, bias] = chunk.affine.map(|row| row.known_f32().shaped([1, steps]).row(0));
    let terms = chunk.terms();
    macro_rules! store {
        ($row:ident, $span:ident, $shift:expr, $scale:expr, $weight:expr, $bias:expr) => {{
            let (terms, shift, scale) = (terms.row($row).load(s, padded($span)), $shift, $scale);
            let values = if Op::MOMENTS {
                let (weight, bias) = ($weight, $bias);
                each!(s, |i| s.mul_add(s.mul(s.sub(terms[i], shift[i]), scale[i]), weight[i], bias[i]))
            } else {
                each!(s, |i| s.mul(terms[i], scale[i]))
            };
            out.row($row).store(s, $span, values);
        }};
    }
    for row in 0..rows {
        if across {
            for_turns!(S, false, cols, |span| {
                let shifts = Row::over(&known.shifts).load(s, padded(span));
                let scales = Row::over(&known.scales).load(s, padded(span));
                store!(row, span, shifts, scales, [weight.splat(s, row); 4], [bias.splat(s, row); 4])
            });
        } else {
            let (shift, scale) = ([s.splat(known.shifts[row]); 4], [s.splat(known.scales[row]); 4]);
            for_turns!(S, false, cols, |span| {
                store!(row, span, shift, scale, weight.load(s, span), bias.load(s, span))
            });
        }
    }
}
