//! Addition and multiplication, with broadcasting.

use super::call::Named;
use super::output::Reads;
use super::{Call, Output};
use crate::autocast::Op;
use crate::error::{Result, error};
use crate::kernels::elementwise::{Lanewise, map};
use crate::kernels::pointwise::{Add, Mul};
use crate::tensor::{Layout, Shape, View};

pub fn add(call: &mut Call, a: &View, b: &View, out: &mut Output) -> Result {
    binary(call, Op::Add, &Add, [a, b], out)
}

pub fn mul(call: &mut Call, a: &View, b: &View, out: &mut Output) -> Result {
    binary(call, Op::Mul, &Mul, [a, b], out)
}

/// The shape that two inputs broadcast to.
#[inline(always)]
pub fn common_shape([(first, a), (second, b)]: [Named; 2]) -> Result<Shape> {
    let (a, b) = (a.shape(), b.shape());
    Shape::broadcast(a, b).ok_or_else(|| {
        error!(Shape, "{first} has shape {a:?} and {second} has {b:?}; from the end, sizes must be equal or 1")
    })
}

#[inline(always)]
fn binary(call: &mut Call, op: Op, function: &impl Lanewise<2>, [a, b]: [&View; 2], out: &mut Output) -> Result {
    let named = [("a", a), ("b", b)];
    let cast = call.autocast(op, &named)?;
    let shape = common_shape(named)?;
    let dtype = match (a.rank(), b.rank()) {
        (0, 1..) => cast.dtype(b),
        (1.., 0) => cast.dtype(a),
        _ => cast.dtype(a).widest(cast.dtype(b)),
    };
    let inputs = [&a.cast_with_rank(cast.dtype(a), shape.len()), &b.cast_with_rank(cast.dtype(b), shape.len())];
    let layout = Layout::following(&shape, &[a.layout(), b.layout()]);
    out.write(call, dtype, &layout, Reads::InStep(&inputs), |isa, out| {
        map(isa, function, inputs, out);
        Ok(())
    })
}
