//! Matmul, with PyTorch's rules for vectors and batches.

use super::output::Reads;
use super::{Call, Output};
use crate::autocast::Op;
use crate::error::{Result, ensure, error};
use crate::kernels::product::{BatchRoute, Product, multiply, multiply_and_keep};
use crate::tensor::{Layout, Shape, View};
use std::cell::Cell;

/// If it is a batch whose route is worth keeping, it leaves that in `kept`.
pub fn matmul(call: &mut Call, a: &View, b: &View, out: &mut Output, kept: &Cell<Option<BatchRoute>>) -> Result {
    let dtype = call.one_dtype(Op::Matmul, &[("a", a), ("b", b)])?;
    let shapes = (a.shape(), b.shape());
    ensure!(
        a.rank() > 0 && b.rank() > 0,
        Shape,
        "a has shape {:?} and b {:?}; for a scalar, use ac_mul",
        shapes.0,
        shapes.1
    );
    // A vector is a matrix of one row on the left, and of one column on the right.
    let rank = a.rank().max(b.rank()).max(2);
    let left = a.cast_with_rank(dtype, rank);
    let right = match b.rank() {
        1 => b.unsqueezed(1).cast_with_rank(dtype, rank),
        _ => b.cast_with_rank(dtype, rank),
    };
    let (inner, other) = (left.shape()[rank - 1], right.shape()[rank - 2]);
    ensure!(
        inner == other,
        Shape,
        "a has shape {:?} and b {:?}, whose inner sizes differ: {inner} and {other}; ac_linear takes a weight of [out, in]",
        shapes.0,
        shapes.1
    );
    let mut shape = Shape::broadcast(&left.shape()[..rank - 2], &right.shape()[..rank - 2]).ok_or_else(|| {
        error!(Shape, "a has shape {:?} and b {:?}, whose batch dimensions do not broadcast", shapes.0, shapes.1)
    })?;
    if a.rank() > 1 {
        shape.push(left.shape()[rank - 2]);
    }
    if b.rank() > 1 {
        shape.push(right.shape()[rank - 1]);
    }
    let product = Product { a: &left, b: &right, bias: None, activation: None, dtype };
    let mut way = "none";
    out.write(call, dtype, &Layout::row_major(&shape), Reads::Anywhere(&[a, b]), |isa, out| {
        if out.rank() == rank {
            return multiply_and_keep(isa, &product, out, kept).map(|name| way = name);
        }
        let out = if b.rank() == 1 { out.unsqueezed(out.rank()) } else { *out };
        let out = if a.rank() == 1 { out.unsqueezed(rank - 2) } else { out };
        multiply(isa, &product, &out).map(|name| way = name)
    })?;
    call.note(format_args!("path={way}"));
    Ok(())
}
