//! Casts and row-major copies, which ignore scopes.

use super::output::Reads;
use super::{Call, Output};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::kernels::copy::copy;
use crate::tensor::{Layout, View};

pub fn cast(call: &mut Call, input: &View, dtype: DType, out: &mut Output) -> Result {
    let given = out.given_dtype().unwrap_or(dtype);
    ensure!(given == dtype, DType, "out is {given} but dtype is {dtype}; a zeroed out lets the library allocate it");
    copy_as(call, input, dtype, &Layout::following(input.shape(), &[input.layout()]), out)
}

pub fn contiguous(call: &mut Call, input: &View, out: &mut Output) -> Result {
    copy_as(call, input, input.dtype(), &Layout::row_major(input.shape()), out)
}

fn copy_as(call: &mut Call, input: &View, dtype: DType, layout: &Layout, out: &mut Output) -> Result {
    call.without_policy(&[("input", input)]);
    out.write(call, dtype, layout, Reads::InStep(&[input]), |isa, out| {
        copy(isa, input, out);
        Ok(())
    })
}
