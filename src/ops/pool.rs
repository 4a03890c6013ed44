//! Max pooling.

use super::output::Reads;
use super::{Call, Output};
use crate::autocast::Op;
use crate::error::{Result, ensure};
use crate::kernels::pool::{self, Window};
use crate::tensor::{Layout, View};

/// The windows are those of the height and of the width.
pub fn max_pool2d(call: &mut Call, input: &View, windows: &[Window; 2], ceil_mode: bool, out: &mut Output) -> Result {
    let dtype = call.one_dtype(Op::MaxPool2d, &[("input", input)])?;
    let (found, rank) = (input.shape(), input.rank());
    ensure!(
        matches!(rank, 3 | 4) && !found[rank - 3..].contains(&0),
        Shape,
        "input has shape {found:?}; it must be [N, C, H, W] or [C, H, W], and only N may be 0"
    );
    let mut shape = *found;
    for (size, window) in shape[rank - 2..].iter_mut().zip(windows) {
        *size = window.outputs(*size, ceil_mode);
    }
    ensure!(
        !shape[rank - 2..].contains(&0),
        Shape,
        "input has shape {found:?}, which with padding {:?} is smaller than a window of {:?}",
        windows.map(|window| window.padding),
        windows.map(|window| window.extent())
    );
    let (layout, input) = (Layout::ordered_like(&shape, [input.layout()]), &input.cast_with_rank(dtype, 4));
    out.write(call, dtype, &layout, Reads::Anywhere(&[input]), |isa, out| {
        pool::max_pool2d(isa, input, windows, &out.with_rank(4))
    })
}
