//! A convolution's filters as the right operand of a product, one for each group.
#![forbid(unsafe_code)]

use super::Convolution;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::kernels::pieces;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::pack::{Form, allocate};
use crate::kernels::transfer::{fill, transfer};
use crate::process::block::Block;
use crate::tensor::{Axis, CopyKey, Layout, Owned, Packed, Shape};

pub struct Filters {
    pub form: Form,
    /// Input channels of a group, padded so that no lane multiplies across two pixels.
    pub channels: usize,
    block: Option<Packed>,
}

impl Filters {
    /// Packs the filters, or finds them packed if the weight is frozen.
    pub fn new(engine: &Engine, conv: &Convolution) -> Result<Self> {
        let shape = conv.weight.shape();
        let channels = shape[1].next_multiple_of(engine.group);
        let depth = channels.saturating_mul(shape[2] * shape[3]);
        ensure!(depth < usize::MAX / 64, Memory, "there is no memory for a packed copy of a weight of shape {shape:?}");
        let form = Form::lasting(engine, conv.dtype, [depth, shape[0] / conv.groups]);
        let pack = || pack(engine, conv, &form, channels);
        let block = match conv.weight.frozen() {
            Some(frozen) => frozen.copy(&CopyKey::new(conv.weight, form.recipe(engine, conv.groups)), pack),
            None => pack().map(Packed::Held),
        };
        Ok(Self { form, channels, block: Some(block?) })
    }

    pub fn group(&self, engine: &Engine, group: usize) -> &[u8] {
        self.block.as_ref().map_or(&[], |block| &block.bytes()[group * self.form.bytes(engine)..])
    }
}

impl Drop for Filters {
    fn drop(&mut self) {
        if let Some(Packed::Held(block)) = self.block.take() {
            block.recycle();
        }
    }
}

/// Puts a panel's worth of filters at a time in the order of the sum, and packs those.
fn pack(engine: &Engine, conv: &Convolution, form: &Form, channels: usize) -> Result<Block> {
    let (weight, [depth, count]) = (conv.weight, form.size);
    let mut block = allocate(form.checked_bytes(engine), conv.groups)?;
    let ordered = Owned::new(DType::F32, Layout::row_major(&Shape::of(&[engine.panel.min(count), depth])))?;
    let ordered = ordered.view();
    if channels > weight.shape()[1] {
        fill(engine.isa, 0.0, &ordered.matrix(0, ordered.axis(0), ordered.axis(1)));
    }
    let (lines, taps) = match weight.axis(2).merge(weight.axis(3)) {
        Some(taps) => (Axis::UNIT, taps),
        None => (weight.axis(2), weight.axis(3)),
    };
    for group in 0..conv.groups {
        for filters in pieces(count, engine.panel) {
            for (index, filter) in filters.clone().enumerate() {
                for line in 0..lines.size {
                    let offset =
                        (group * count + filter) as isize * weight.axis(0).stride + line as isize * lines.stride;
                    let (rows, cols) = (Axis::new(taps.size, channels as isize), Axis::new(weight.shape()[1], 1));
                    let to = ordered.matrix((index * depth + line * taps.size * channels) as isize, rows, cols);
                    transfer(engine.isa, &weight.matrix(offset, taps, weight.axis(1)), &to);
                }
            }
            let b = ordered.reading().matrix(0, Axis::new(depth, 1), Axis::new(filters.len(), depth as isize));
            form.pack(engine, &b, filters.start, &mut block.bytes_mut()[group * form.bytes(engine)..]);
        }
    }
    Ok(block)
}
