//! Applies a function to one tile.
//!
//! The vector loop takes rows whose elements are adjacent or all the same. Any other operand is first staged as f32.
//! So are those that keep short rows from being joined into one, such as PReLU's weight over 7 x 7 planes or over 28
//! channels; a staged operand that has not moved since the last tile is not staged again.
#![forbid(unsafe_code)]

use super::Lanewise;
use crate::kernels::transfer::transfer;
use crate::simd::{Isa, Simd, dispatch, each, unrolled};
use crate::tensor::{Axis, Matrix, MatrixMut, Row, Span, for_spans};

/// Elements of staging space, shared by a tile's operands: half of a small first-level cache.
pub const STAGE: usize = 4096;
/// Fewer elements than this do not repay staging that is not needed.
const WORTH_JOINING: usize = 512;

/// Whether a row this long spends much of its time on its last, partial vectors.
#[inline(always)]
pub fn is_short(cols: usize) -> bool {
    cols < 128 || (cols < 512 && !cols.is_multiple_of(64))
}

#[repr(align(64))]
struct Stage([f32; STAGE]);

/// Where a staged operand came from, and the offset in the stage that it went to.
#[derive(Clone, Copy, PartialEq)]
struct Staged(usize, [Axis; 2], usize);

/// One thread's state for one operation.
pub struct Mapper<const N: usize> {
    isa: Isa,
    stage: Option<Stage>,
    staged: [Option<Staged>; N],
}

impl<const N: usize> Mapper<N> {
    #[inline(always)]
    pub fn new(isa: Isa) -> Self {
        Self { isa, stage: None, staged: [None; N] }
    }

    /// A tile with an operand whose columns are not adjacent must leave room in the stage for all such operands.
    #[inline(always)]
    pub fn apply<Op: Lanewise<N>>(&mut self, op: &Op, inputs: &[Matrix; N], out: &MatrixMut) {
        let (isa, [rows, cols]) = (self.isa, out.size());
        let run = |inputs: &[Matrix; N], out: &MatrixMut| dispatch!(isa, |s| by_rows(s, op, inputs, out));
        let joins = rows > 1 && is_short(cols) && rows * cols >= WORTH_JOINING && out.rows().stride == cols as isize;
        if !joins && out.cols().is_contiguous() && inputs.iter().all(is_direct) {
            run(inputs, out);
        } else {
            self.apply_staged(joins, *inputs, out, &run);
        }
    }

    fn apply_staged(
        &mut self,
        joins: bool,
        inputs: [Matrix; N],
        out: &MatrixMut,
        run: &dyn Fn(&[Matrix; N], &MatrixMut),
    ) {
        let (isa, size) = (self.isa, out.size());
        let room = (size[0] * size[1]).next_multiple_of(16);
        let hinders = |input: &Matrix| !input.flattened().is_some_and(|flat| is_direct(&flat));
        let joins = joins && inputs.iter().filter(|input| hinders(input)).count() * room <= STAGE;
        let mut stage = &mut self.stage.get_or_insert_with(|| Stage([0.0; STAGE])).0[..];
        let mut next_buffer = || {
            let offset = STAGE - stage.len();
            (offset, MatrixMut::over_f32(stage.split_off_mut(..room).expect("tiles fit the stage"), size))
        };
        let mut inputs = inputs;
        for (input, staged) in inputs.iter_mut().zip(&mut self.staged) {
            let earlier = staged.take();
            if if joins { hinders(input) } else { !is_direct(input) } {
                let (offset, buffer) = next_buffer();
                *staged = Some(Staged(input.data().addr(), [input.rows(), input.cols()], offset));
                if *staged != earlier {
                    transfer(isa, input, &buffer);
                }
                *input = buffer.reading();
            }
        }
        if !out.cols().is_contiguous() {
            let buffer = next_buffer().1;
            run(&inputs, &buffer);
            transfer(isa, &buffer.reading(), out);
        } else if joins {
            let flat = "a joined operand is dense or constant";
            run(&inputs.map(|input| input.flattened().expect(flat)), &out.flattened().expect(flat));
        } else {
            run(&inputs, out);
        }
    }
}

#[inline(always)]
fn is_direct(input: &Matrix) -> bool {
    input.cols().is_contiguous() || input.cols().stride == 0
}

#[derive(Clone, Copy)]
struct Operand<'a, S: Simd> {
    row: Option<Row<'a>>,
    constant: S::F,
}

#[inline(always)]
fn by_rows<S: Simd, const N: usize>(s: S, op: &impl Lanewise<N>, inputs: &[Matrix; N], out: &MatrixMut) {
    for row in 0..out.rows().size {
        let mut operands = [Operand::<S> { row: None, constant: s.zero() }; N];
        unrolled!(N, |i| if inputs[i].cols().is_contiguous() {
            operands[i].row = Some(inputs[i].row(row));
        } else {
            operands[i].constant = inputs[i].element(row, 0).splat(s, 0);
        });
        let out = out.row(row);
        for_spans!(S, out.len(), |span| out.store(s, span, evaluate(s, op, &operands, span)));
    }
}

#[inline(always)]
fn evaluate<S: Simd, const N: usize, const V: usize>(
    s: S,
    op: &impl Lanewise<N>,
    operands: &[Operand<S>; N],
    span: Span<V>,
) -> [S::F; V] {
    let mut values = [[s.zero(); V]; N];
    unrolled!(N, |i| values[i] = match operands[i].row {
        Some(row) => row.load(s, span),
        None => [operands[i].constant; V],
    });
    each!(s, |vector| op.apply(s, each!(s, |i| values[i][vector])))
}
