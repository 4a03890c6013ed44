//! Two-dimensional convolution.

use super::{Call, Layer, Output};
use crate::autocast::Op;
use crate::error::{Result, ensure, error};
use crate::kernels::conv::{Convolution, Sweep, convolve};
use crate::tensor::{Layout, Shape, View};

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// Each pair is for the height and the width. Strides, dilations and groups are at least 1.
pub struct ConvParams {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub extra_padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
}

impl ConvParams {
    fn sweep(&self, dim: usize, input: usize, taps: usize) -> Result<Sweep> {
        let (side, padding, dilation) = (["height", "width"][dim], self.padding[dim], self.dilation[dim]);
        let padded = [padding, padding, self.extra_padding[dim]].into_iter().try_fold(input, usize::checked_add);
        let padded = padded.filter(|&size| size <= isize::MAX as usize / 2);
        let padded =
            padded.ok_or_else(|| error!(Argument, "the input's {side}, {input}, overflows with its padding"))?;
        let reach = (taps - 1).saturating_mul(dilation).saturating_add(1);
        ensure!(
            reach <= padded,
            Shape,
            "the weight's {side} is {taps} with dilation {dilation}, which is more than the padded input's, {padded}"
        );
        let output = (padded - reach) / self.stride[dim] + 1;
        // A step that is never taken may be of any size.
        let (stride, dilation) = (if output > 1 { self.stride[dim] } else { 1 }, if taps > 1 { dilation } else { 1 });
        Ok(Sweep { input, output, taps, stride, dilation, padding })
    }
}

fn is_channels_last(view: &View) -> bool {
    let own = Layout::following(view.shape(), &[view.layout()]);
    own.coincides(&Layout::dense(view.shape(), CHANNELS_LAST.into_iter())) && !own.is_row_major()
}

fn check_shapes(layer: &Layer, groups: usize) -> Result {
    let (input, weight) = (layer.input.shape(), layer.weight.shape());
    ensure!(matches!(input.len(), 3 | 4), Shape, "input has shape {input:?}; it must be [N, C, H, W] or [C, H, W]");
    ensure!(weight.len() == 4, Shape, "weight has shape {weight:?}; it must be [out, in / groups, height, width]");
    ensure!(weight[0] > 0 && !weight[2..].contains(&0), Shape, "weight has shape {weight:?}, which leaves no filter");
    ensure!(
        weight[0].is_multiple_of(groups),
        Shape,
        "weight has shape {weight:?}, whose filters do not divide into {groups} groups"
    );
    let (outer, image) = input.split_at(input.len() - 2);
    ensure!(outer.contains(&0) || !image.contains(&0), Shape, "input has shape {input:?}, whose images have no pixel");
    let channels = outer[outer.len() - 1];
    let wanted = weight[1].saturating_mul(groups);
    ensure!(
        wanted == channels,
        Shape,
        "input has shape {input:?}, so {channels} channel(s), but weight {weight:?} takes {wanted} with groups = {groups}; {}",
        match input.len() {
            _ if image[1] != wanted => "shapes are [N, C, H, W] whatever the strides",
            3 => "if it is [H, W, C], call ac_tensor_permute with {2, 0, 1}",
            _ => "if it is [N, H, W, C], call ac_tensor_permute with {0, 3, 1, 2}",
        }
    );
    if let Some(bias) = layer.bias.map(View::shape) {
        ensure!(
            **bias == [weight[0]],
            Shape,
            "bias has shape {bias:?}; it must be [{}], a value for each filter",
            weight[0]
        );
    }
    Ok(())
}

pub fn conv2d(call: &mut Call, layer: &Layer, params: &ConvParams, out: &mut Output) -> Result {
    let dtypes @ [dtype, _] = layer.dtypes(call, Op::Conv2d)?;
    check_shapes(layer, params.groups)?;
    let (input, weight) = (layer.input.cast_with_rank(dtype, 4), layer.weight.cast(dtype));
    let sweep = |dim: usize| params.sweep(dim, input.shape()[2 + dim], weight.shape()[2 + dim]);
    let sweeps = [sweep(0)?, sweep(1)?];
    // As in PyTorch, an input without channels gives a result without channels.
    let filters = if input.shape()[1] == 0 { 0 } else { weight.shape()[0] };
    let shape = Shape::of(&[input.shape()[0], filters, sweeps[0].output, sweeps[1].output]);
    let order = if is_channels_last(&input) || is_channels_last(&weight) { CHANNELS_LAST } else { [0, 1, 2, 3] };
    let layout: Layout = Layout::dense(&shape, order.into_iter()).axes().skip(4 - layer.input.rank()).collect();

    let bias = layer.bias.map(|bias| bias.cast(dtype));
    layer.write(call, dtypes, (&layout, Some(layout.rank() - 3)), out, &|isa, activation, out| {
        let conv = Convolution {
            input: &input,
            weight: &weight,
            bias: bias.as_ref(),
            activation,
            sweeps,
            groups: params.groups,
            dtype,
        };
        convolve(isa, &conv, &out.with_rank(4))
    })
}
