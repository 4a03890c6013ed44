//! PReLU and its gradients. Usual layouts take [`images`] or [`lines`] to the [`loops`], and the rest the elementwise engine.

mod images;
mod lines;
mod loops;
mod slopes;
mod steps;
#[cfg(test)]
mod tests;

use super::elementwise::{self, Lanewise, Loops, Mapper, Room, Stages, for_each_tile};
use super::stores::Stores;
use crate::simd::{Isa, Simd, dispatch};
use crate::tensor::{Matrix, MatrixMut, View, ViewMut};

/// The most elements and images in a [`small`] matrix. Threads would not share it, and each image is made ready apart.
const SMALL: usize = 32 << 10;
const FEW_IMAGES: usize = 3;
/// How many vectors [`elementwise::few`] does in the time that it takes to make one image ready, and a batch of tiny ones.
const FEW_VECTORS: [usize; 2] = [28, 128];

/// Writes PReLU of the input and the slopes to `out`, on the terms of [`elementwise::map`].
pub fn prelu(isa: Isa, inputs: [&View; 2], out: &ViewMut) {
    let stores = Stores::of(isa, inputs[0], out);
    if let Some(images) = images::Images::of(isa, inputs, out) {
        return images.apply(isa, stores);
    }
    for_each_tile(inputs, out, isa.nanoseconds(Prelu::COST), &|tiles| {
        let (inputs, out) = tiles.matrices(0);
        with_loops(isa, (&inputs, &out), stores, |apply| tiles.for_each(apply));
    });
}

/// Gives `work` the faster loops for these matrices, which it may apply to any parts of them. The two kinds give NaNs
/// different bits, so the choice must not depend on how threads cut the work.
#[inline(always)]
fn with_loops<'a>(
    isa: Isa,
    (inputs, out): (&[Matrix; 2], &MatrixMut),
    stores: Stores,
    work: impl FnOnce(&mut dyn FnMut(&[Matrix<'a>; 2], &MatrixMut)),
) {
    if lines::suits(isa, inputs, out) {
        let mut room = Room::<2>::new();
        let mut stages = Stages::new(&mut room);
        work(&mut |inputs, out| lines::apply(isa, inputs, out, stores, &mut stages));
    } else {
        Mapper::with::<2>(isa, |mapper| work(&mut |inputs, out| mapper.apply(&Prelu, inputs, out)));
    }
}

/// Whether [`small`] is the faster way for a matrix of this size, which holds so many `images`.
#[inline(always)]
pub fn is_small(isa: Isa, size @ [rows, cols]: [usize; 2], images: usize) -> bool {
    (images <= FEW_IMAGES && rows * cols <= SMALL) || vectors(isa, size) <= FEW_VECTORS[1]
}

#[inline(always)]
fn vectors(isa: Isa, [rows, cols]: [usize; 2]) -> usize {
    rows * ((cols + isa.lanes() - 1) >> isa.lanes().ilog2())
}

/// PReLU of a dense matrix, on this thread. `slopes` is a row with one value or one for each column, or else a column that
/// repeats down the rows.
#[inline(always)]
pub fn small(isa: Isa, input: Matrix, slopes: Matrix, out: MatrixMut) {
    let ([rows, cols], count) = (out.size(), slopes.rows().size);
    let (height, mut top) = (if count == 1 { rows } else { count }, 0);
    while top < rows {
        let inputs = [input.some_rows(top..top + height), slopes.broadcast([height, cols])];
        let out = out.some_rows(top..top + height);
        top += height;
        if vectors(isa, [height, cols]) <= FEW_VECTORS[0] {
            dispatch!(isa, |s| elementwise::few(s, &Prelu, &inputs, &out));
        } else {
            one_tile(isa, &inputs, &out);
        }
    }
}

/// PReLU of any matrices of one size, on this thread. It is apart, so that fewer elements do not pay for its stack frame.
#[inline(never)]
pub fn one_tile(isa: Isa, inputs: &[Matrix; 2], out: &MatrixMut) {
    with_loops(isa, (inputs, out), Stores::Plain, |apply| apply(inputs, out));
}

/// Of the input and the weight.
pub struct Prelu;

impl Lanewise<2> for Prelu {
    const WHOLE: usize = 1;

    #[inline(always)]
    fn apply<S: Simd>(&self, s: S, [x, weight]: [S::F; 2]) -> S::F {
        InputGradient.apply(s, [x, x, weight])
    }
}

/// Of the output's gradient, the input and the weight.
pub struct InputGradient;

impl Lanewise<3> for InputGradient {
    const WHOLE: usize = 2;

    #[inline(always)]
    fn apply<S: Simd>(&self, s: S, [gradient, x, weight]: [S::F; 3]) -> S::F {
        s.mul_unless_positive(x, gradient, weight)
    }
}

/// One element's share of the weight's gradient, of the input and the output's gradient.
pub struct WeightGradient;

impl Lanewise<2> for WeightGradient {
    const LOOPS: Loops = Loops::WIDENING;
    const WHOLE: usize = 2;

    #[inline(always)]
    fn apply<S: Simd>(&self, s: S, [x, gradient]: [S::F; 2]) -> S::F {
        s.select(s.greater(x, s.zero()), s.zero(), s.mul(x, gradient))
    }
}
