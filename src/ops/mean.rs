//! Means: of a tensor over some dimensions, and of the squared differences of two.

use super::arithmetic::common_shape;
use super::output::Reads;
use super::{Call, Output};
use crate::autocast::Op;
use crate::error::{Result, ensure};
use crate::kernels::pointwise::{Identity, SquaredDifference};
use crate::kernels::reduce::reduce;
use crate::tensor::{Axis, Layout, Shape, View, distinct_dims};

/// Broadcasts the inputs to `shape`, but with size 1 in each dimension that is `averaged` and along which none of them
/// moves. Such a dimension does not change the mean, however long it is.
#[inline(never)]
fn drop_repeats(inputs: &mut [View], shape: &Shape, averaged: &dyn Fn(usize) -> bool) {
    inputs.iter_mut().for_each(|input| *input = input.with_rank(shape.len()));
    let repeats = |dim: usize| averaged(dim) && inputs.iter().all(|input| input.axis(dim).stride == 0);
    let sizes: Shape = (0..shape.len()).map(|dim| if repeats(dim) { shape[dim].min(1) } else { shape[dim] }).collect();
    for input in inputs {
        *input =
            input.restrided(0, (0..sizes.len()).map(|dim| Axis::new(sizes[dim], input.axis(dim).stride)).collect());
    }
}

/// No `dims` mean all of them.
pub fn mean(call: &mut Call, input: &View, dims: &[i32], keepdim: bool, out: &mut Output) -> Result {
    let dtype = call.one_dtype(Op::Mean, &[("input", input)])?;
    let (dims, every) = (distinct_dims(dims, input.rank())?, 0..input.rank());
    let averaged = |dim: usize| dims.is_empty() || dims.has(dim);
    let mut inputs = [input.cast(dtype)];
    drop_repeats(&mut inputs, input.shape(), &averaged);
    let [input] = &inputs;
    let count: usize = every.clone().filter(|&dim| averaged(dim)).map(|dim| input.shape()[dim]).product();
    let size = |dim: usize| if averaged(dim) { keepdim.then_some(1) } else { Some(input.shape()[dim]) };
    let layout = Layout::row_major(&every.clone().filter_map(size).collect());
    out.write(call, dtype, &layout, Reads::Anywhere(&[input]), |isa, out| {
        let out = every.filter(|&dim| size(dim).is_none()).fold(*out, View::unsqueezed);
        reduce(isa, &Identity, [input], count as f64, &out)
    })
}

pub fn mse_loss(call: &mut Call, input: &View, target: &View, out: &mut Output) -> Result {
    let named = [("input", input), ("target", target)];
    let cast = call.autocast(Op::MseLoss, &named)?;
    let shape = common_shape(named)?;
    ensure!(shape.fits(1), Argument, "input and target broadcast to shape {shape:?}, whose extent overflows");
    let mut inputs = [cast.apply(input), cast.apply(target)];
    drop_repeats(&mut inputs, &shape, &|_| true);
    let dtype = cast.dtype(input).widest(cast.dtype(target));
    out.write(call, dtype, &Layout::default(), Reads::Each(&inputs), |isa, out| {
        let count = inputs[0].shape().elements();
        reduce(isa, &SquaredDifference, inputs.each_ref(), count as f64, &out.with_rank(shape.len()))
    })
}
