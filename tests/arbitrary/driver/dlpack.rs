//! DLPack tensors that the library exports, which are then released, or perhaps damaged and imported again.

use super::Session;
use super::descriptor::{Descriptor, describe};
use super::world::Role;
use autocast::ffi::*;
use std::ffi::c_void;
use std::{ptr, slice};

const READ_ONLY: u64 = 1;

/// `DLManagedTensorVersioned`, written out flat from the specification.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
struct Managed {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
    flags: u64,
    data: *mut c_void,
    device: [i32; 2],
    ndim: i32,
    code_and_bits: [u8; 2],
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
}

/// An export whose deleter has not run.
pub struct Export {
    managed: *mut Managed,
    tensor: ac_tensor,
}

impl Export {
    /// Stands for it as the owner of memory. No handle in a session is this large.
    fn owner(&self) -> u64 {
        self.managed.addr() as u64 | 1 << 63
    }
}

impl Session<'_> {
    pub fn use_dlpack(&mut self) {
        if self.exports.is_empty() || self.choose.one_in(2) {
            self.export();
        }
        match (self.choose.below(4), self.exports.pop()) {
            (0 | 1, Some(export)) => self.import(export),
            (2, Some(export)) => self.release(export),
            (_, export) => self.exports.extend(export),
        }
    }

    pub fn release_exports(&mut self) {
        while let Some(export) = self.exports.pop() {
            self.release(export);
        }
    }

    fn release(&mut self, export: Export) {
        // SAFETY: this is the one call of its deleter.
        unsafe { ((*export.managed).deleter)(export.managed) };
        self.world.forget(export.owner());
    }

    fn export(&mut self) {
        let (argument, mut managed) = (self.any_input(), ptr::null_mut());
        let (valid, out, from) = (self.world.valid(argument), self.or_null(&mut managed), self.world.pointer(argument));
        // SAFETY: the pointers are NULL or to live values, and no element is touched.
        let call = || unsafe { ac_tensor_to_dlpack(from, out) };
        if !self.call("ac_tensor_to_dlpack", valid.is_some() && !out.is_null(), &valid, call) {
            return;
        }
        let export = Export { managed: managed.cast(), tensor: valid.unwrap() };
        let (tensor, bytes) = (export.tensor, export.tensor.bytes().unwrap());
        // SAFETY: the export and its arrays last until its deleter runs.
        let (found, [shape, strides]) = unsafe {
            let found = *export.managed;
            (found, [found.shape, found.strides].map(|array| slice::from_raw_parts(array, found.ndim as usize)))
        };
        let is_read_only = matches!(self.world.role(tensor.handle), Some(Role::Frozen | Role::ReadOnly));
        let code_and_bits = [if tensor.dtype == AC_BF16 { 4 } else { 2 }, 8 * tensor.element_size() as u8];
        assert_eq!((found.version[0], found.device, found.flags == READ_ONLY), (1, [1, 0], is_read_only));
        assert_eq!((found.code_and_bits, found.lanes), (code_and_bits, 1));
        assert_eq!((shape, strides), (tensor.sizes(), &tensor.strides[..shape.len()]));
        assert!(bytes.is_empty() || found.data.wrapping_byte_add(found.byte_offset as usize) == tensor.data);
        let kept = self.world.regions.iter().find(|region| tensor.handle != 0 && region.owner == tensor.handle);
        if let Some(writable) = kept.map(|region| region.writable) {
            self.world.add_region(bytes, writable, export.owner());
        }
        self.exports.push(export);
    }

    fn import(&mut self, export: Export) {
        // SAFETY: the export lasts until its deleter runs.
        let original = unsafe { *export.managed };
        let (mut edited, mut strides, mut is_valid) = (original, Some(&export.tensor.strides[..]), true);
        match self.choose.below(16) {
            8 => edited.flags |= READ_ONLY,
            9 => (edited.strides, strides) = (ptr::null_mut(), None),
            10 if edited.data.addr() > 24 => {
                (edited.data, edited.byte_offset) = (edited.data.wrapping_byte_sub(24), 24)
            }
            11 => (edited.version[0], is_valid) = (self.choose.among(&[0, 2, u32::MAX]), false),
            12 => (edited.device[0], is_valid) = (self.choose.among(&[0, 2, -1]), false),
            13 => (edited.code_and_bits, is_valid) = (self.choose.among(&[[0, 32], [2, 8], [4, 32], [255, 0]]), false),
            14 => (edited.lanes, is_valid) = (self.choose.among(&[0, 4]), false),
            15 => (edited.ndim, is_valid) = (self.choose.among(&[-1, 9, i32::MAX]), false),
            _ => {}
        }
        let data = if original.data.is_null() { 0 } else { export.tensor.data.addr() };
        let expected = describe(data, export.tensor.dtype, export.tensor.sizes(), strides);
        let verdict = (is_valid && expected.bytes().is_some()).into();
        // SAFETY: as above, and the library does not read an array whose length it refuses.
        let made = self.create("ac_tensor_from_dlpack", verdict, &(edited, expected), |out| unsafe {
            *export.managed = edited;
            ac_tensor_from_dlpack(export.managed.cast(), out)
        });
        let Some(made) = made else {
            // SAFETY: a refused tensor stays with its owner.
            unsafe { *export.managed = original };
            return self.exports.push(export);
        };
        assert_eq!(made, ac_tensor { handle: made.handle, ..expected });
        self.world.hold(&made, if edited.flags == READ_ONLY { Role::ReadOnly } else { Role::Buffer });
        self.world.regions.iter_mut().filter(|it| it.owner == export.owner()).for_each(|it| it.owner = made.handle);
    }
}
