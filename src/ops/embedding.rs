//! The lookup of rows, which ignores scopes.

use super::output::Reads;
use super::{Call, Output};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::kernels::embedding::gather_rows;
use crate::tensor::{Layout, Shape, View};

pub fn embedding(call: &mut Call, weight: &View, indices: &[i64], out: &mut Output) -> Result {
    call.without_policy(&[("weight", weight)]);
    let (dtype, shape) = (weight.dtype(), weight.shape());
    ensure!(dtype != DType::F64, DType, "weight is f64; convert it with ac_cast");
    ensure!(shape.len() == 2, Shape, "weight has shape {shape:?}; it must be [rows, width]");
    let rows = shape[0] as i64;
    for (position, index) in indices.iter().enumerate() {
        ensure!((0..rows).contains(index), Argument, "indices[{position}] is {index}, but weight has {rows} row(s)");
    }
    // The output may overlap the indices too, which only the size of their elements matters for.
    let memory = View::over(bytemuck::cast_slice(indices), DType::F64, Layout::row_major(&Shape::of(&[indices.len()])));
    let layout = Layout::row_major(&Shape::of(&[indices.len(), shape[1]]));
    out.write(call, dtype, &layout, Reads::Anywhere(&[weight, &memory]), |isa, out| {
        gather_rows(isa, weight, indices, out);
        Ok(())
    })
}
