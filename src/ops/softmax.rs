//! Softmax.

use super::output::Reads;
use super::{Call, Output};
use crate::autocast::Op;
use crate::error::Result;
use crate::kernels::lines;
use crate::tensor::{Layout, View, dim_index};

pub fn softmax(call: &mut Call, input: &View, dim: i32, out: &mut Output) -> Result {
    let dtype = call.one_dtype(Op::Softmax, &[("input", input)])?;
    let dim = dim_index(dim, input.rank())?;
    // A scalar is a line through no dimension.
    let dims = dim..input.rank().min(dim + 1);
    let (input, layout) = (&input.cast(dtype), Layout::following(input.shape(), &[input.layout()]));
    out.write(call, dtype, &layout, Reads::InStep(&[input]), |isa, out| lines::softmax(isa, input, dims, out))
}
