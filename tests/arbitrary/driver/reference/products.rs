//! Matmul, linear and conv2d.

use super::super::descriptor::elements;
use super::super::numbers::Sum;
use super::*;

pub fn matmul(scope: &Scope, tensors: &[ac_tensor]) -> Option<Expected> {
    let [a, b] = of_one_dtype(scope, AC_OP_MATMUL, tensors)?[..] else { return None };
    let (a_batch, a_matrix) = a.shape().split_at(a.rank().saturating_sub(2));
    let (b_batch, b_matrix) = b.shape().split_at(b.rank().saturating_sub(2));
    let ((&depth, rows), (&other, columns)) = (a_matrix.split_last()?, b_matrix.split_first()?);
    let batch = broadcast(a_batch, b_batch).filter(|_| depth == other)?;
    let (batch_rank, row_rank) = (batch.len(), rows.len());
    Expected::new(a.dtype, &[&batch, rows, columns].concat(), depth, move |world, index| {
        let (batch, (row, column)) = (&index[..batch_rank], index[batch_rank..].split_at(row_rank));
        let (mut left, mut right) = ([batch, row, &[0]].concat(), [batch, &[0], column].concat());
        let mut sum = Sum::default();
        for k in 0..depth {
            (left[batch_rank + row_rank], right[batch_rank]) = (k, k);
            sum.add(a.at(world, &left), b.at(world, &right));
        }
        sum.bounds()
    })
}

/// Of an input, a weight and perhaps a bias.
pub fn linear(scope: &Scope, tensors: &[ac_tensor]) -> Option<Expected> {
    let inputs = of_one_dtype(scope, AC_OP_LINEAR, tensors)?;
    let (input, weight, bias) = (inputs[0], inputs[1], inputs.get(2).copied());
    let ((&depth, rows), (&other, features)) = (input.shape().split_last()?, weight.shape().split_last()?);
    let (shape, row_rank) = ([rows, features].concat(), rows.len());
    require(depth == other && features.len() <= 1)?;
    require(bias.is_none_or(|bias| broadcast(&shape, bias.shape()).as_ref() == Some(&shape)))?;
    Expected::new(input.dtype, &shape, depth, move |world, index| {
        let (mut left, feature) = ([&index[..row_rank], &[0]].concat(), index.get(row_rank).copied().unwrap_or(0));
        let mut sum = Sum::default();
        for k in 0..depth {
            left[row_rank] = k;
            sum.add(input.at(world, &left), weight.at(world, &[feature, k]));
        }
        bias.inspect(|bias| sum.add(bias.at(world, index), 1.0));
        sum.bounds()
    })
}

/// Of an input, a weight and perhaps a bias.
pub fn conv2d(scope: &Scope, tensors: &[ac_tensor], params: ac_conv2d_params) -> Option<Expected> {
    let ac_conv2d_params { stride, padding, extra_padding, dilation, groups, reserved } = params;
    require(
        reserved == [0; 4] && [stride, padding, extra_padding, dilation, [groups; 2]].concat().iter().all(|&v| v >= 0),
    )?;
    let (stride, dilation, groups) = (stride.map(|v| v.max(1)), dilation.map(|v| v.max(1)), groups.max(1));
    let inputs = of_one_dtype(scope, AC_OP_CONV2D, tensors)?;
    let (input, weight, bias) = (inputs[0], inputs[1], inputs.get(2).copied());
    let (batch, &[channels, height, width]) = input.shape().split_last_chunk()?;
    let &[filters, depth, filter_height, filter_width] = weight.shape() else { return None };
    let (image, taps) = ([height, width], [filter_height, filter_width]);
    require(batch.len() <= 1 && filters > 0 && !taps.contains(&0) && filters % groups == 0)?;
    require(depth.checked_mul(groups) == Some(channels) && bias.is_none_or(|bias| bias.shape() == [filters]))?;
    require(channels == 0 || batch == [0] || !image.contains(&0))?;
    let outputs = |dim: usize| {
        let padded = i128::from(image[dim]) + 2 * i128::from(padding[dim]) + i128::from(extra_padding[dim]);
        let travel = padded - i128::from(taps[dim] - 1) * i128::from(dilation[dim]) - 1;
        (travel >= 0 && padded < 1 << 62).then(|| travel as i64 / stride[dim] + 1)
    };
    let shape = [batch, &[if channels == 0 { 0 } else { filters }, outputs(0)?, outputs(1)?]].concat();
    Expected::new(input.dtype, &shape, elements(&weight.shape()[1..]), move |world, index| {
        let (batch, &[filter, row, column]) = index.split_last_chunk().unwrap();
        let (image_number, first_channel) = (batch.first().copied().unwrap_or(0), filter / (filters / groups) * depth);
        let mut sum = Sum::default();
        for_each_along(weight.shape(), &[1, 2, 3], &mut [filter, 0, 0, 0], &mut |tap| {
            let [y, x] = [(0, row), (1, column)].map(|(d, at)| at * stride[d] + tap[2 + d] * dilation[d] - padding[d]);
            if (0..height).contains(&y) && (0..width).contains(&x) {
                sum.add(input.at(world, &[image_number, first_channel + tap[1], y, x]), weight.at(world, tap));
            } else {
                sum.add_zero_times(weight.at(world, tap));
            }
        });
        bias.inspect(|bias| sum.add(bias.at(world, &[filter]), 1.0));
        sum.bounds()
    })
}
