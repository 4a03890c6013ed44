//! Pooling, norms, softmax and means.

use super::super::descriptor::countable;
use super::super::numbers::{Sum, TINY, UNIT};
use super::*;

pub fn max_pool2d(scope: &Scope, tensor: ac_tensor, params: ac_pool2d_params) -> Option<Expected> {
    let ac_pool2d_params { kernel, stride, padding, dilation, ceil_mode, reserved } = params;
    let in_range = [kernel, stride, padding, dilation].concat().iter().all(|value| (0..1 << 31).contains(value));
    require(in_range && reserved == [0; 4] && (0..2).all(|dim| kernel[dim] > 0 && padding[dim] <= kernel[dim] / 2))?;
    let stride = [0, 1].map(|dim| if stride[dim] == 0 { kernel[dim] } else { stride[dim] });
    let (dilation, input) = (dilation.map(|step| step.max(1)), autocast(scope, AC_OP_MAX_POOL2D, &[tensor])?[0]);
    let (batch, &[channels, height, width]) = input.shape().split_last_chunk()?;
    require(batch.len() <= 1 && channels > 0 && height > 0 && width > 0)?;
    let image = [height, width];
    let outputs = |dim: usize| {
        let [len, kernel, stride, padding, dilation] =
            [image, kernel, stride, padding, dilation].map(|pair| i128::from(pair[dim]));
        let travel = len + 2 * padding - (kernel - 1) * dilation - 1 + if ceil_mode != 0 { stride - 1 } else { 0 };
        let count = travel.div_euclid(stride) + 1;
        let count = count - i128::from(ceil_mode != 0 && (count - 1) * stride >= len + padding);
        i64::try_from(count).ok().filter(|&count| count > 0)
    };
    let shape = [batch, &[channels, outputs(0)?, outputs(1)?]].concat();
    Expected::new(input.dtype, &shape, kernel[0].min(height) * kernel[1].min(width), move |world, index| {
        let (mut at, first) = (index.to_vec(), index.len() - 2);
        let taps = |dim: usize| {
            let [start, step] =
                [index[first + dim] as i128 * stride[dim] as i128 - padding[dim] as i128, dilation[dim] as i128];
            let inside = ((-start).max(0) + step - 1) / step..kernel[dim].into();
            inside.map(move |tap| start + tap * step).take_while(move |&position| position < image[dim].into())
        };
        let mut largest = f64::NEG_INFINITY;
        for (y, x) in taps(0).flat_map(|y| taps(1).map(move |x| (y, x))) {
            (at[first], at[first + 1]) = (y as i64, x as i64);
            let value = input.at(world, &at);
            largest = if value > largest || value.is_nan() { value } else { largest };
        }
        Bounds::Exactly(largest)
    })
}

/// The inputs of a norm after the cast, and its weight and bias, of which those that are `given` come last.
fn norm_inputs(
    scope: &Scope,
    op: ac_op,
    tensors: &[ac_tensor],
    given: [bool; 2],
    eps: f64,
) -> Option<(Vec<Input>, [Option<Input>; 2])> {
    let inputs = autocast(scope, op, tensors)?;
    require(eps >= 0.0 && inputs.iter().all(|input| [inputs[0].dtype, AC_F32].contains(&input.dtype)))?;
    let mut from_end = inputs.iter().rev().copied();
    let [bias, weight] = [given[1], given[0]].map(|is_given| if is_given { from_end.next() } else { None });
    Some((inputs, [weight, bias]))
}

fn affine_at(affine: [Option<Input>; 2], world: &World, index: &[i64]) -> (f64, f64) {
    (affine[0].map_or(1.0, |weight| weight.at(world, index)), affine[1].map_or(0.0, |bias| bias.at(world, index)))
}

pub fn batch_norm(scope: &Scope, tensors: &[ac_tensor], given: [bool; 2], eps: f64) -> Option<Expected> {
    let (inputs, affine) = norm_inputs(scope, AC_OP_BATCH_NORM, tensors, given, eps)?;
    let (input, channels) = (inputs[0], *inputs[0].shape().get(1)?);
    require(inputs[1..].iter().all(|parameter| parameter.shape() == [channels]))?;
    Expected::new(input.dtype, input.shape(), 1, move |world, index| {
        let (x, [mean, variance]) = (input.at(world, index), [1, 2].map(|which| inputs[which].at(world, &index[1..2])));
        let (weight, bias) = affine_at(affine, world, &index[1..2]);
        if eps > 0.0 && (variance + eps).abs() < eps.max(TINY) {
            // As in PyTorch, eps is rounded to f32, which shows if it underflows or a negative variance cancels it.
            return Bounds::Anything;
        }
        let (scale, reach) = (weight / (variance + eps).sqrt(), x.abs() + mean.abs());
        let magnitude = reach * scale.abs() + bias.abs();
        let error = 6.0 * UNIT * magnitude + TINY * reach;
        Bounds::around((x - mean) * scale + bias, error, magnitude + scale.abs() + variance + eps)
    })
}

/// The elements that differ from the one at `index` only in `dims`.
fn line(input: &Input, world: &World, dims: &[usize], index: &[i64]) -> Vec<f64> {
    let mut values = Vec::new();
    for_each_along(input.shape(), dims, &mut index.to_vec(), &mut |at| values.push(input.at(world, at)));
    values
}

pub fn layer_norm(scope: &Scope, tensors: &[ac_tensor], given: [bool; 2], trailing: i32, eps: f64) -> Option<Expected> {
    let (inputs, affine) = norm_inputs(scope, AC_OP_LAYER_NORM, tensors, given, eps)?;
    let input = inputs[0];
    let first = input.rank().checked_sub(usize::try_from(trailing).ok().filter(|&count| count > 0)?)?;
    require(inputs[1..].iter().all(|parameter| parameter.shape() == &input.shape()[first..]))?;
    let dims: Vec<_> = (first..input.rank()).collect();
    Expected::new(input.dtype, input.shape(), count_along(input.shape(), &dims), move |world, index| {
        let values = line(&input, world, &dims, index);
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let squares = values.iter().map(|x| (x - mean).powi(2)).sum::<f64>();
        let variance = squares / values.len() as f64 + eps;
        let (z, (weight, bias)) = ((input.at(world, index) - mean) / variance.sqrt(), affine_at(affine, world, index));
        let magnitude = (z.abs() + 1.0) * weight.abs() + bias.abs();
        if variance > 0.0 && variance < TINY / UNIT {
            return Bounds::Anything; // The squares underflow.
        }
        Bounds::around(
            z * weight + bias,
            24.0 * UNIT * magnitude,
            magnitude + squares + eps + mean.abs() * values.len() as f64,
        )
    })
}

pub fn softmax(scope: &Scope, tensor: ac_tensor, dim: i32) -> Option<Expected> {
    let input = autocast(scope, AC_OP_SOFTMAX, &[tensor])?[0];
    let dims: Vec<_> = [dimension(dim, input.rank())?].into_iter().take(input.rank()).collect();
    Expected::new(input.dtype, input.shape(), count_along(input.shape(), &dims), move |world, index| {
        let values = line(&input, world, &dims, index);
        let largest = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let below = largest - input.at(world, index);
        let value = (-below).exp() / values.iter().map(|x| (x - largest).exp()).sum::<f64>();
        Bounds::around(value, (24.0 + below.min(88.0)) * UNIT * value, 0.0)
    })
}

pub fn mean(scope: &Scope, tensor: ac_tensor, dims: &[i32], keepdim: bool) -> Option<Expected> {
    let input = autocast(scope, AC_OP_MEAN, &[tensor])?[0];
    let named = dimensions(dims, input.rank())?;
    let averaged: Vec<_> = (0..input.rank()).filter(|dim| named.is_empty() || named.contains(dim)).collect();
    let kept: Vec<_> = (0..input.rank()).filter(|dim| keepdim || !averaged.contains(dim)).collect();
    let shape: Vec<_> = kept.iter().map(|dim| if averaged.contains(dim) { 1 } else { input.shape()[*dim] }).collect();
    Expected::new(input.dtype, &shape, count_along(input.shape(), &averaged), move |world, index| {
        let (mut sum, mut start) = (Sum::default(), vec![0; input.rank()]);
        kept.iter().zip(index).for_each(|(&dim, &at)| start[dim] = at);
        line(&input, world, &averaged, &start).into_iter().for_each(|value| sum.add(value, 1.0));
        sum.mean(70.0)
    })
}

pub fn mse_loss(scope: &Scope, tensors: &[ac_tensor]) -> Option<Expected> {
    let [input, target] = autocast(scope, AC_OP_MSE_LOSS, tensors)?[..] else { return None };
    let shape = broadcast(input.shape(), target.shape()).filter(|shape| countable(shape, 1))?;
    let dims: Vec<_> = (0..shape.len()).collect();
    Expected::new(widest([input.dtype, target.dtype]), &[], count_along(&shape, &dims), move |world, _| {
        let mut sum = Sum::default();
        for_each_along(&shape, &dims, &mut shape.clone(), &mut |index| {
            let difference = input.at(world, index) - target.at(world, index);
            sum.add(difference, difference);
        });
        sum.mean(73.0)
    })
}
