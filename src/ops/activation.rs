//! ReLU and GELU.

use super::output::Reads;
use super::{Call, Output};
use crate::autocast::Op;
use crate::error::Result;
use crate::kernels::elementwise::{Lanewise, map};
use crate::kernels::pointwise::{GeluErf, GeluTanh, Relu};
use crate::tensor::{Layout, View};

/// The order is that of the C constants.
#[derive(Clone, Copy)]
pub enum GeluForm {
    Erf,
    Tanh,
}

pub fn relu(call: &mut Call, input: &View, out: &mut Output) -> Result {
    unary(call, Op::Relu, &Relu, input, out)
}

pub fn gelu(call: &mut Call, input: &View, form: GeluForm, out: &mut Output) -> Result {
    match form {
        GeluForm::Erf => unary(call, Op::Gelu, &GeluErf, input, out),
        GeluForm::Tanh => unary(call, Op::Gelu, &GeluTanh, input, out),
    }
}

fn unary(call: &mut Call, op: Op, function: &impl Lanewise<1>, input: &View, out: &mut Output) -> Result {
    let dtype = call.one_dtype(op, &[("input", input)])?;
    let inputs = [&input.cast(dtype)];
    let layout = Layout::following(input.shape(), &[input.layout()]);
    out.write(call, dtype, &layout, Reads::InStep(&inputs), |isa, out| {
        map(isa, function, inputs, out);
        Ok(())
    })
}
