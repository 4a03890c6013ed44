//! Memory for results and temporaries.

use super::registry::{self, Entry, Handle, Holdings, Role, Slot};
use super::view::inside;
use super::{Layout, Matrix, MatrixMut, View, ViewMut};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::process::block::Block;
use crate::process::lock::Guard;
use std::sync::atomic::Ordering;

/// A dense tensor that the library holds, as a descriptor needs it.
pub struct Stored {
    pub data: *mut u8,
    pub dtype: DType,
    pub layout: Layout,
    pub handle: Handle,
}

#[inline(always)]
pub fn dense_bytes(dtype: DType, layout: &Layout) -> Result<usize> {
    let shape = &layout.shape;
    ensure!(shape.fits(dtype.size()), Memory, "there is no memory for a {dtype} tensor of shape {shape:?}");
    Ok(shape.elements() * dtype.size())
}

impl Stored {
    /// Zeros in a dense `layout`, to be written in place.
    pub fn zeros(dtype: DType, layout: Layout) -> Result<Self> {
        let bytes = dense_bytes(dtype, &layout)?;
        let block = Block::zeroed(bytes, "the tensor")?;
        let data = block.as_ptr();
        let handle =
            registry::register(Role::Buffer, data.addr()..data.addr() + bytes, |held| held.block = Some(block))?;
        Ok(Self { data, dtype, layout, handle })
    }
}

/// A tensor without a handle, that lasts for a part of one call.
pub struct Owned {
    block: Option<Block>,
    view: ViewMut<'static>,
}

impl Owned {
    /// No stride of `layout` is negative.
    pub fn new(dtype: DType, layout: Layout) -> Result<Self> {
        let spans =
            layout.axes().map(|axis| axis.size.saturating_mul(axis.stride as usize).saturating_mul(dtype.size()));
        let block = Block::new(spans.fold(dense_bytes(dtype, &layout)?, usize::max), "a temporary tensor")?;
        // SAFETY: the block is kept beside the view, which is lent out for no longer than `self`.
        let view = unsafe { inside(block.as_ptr(), block.capacity(), dtype, &layout) };
        Ok(Self { block: Some(block), view })
    }

    pub fn view(&self) -> &ViewMut<'_> {
        &self.view
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.block.take().into_iter().for_each(Block::recycle);
    }
}

/// A result that is being computed. Dropped, it leaves the result that it was to replace as it was.
///
/// A result that is passed back keeps two blocks and alternates between them, and neither ever shrinks. A warm loop
/// therefore allocates no result, whatever its sizes.
pub struct PendingResult {
    slot: &'static Slot,
    holdings: Guard<'static, Holdings>,
    /// Whether the slot has no tensor yet.
    vacant: bool,
    /// A result that had no turns left in its own slot.
    retiring: Handle,
    /// Whether the result goes to the spare block.
    swaps: bool,
    data: *mut u8,
    bytes: usize,
}

impl PendingResult {
    /// Finds `bytes` bytes for a result that replaces `earlier`. `may_overwrite` says whether the earlier one's
    /// memory, which starts at the given address and has the given length, can take it.
    #[inline(always)]
    pub fn new(earlier: Option<Entry>, bytes: usize, may_overwrite: impl FnOnce(usize, usize) -> bool) -> Result<Self> {
        let reused = earlier.map(|entry| entry.slot).filter(|slot| slot.has_another_turn());
        let slot = reused.map_or_else(Slot::take_vacant, Ok)?;
        let retiring = earlier.filter(|_| reused.is_none()).map_or(0, |entry| entry.handle());
        // Only the one call that may use this output asks for the holdings, so this claims them without waiting.
        let holdings = slot.holdings.lock();
        let data = std::ptr::null_mut();
        let mut pending = Self { slot, holdings, vacant: reused.is_none(), retiring, swaps: false, data, bytes };
        let Holdings { block, spare, .. } = &mut *pending.holdings;
        if let Some(block) = block
            && can_take(block, bytes)
            && may_overwrite(block.as_ptr().addr(), block.capacity())
        {
            pending.data = block.as_ptr();
            return Ok(pending);
        }
        pending.data = match spare {
            Some(spare) if can_take(spare, bytes) => spare.as_ptr(),
            _ => renew(spare, bytes)?,
        };
        pending.swaps = true;
        Ok(pending)
    }

    #[inline(always)]
    pub fn data(&self) -> *mut u8 {
        self.data
    }

    /// The result's memory, in the dtype and layout that it was asked for in.
    #[inline(always)]
    pub fn view(&self, dtype: DType, layout: &Layout) -> ViewMut<'_> {
        // SAFETY: the holdings, claimed for as long as `self` lives, are the sole owner of a block this long.
        unsafe { inside(self.data, self.bytes, dtype, layout) }
    }

    /// The result's memory, as a row-major matrix.
    #[inline(always)]
    pub fn matrix(&self, dtype: DType, size: [usize; 2]) -> MatrixMut<'_> {
        Matrix::in_bytes(self.data, self.bytes, dtype, size, size[1])
    }

    /// Ends the earlier result's life, and returns the address and the handle of the new one.
    #[inline(always)]
    pub fn commit(mut self) -> (*mut u8, Handle) {
        if self.swaps {
            let Holdings { block, spare, .. } = &mut *self.holdings;
            std::mem::swap(block, spare);
            // Memory that was shared with another library is of no further use here.
            spare.take_if(|block| !block.is_sole_owner());
        }
        self.vacant = false;
        self.slot.unshared.store(true, Ordering::Relaxed);
        if self.retiring != 0 {
            registry::free(self.retiring);
        }
        (self.data, self.slot.publish(Role::Result, self.data.addr()..self.data.addr() + self.bytes))
    }
}

#[inline(always)]
fn can_take(block: &Block, bytes: usize) -> bool {
    block.capacity() >= bytes && block.is_sole_owner()
}

#[cold]
fn renew(spare: &mut Option<Block>, bytes: usize) -> Result<*mut u8> {
    spare.take().into_iter().for_each(Block::recycle);
    Ok(spare.insert(Block::new(bytes, "the result")?).as_ptr())
}

impl Drop for PendingResult {
    #[inline(always)]
    fn drop(&mut self) {
        if self.vacant {
            *self.holdings = Holdings::default();
            self.slot.vacate();
        }
    }
}

/// Whether `view` has any element among `len` bytes from the address `start`.
#[inline(always)]
pub fn overlaps(view: &View, start: usize, len: usize) -> bool {
    let bytes = view.bytes();
    bytes.start.max(start) < bytes.end.min(start + len)
}
