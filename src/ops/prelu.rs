//! PReLU and its backward pass.

use super::output::Reads;
use super::{Call, Output};
use crate::autocast::Op;
use crate::error::{Result, ensure};
use crate::kernels::elementwise::map;
use crate::kernels::prelu::{self as kernel, InputGradient, WeightGradient};
use crate::kernels::reduce::reduce;
use crate::tensor::{CHANNEL, Layout, Shape, View};

/// Checks that `weight`, the argument `name`, has one value, or one for each channel of an input of `shape`.
pub fn check_weight(shape: &Shape, name: &str, weight: &View) -> Result {
    let (channels, found) = (shape.get(CHANNEL).copied().unwrap_or(1), weight.shape());
    ensure!(weight.rank() <= 1, Shape, "{name} has shape {found:?}; it must be a scalar or a vector");
    let count = found.elements();
    ensure!(
        count == 1 || count == channels,
        Shape,
        "{name} has {count} values, but PReLU's input of shape {shape:?} has {channels} channel(s), on dimension 1; \
         give one value, or one for each channel; for channels on the last dimension, reshape to [-1, channels] first"
    );
    Ok(())
}

/// The weight as it broadcasts over an input of `rank`. Without a channel, it has one value or the input has none.
#[inline(always)]
pub fn spread<A: Copy>(weight: View<'_, A>, rank: usize) -> View<'_, A> {
    weight.along(CHANNEL, rank)
}

pub fn prelu(call: &mut Call, input: &View, weight: &View, out: &mut Output) -> Result {
    let dtype = call.one_dtype(Op::Prelu, &[("input", input), ("weight", weight)])?;
    check_weight(input.shape(), "weight", weight)?;
    let inputs = [&input.cast(dtype), &spread(weight.cast(dtype), input.rank())];
    let layout = Layout::following(input.shape(), &[input.layout()]);
    out.write(call, dtype, &layout, Reads::InStep(&inputs), |isa, out| {
        kernel::prelu(isa, inputs, out);
        Ok(())
    })
}

pub fn prelu_backward<'a>(
    call: &mut Call,
    [grad_output, input, weight]: [&View; 3],
    grad_input: Option<&mut Output<'a>>,
    grad_weight: Option<&mut Output<'a>>,
) -> Result {
    let named = [("input", input), ("weight", weight), ("grad_output", grad_output)];
    let dtype = call.one_dtype(Op::Prelu, &named)?;
    call.note(format_args!("computed={dtype}"));
    let (shape, rank) = (input.shape(), input.rank());
    check_weight(shape, "weight", weight)?;
    ensure!(
        grad_output.shape() == shape,
        Shape,
        "grad_output has shape {:?} but input has {shape:?}",
        grad_output.shape()
    );

    let inputs @ [gradient, x, _] = [&grad_output.cast(dtype), &input.cast(dtype), &spread(weight.cast(dtype), rank)];
    let layouts =
        [Layout::following(shape, &[grad_output.layout(), input.layout()]), Layout::row_major(weight.shape())];
    let of_input =
        grad_input.map(|out| out.prepare(call, input.dtype(), &layouts[0], Reads::InStep(&inputs))).transpose()?;
    let of_weight =
        grad_weight.map(|out| out.prepare(call, weight.dtype(), &layouts[1], Reads::Anywhere(&inputs))).transpose()?;
    // The sum goes first: it alone can fail, and the other gradient may overwrite its inputs.
    if let Some(target) = &of_weight {
        target.fill(|out| reduce(call.isa, &WeightGradient, [x, gradient], 1.0, &spread(*out, rank)))?;
    }
    if let Some(target) = &of_input {
        target.fill(|out| {
            map(call.isa, &InputGradient, inputs, out);
            Ok(())
        })?;
    }
    of_input.into_iter().chain(of_weight).for_each(|mut target| target.commit(call));
    Ok(())
}
