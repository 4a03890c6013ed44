//! Batch norm and layer norm.

use super::call::{Cast, Named};
use super::output::Reads;
use super::{Call, Output};
use crate::autocast::Op;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::kernels::batch_norm;
use crate::kernels::lines;
use crate::tensor::{CHANNEL, Layout, Shape, View};

/// The mean, the variance, the weight and the bias.
type Parameters<'a> = [Option<&'a View<'a>>; 4];

/// Asks the policy, and checks `eps` and the dtypes of the parameters.
#[inline(never)]
fn autocast<'a>(call: &mut Call, op: Op, input: &'a View, parameters: Parameters<'a>, eps: f64) -> Result<Cast> {
    ensure!(eps >= 0.0, Argument, "eps is {eps}; it must be 0 or more, and PyTorch's default is 1e-5");
    let cast = call.autocast_each(op, std::iter::once(("input", input)).chain(named(parameters)))?;
    let dtype = cast.dtype(input);
    for (name, parameter) in named(parameters) {
        let found = cast.dtype(parameter);
        ensure!(
            found == dtype || found == DType::F32,
            DType,
            "input is {dtype} but {name} is {found}; a parameter must have the input's dtype or f32, so convert it \
             with ac_cast"
        );
    }
    Ok(cast)
}

/// Those that are given.
fn named(parameters: Parameters) -> impl Iterator<Item = Named> + Clone {
    ["mean", "variance", "weight", "bias"].into_iter().zip(parameters).filter_map(|(name, view)| Some((name, view?)))
}

pub fn batch_norm(
    call: &mut Call,
    [input, mean, variance]: [&View; 3],
    affine: [Option<&View>; 2],
    eps: f64,
    out: &mut Output,
) -> Result {
    let parameters = [Some(mean), Some(variance), affine[0], affine[1]];
    let (cast, shape) = (autocast(call, Op::BatchNorm, input, parameters, eps)?, input.shape());
    ensure!(shape.len() > CHANNEL, Shape, "input has shape {shape:?}; it must be [N, C] or [N, C, ...]");
    for (name, parameter) in named(parameters) {
        let (found, channels) = (parameter.shape(), shape[CHANNEL]);
        ensure!(
            **found == [channels],
            Shape,
            "{name} has shape {found:?}, but input of shape {shape:?} has {channels} channel(s), on dimension 1"
        );
    }
    let [weight, bias] = [(affine[0], &1f32), (affine[1], &0f32)].map(|(given, default)| match given {
        Some(view) => cast.apply(view),
        None => View::over(bytemuck::bytes_of(default), DType::F32, Layout::row_major(&Shape::of(&[1]))),
    });
    let parameters = [&cast.apply(mean), &cast.apply(variance), &weight, &bias];
    let (dtype, layout) = (cast.dtype(input), Layout::following(shape, &[input.layout()]));
    let input = &cast.apply(input);
    out.write(call, dtype, &layout, Reads::InStep(&[input]), |isa, out| {
        batch_norm::batch_norm(isa, input, parameters, eps, out)
    })
}

pub fn layer_norm(
    call: &mut Call,
    input: &View,
    trailing_dims: i32,
    affine: [Option<&View>; 2],
    eps: f64,
    out: &mut Output,
) -> Result {
    let parameters = [None, None, affine[0], affine[1]];
    let (cast, shape, rank) = (autocast(call, Op::LayerNorm, input, parameters, eps)?, input.shape(), input.rank());
    ensure!(trailing_dims >= 1, Argument, "trailing_dims is {trailing_dims}; it must be at least 1");
    ensure!(
        trailing_dims as usize <= rank,
        Shape,
        "trailing_dims is {trailing_dims} but input has shape {shape:?}; it counts dimensions, and is not their size"
    );
    let dims = rank - trailing_dims as usize..rank;
    for (name, parameter) in named(parameters) {
        let (found, line) = (parameter.shape(), &shape[dims.clone()]);
        ensure!(**found == *line, Shape, "{name} has shape {found:?}, but input of shape {shape:?} ends in {line:?}");
    }
    let (dtype, layout) = (cast.dtype(input), Layout::following(shape, &[input.layout()]));
    let (input, affine) =
        (&cast.apply(input), affine.map(|view| view.map(|view| view.cast_with_rank(cast.dtype(view), rank))));
    let affine = affine.each_ref().map(Option::as_ref);
    let inputs = [input, affine[0].unwrap_or(input), affine[1].unwrap_or(input)];
    out.write(call, dtype, &layout, Reads::InStep(&inputs), |isa, out| {
        lines::layer_norm(isa, input, dims, affine, eps, out)
    })
}
