//! The model of memory and of handles.

use super::buffer::Buffer;
use super::descriptor::{Descriptor, encloses, overlap};
use autocast::ffi::*;
use std::ops::Range;
use std::ptr;

/// One of the session's descriptors, or NULL.
pub type Argument = Option<usize>;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Result,
    Buffer,
    Frozen,
    ReadOnly,
}

/// A tensor with a live handle.
pub struct Held {
    pub handle: u64,
    pub bytes: Range<usize>,
    pub role: Role,
}

/// Memory that exists.
#[derive(Clone)]
pub struct Region {
    pub bytes: Range<usize>,
    pub writable: bool,
    /// The handle, or other number, with which it goes. 0 for the session's own buffers.
    pub owner: u64,
}

#[derive(Default)]
pub struct World {
    /// Every descriptor so far, stale and malformed ones included.
    pub tensors: Vec<ac_tensor>,
    pub regions: Vec<Region>,
    held: Vec<Held>,
    handles_seen: Vec<u64>,
    buffers: Vec<Buffer>,
}

/// Everything that a call could change.
pub struct Snapshot {
    pub tensors: Vec<ac_tensor>,
    memory: Vec<(Region, Vec<u8>)>,
}

/// # Safety
/// `bytes` lie in a region, and are not written while the slice is in use.
unsafe fn contents<'a>(bytes: &Range<usize>) -> &'a [u8] {
    // SAFETY: the caller vouches for the bytes.
    unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(bytes.start), bytes.len()) }
}

impl World {
    pub fn add(&mut self, tensor: ac_tensor) -> Argument {
        self.tensors.push(tensor);
        Some(self.tensors.len() - 1)
    }

    /// Valid until the next [`World::add`].
    pub fn pointer(&mut self, argument: Argument) -> *mut ac_tensor {
        argument.map_or(ptr::null_mut(), |index| self.tensors.as_mut_ptr().wrapping_add(index))
    }

    /// The address of `len` new bytes. `fence` says whether a guard page follows them or precedes them, if either.
    pub fn allocate(&mut self, len: usize, fence: Option<bool>) -> usize {
        let fenced = |at_end| Buffer::fenced(len, self.buffers.len(), at_end);
        let buffer = fence.map_or_else(|| Buffer::on_heap(len), fenced);
        let start = buffer.start;
        self.buffers.push(buffer);
        self.add_region(start..start + len, true, 0);
        start
    }

    pub fn add_region(&mut self, bytes: Range<usize>, writable: bool, owner: u64) {
        if !bytes.is_empty() {
            self.regions.push(Region { bytes, writable, owner });
        }
    }

    pub fn region_around(&self, bytes: &Range<usize>) -> Option<&Region> {
        self.regions.iter().find(|region| encloses(&region.bytes, bytes))
    }

    /// The bits of the element of `size` bytes at `address`.
    pub fn load(&self, address: usize, size: usize) -> u64 {
        let mut bits = [0; 8];
        // SAFETY: elements are loaded only through descriptors that were found to lie in a region.
        bits[..size].copy_from_slice(unsafe { contents(&(address..address + size)) });
        u64::from_le_bytes(bits)
    }

    pub fn store(&mut self, address: usize, size: usize, bits: u64) {
        // SAFETY: as in `load`, and the region is writable.
        unsafe { ptr::copy(bits.to_le_bytes().as_ptr(), ptr::with_exposed_provenance_mut(address), size) };
    }

    pub fn held(&mut self, handle: u64) -> Option<&mut Held> {
        self.held.iter_mut().find(|held| held.handle == handle)
    }

    pub fn role(&self, handle: u64) -> Option<Role> {
        self.held.iter().find(|held| held.handle == handle).map(|held| held.role)
    }

    /// The descriptor, if it passes every check that the library can make.
    pub fn valid(&self, argument: Argument) -> Option<ac_tensor> {
        let tensor = self.tensors[argument?];
        let bytes = tensor.bytes()?;
        let inside = |held: &Held| held.handle == tensor.handle && encloses(&held.bytes, &bytes);
        (tensor.handle == 0 || self.held.iter().any(inside)).then_some(tensor)
    }

    /// Whether the library would believe the descriptor, though its memory is not there.
    pub fn is_dangling(&self, argument: Argument) -> bool {
        let bytes = self.valid(argument).and_then(|tensor| tensor.bytes());
        bytes.is_some_and(|bytes| !bytes.is_empty() && self.region_around(&bytes).is_none())
    }

    /// Records the new handle of a well-formed descriptor.
    pub fn hold(&mut self, tensor: &ac_tensor, role: Role) {
        let handle = tensor.handle;
        assert!(handle != 0 && !self.handles_seen.contains(&handle), "handle {handle:#x} is not new");
        self.handles_seen.push(handle);
        self.held.push(Held { handle, bytes: tensor.bytes().expect("a new tensor is well formed"), role });
    }

    /// As [`World::hold`], for a tensor that keeps its memory.
    pub fn hold_with_memory(&mut self, tensor: &ac_tensor, role: Role) {
        self.hold(tensor, role);
        self.add_region(tensor.bytes().unwrap(), role != Role::Frozen, tensor.handle);
    }

    /// Records that the library let go of a handle, or of another owner of memory.
    pub fn forget(&mut self, owner: u64) {
        self.held.retain(|held| held.handle != owner);
        let gone: Vec<_> = self.regions.extract_if(.., |region| owner != 0 && region.owner == owner).collect();
        gone.iter().for_each(|region| self.changed(&region.bytes));
    }

    /// Keeps the promise of `ac_tensor_freeze`, by freeing the frozen tensors whose bytes have changed or gone.
    pub fn changed(&mut self, bytes: &Range<usize>) {
        while let Some(held) = self.held.iter().find(|held| held.role == Role::Frozen && overlap(&held.bytes, bytes)) {
            self.free(held.handle);
        }
    }

    fn free(&mut self, handle: u64) {
        // SAFETY: the descriptor is a local.
        unsafe { ac_tensor_free(&mut ac_tensor { handle, ..Default::default() }) };
        self.forget(handle);
    }

    pub fn free_all(&mut self) {
        while let Some(held) = self.held.last() {
            self.free(held.handle);
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        // SAFETY: the bytes are a region's.
        let copy = |region: &Region| (region.clone(), unsafe { contents(&region.bytes) }.to_vec());
        Snapshot { tensors: self.tensors.clone(), memory: self.regions.iter().map(copy).collect() }
    }

    /// Whether the descriptors, and the regions that still exist, are as they were.
    pub fn matches(&self, before: &Snapshot) -> bool {
        let exists = |old: &Region| self.regions.iter().any(|new| new.owner == old.owner && new.bytes == old.bytes);
        // SAFETY: the bytes are a region's.
        let same = |(region, old): &(Region, Vec<u8>)| !exists(region) || unsafe { contents(&region.bytes) } == old;
        self.tensors == before.tensors && before.memory.iter().all(same)
    }
}
