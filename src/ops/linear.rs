//! A linear layer: `input * transpose(weight) + bias`.

use super::{Call, Layer, Output};
use crate::autocast::Op;
use crate::error::{Result, ensure};
use crate::kernels::product::{Activation, Product, multiply};
use crate::tensor::{Layout, Shape, View};

pub fn linear(call: &mut Call, layer: &Layer, out: &mut Output) -> Result {
    let Layer { input, weight, bias, .. } = *layer;
    let dtypes @ [dtype, _] = layer.dtypes(call, Op::Linear)?;
    ensure!(
        matches!(weight.rank(), 1 | 2),
        Shape,
        "weight has shape {:?}; it must be [out, in] or [in]",
        weight.shape()
    );
    ensure!(input.rank() > 0, Shape, "input has ndim 0, and so shape []; it must be [..., in]");
    ensure!(
        input.shape().last() == weight.shape().last(),
        Shape,
        "input has shape {:?} and weight {:?}, whose last sizes differ; weight must be [out, in], as in PyTorch; \
         for one that is [in, out], use ac_matmul",
        input.shape(),
        weight.shape()
    );
    let (mut shape, has_features) = (*input.shape(), weight.rank() == 2);
    shape.pop();
    if has_features {
        shape.push(weight.shape()[0]);
    }
    if let Some(bias) = bias {
        let fits = Shape::broadcast(&shape, bias.shape()) == Some(shape);
        ensure!(fits, Shape, "bias has shape {:?}, which does not broadcast to the result's, {shape:?}", bias.shape());
    }

    let rank = input.rank().max(2);
    let a = input.cast_with_rank(dtype, rank);
    let b = weight.cast_with_rank(dtype, rank).transposed(rank - 2, rank - 1);
    let bias = bias.map(|bias| as_matrices(bias.cast(dtype), has_features, rank));
    let features = has_features.then(|| shape.len() - 1);
    layer.write(call, dtypes, (&Layout::row_major(&shape), features), out, &|isa, activation, out| {
        let activation = activation.map(|it| it.map(|slope| slope.along(rank - 1, rank)));
        let activation = activation.as_ref().map(Activation::borrowed);
        let product = Product { a: &a, b: &b, bias: bias.as_ref(), activation, dtype };
        if out.rank() == rank {
            multiply(isa, &product, out)
        } else {
            multiply(isa, &product, &as_matrices(*out, has_features, rank))
        }
    })
}

/// A view that broadcasts to the result, with the dimensions that a vector input or weight leaves out put back.
#[inline(always)]
fn as_matrices<A: Copy>(view: View<'_, A>, has_features: bool, rank: usize) -> View<'_, A> {
    if has_features { view } else { view.unsqueezed(view.rank()) }.with_rank(rank)
}
