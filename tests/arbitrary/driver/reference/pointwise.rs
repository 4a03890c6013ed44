//! The operations that copy elements, or compute each from those at one index.

use super::super::descriptor::{Descriptor, elements};
use super::super::numbers::{Bounds, Sum, UNIT, round, size_of_dtype};
use super::*;

/// An input's elements as they are, to be rounded to `dtype`.
pub fn copy(tensor: ac_tensor, dtype: ac_dtype) -> Option<Expected> {
    let input = Input { tensor, dtype: tensor.dtype };
    Expected::new(dtype, input.shape(), 1, move |world, index| Bounds::Exactly(input.at(world, index)))
}

pub fn cast(tensor: ac_tensor, dtype: ac_dtype) -> Option<Expected> {
    size_of_dtype(dtype)?;
    Some(Expected { may_stay_f32: false, ..copy(tensor, dtype)? })
}

pub fn cat(scope: &Scope, tensors: &[ac_tensor], dim: i32) -> Option<Expected> {
    let mut inputs = autocast(scope, AC_OP_CAT, tensors)?;
    let dtype = widest(inputs.iter().map(|input| input.dtype));
    inputs.retain(|input| input.shape() != [0]);
    let Some(&first) = inputs.first() else { return Expected::new(dtype, &[0], 1, |_, _| Bounds::Anything) };
    let (dim, mut shape) = (dimension(dim, first.rank())?, first.shape().to_vec());
    *shape.get_mut(dim)? = 0;
    for input in &inputs {
        let fits = |each: usize| each == dim || input.shape()[each] == shape[each];
        require(input.rank() == shape.len() && (0..shape.len()).all(fits))?;
        shape[dim] = shape[dim].checked_add(input.shape()[dim])?;
    }
    Expected::new(dtype, &shape, 1, move |world, index| {
        let (mut index, mut part) = (index.to_vec(), 0);
        while index[dim] >= inputs[part].shape()[dim] {
            index[dim] -= inputs[part].shape()[dim];
            part += 1;
        }
        Bounds::Exactly(inputs[part].at(world, &index))
    })
}

pub fn embedding(tensor: ac_tensor, rows: Vec<i64>) -> Option<Expected> {
    let &[height, width] = tensor.sizes() else { return None };
    require(tensor.dtype != AC_F64 && rows.iter().all(|row| (0..height).contains(row)))?;
    let weight = Input { tensor, dtype: tensor.dtype };
    Expected::new(tensor.dtype, &[rows.len() as i64, width], 1, move |world, index| {
        Bounds::Exactly(weight.at(world, &[rows[index[0] as usize], index[1]]))
    })
}

/// Add or mul. Rounding an f64 sum or product of two f32 values to f32 gives what f32 arithmetic gives.
pub fn binary(scope: &Scope, op: ac_op, tensors: &[ac_tensor]) -> Option<Expected> {
    let [a, b] = autocast(scope, op, tensors)?[..] else { return None };
    let dtype = match (a.rank(), b.rank()) {
        (0, 1..) => b.dtype,
        (1.., 0) => a.dtype,
        _ => widest([a.dtype, b.dtype]),
    };
    Expected::new(dtype, &broadcast(a.shape(), b.shape())?, 1, move |world, index| {
        let (a, b) = (a.at(world, index), b.at(world, index));
        Bounds::Exactly(round(if op == AC_OP_ADD { a + b } else { a * b }, AC_F32))
    })
}

fn unary(scope: &Scope, op: ac_op, tensor: ac_tensor, function: impl Fn(f64) -> Bounds + 'static) -> Option<Expected> {
    let input = autocast(scope, op, &[tensor])?[0];
    Expected::new(input.dtype, input.shape(), 1, move |world, index| function(input.at(world, index)))
}

pub fn relu(scope: &Scope, tensor: ac_tensor) -> Option<Expected> {
    unary(scope, AC_OP_RELU, tensor, |x| Bounds::Exactly(if x < 0.0 { 0.0 } else { x }))
}

pub fn gelu(scope: &Scope, tensor: ac_tensor, form: i32) -> Option<Expected> {
    use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
    require(form == AC_GELU_ERF || form == AC_GELU_TANH)?;
    unary(scope, AC_OP_GELU, tensor, move |x| {
        let (curve, units) = match form {
            _ if x.is_infinite() => return Bounds::Exactly(if x > 0.0 { x } else { -0.0 }),
            AC_GELU_ERF => (libm::erf(x * FRAC_1_SQRT_2), 6.0),
            _ => ((FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh(), 3.0),
        };
        Bounds::around(0.5 * x * (1.0 + curve), units * UNIT * x.abs(), 0.0)
    })
}

fn slope_fits(slope: &Input, shape: &[i64]) -> Option<()> {
    require(slope.rank() <= 1 && [1, shape.get(1).copied().unwrap_or(1)].contains(&elements(slope.shape())))
}

fn channel(index: &[i64]) -> [i64; 1] {
    [index.get(1).copied().unwrap_or(0)]
}

/// PReLU of an input or of another operation's result.
pub fn prelu(scope: &Scope, input: Expected, tensor: ac_tensor) -> Option<Expected> {
    let dtypes = cast_dtypes(scope, AC_OP_PRELU, vec![input.dtype, tensor.dtype])?;
    let slope = Input { tensor, dtype: dtypes[1] };
    require(dtypes[0] == dtypes[1]).and(slope_fits(&slope, &input.shape))?;
    Expected::new(slope.dtype, &input.shape.clone(), input.terms, move |world, index| {
        let weight = slope.at(world, &channel(index));
        let apply = |x: f64| if x > 0.0 { x } else { round(weight * x, AC_F32) };
        match (input.element)(world, index).rounded(input.dtype).rounded(slope.dtype) {
            Bounds::Exactly(x) => Bounds::Exactly(apply(x)),
            Bounds::Between(low, high) if (low + high + weight).is_finite() => {
                let [a, b, c] = [low, 0f64.clamp(low, high), high].map(apply);
                Bounds::Between(a.min(b).min(c), a.max(b).max(c))
            }
            _ => Bounds::Anything,
        }
    })
}

/// The gradients of the input and of the weight, given those two and then the output's gradient.
pub fn prelu_backward(scope: &Scope, tensors: &[ac_tensor]) -> Option<Vec<Expected>> {
    let [input, slope, gradient] = of_one_dtype(scope, AC_OP_PRELU, tensors)?[..] else { return None };
    require(gradient.shape() == input.shape()).and(slope_fits(&slope, input.shape()))?;
    let of_input = Expected::new(input.tensor.dtype, input.shape(), 1, move |world, index| {
        let factor = if input.at(world, index) > 0.0 { 1.0 } else { slope.at(world, &channel(index)) };
        Bounds::Exactly(round(factor * gradient.at(world, index), AC_F32))
    });
    let summed: Vec<_> = (0..input.rank()).filter(|&dim| dim != 1 || elements(slope.shape()) == 1).collect();
    let terms = count_along(input.shape(), &summed);
    let of_weight = Expected::new(slope.tensor.dtype, slope.shape(), terms, move |world, index| {
        let (mut sum, mut start) = (Sum::default(), vec![index.first().copied().unwrap_or(0); input.rank()]);
        for_each_along(input.shape(), &summed, &mut start, &mut |index| match input.at(world, index) {
            x if x > 0.0 => {}
            x => sum.add(x, gradient.at(world, index)),
        });
        sum.bounds()
    });
    Some(vec![of_input?, of_weight?])
}
