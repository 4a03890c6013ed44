//! Concatenation.

use super::output::Reads;
use super::{Call, Output};
use crate::autocast::Op;
use crate::error::{Result, ensure, error};
use crate::kernels::copy::copy;
use crate::simd::unbounded;
use crate::tensor::{Layout, Shape, View, dim_index};

/// As in PyTorch, an input of shape `[0]` goes with any other.
fn is_placeholder(input: &View) -> bool {
    **input.shape() == [0]
}

/// The result's shape, and the dimension that `dim` names.
fn joined_shape(inputs: &[View], dim: i32) -> Result<(Shape, usize)> {
    let mut parts = inputs.iter().enumerate().filter(|(_, input)| !is_placeholder(input));
    let Some((leader, first)) = parts.next() else { return Ok((Shape::of(&[0]), 0)) };
    ensure!(first.rank() > 0, Shape, "inputs[{leader}] is a scalar; give it a dimension with ac_tensor_reshape");
    let (mut shape, dim) = (*first.shape(), dim_index(dim, first.rank())?);
    for (index, input) in parts {
        let found = input.shape();
        ensure!(
            found.len() == shape.len()
                && (0..unbounded(&shape).len()).all(|each| each == dim || found[each] == shape[each]),
            Shape,
            "inputs[{index}] has shape {found:?} but inputs[{leader}] has {:?}; they may differ only in dimension {dim}",
            first.shape()
        );
        shape[dim] = (shape[dim].checked_add(found[dim]))
            .ok_or_else(|| error!(Argument, "the sum of the inputs' sizes in dimension {dim} overflows"))?;
    }
    Ok((shape, dim))
}

pub fn cat(call: &mut Call, inputs: &[View], dim: i32, out: &mut Output) -> Result {
    ensure!(!inputs.is_empty(), Argument, "count is 0; there must be at least one input");
    let cast = call.autocast_each(Op::Cat, inputs.iter().map(|input| ("an input", input)))?;
    let dtype = inputs.iter().fold(cast.dtype(&inputs[0]), |widest, input| widest.widest(cast.dtype(input)));
    let (shape, dim) = joined_shape(inputs, dim)?;
    let layout = Layout::ordered_like(&shape, inputs.iter().map(View::layout));
    out.write(call, dtype, &layout, Reads::Each(inputs), |isa, out| {
        let mut start = 0;
        for input in inputs.iter().filter(|input| !input.is_empty()) {
            let end = start + input.shape()[dim];
            copy(isa, &cast.apply(input), &out.narrowed(dim, start..end));
            start = end;
        }
        Ok(())
    })
}
