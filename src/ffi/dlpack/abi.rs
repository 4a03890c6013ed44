//! The structs of DLPack 1.x. Its enums are plain integers here, since later versions add values.

use crate::dtype::DType;
use std::ffi::c_void;

/// Major and minor.
pub const VERSION: [u32; 2] = [1, 3];
pub const CPU: i32 = 1;
pub const READ_ONLY: u64 = 1;

const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct DLDataType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

impl DLDataType {
    pub fn of(dtype: DType) -> Self {
        Self { code: if dtype == DType::Bf16 { BFLOAT } else { FLOAT }, bits: 8 * dtype.size() as u8, lanes: 1 }
    }

    pub fn known(self) -> Option<DType> {
        [DType::F32, DType::Bf16, DType::F16, DType::F64].into_iter().find(|&dtype| Self::of(dtype) == self)
    }

    pub fn family(self) -> &'static str {
        match self.code {
            0 => "int",
            1 => "uint",
            FLOAT | 7..=17 => "float",
            3 => "handle",
            BFLOAT => "bfloat",
            5 => "complex",
            6 => "bool",
            _ => "other",
        }
    }
}

pub fn device_name(device_type: i32) -> &'static str {
    match device_type {
        2 | 3 | 13 => "a CUDA device",
        4 => "an OpenCL device",
        7 => "a Vulkan device",
        8 => "a Metal device",
        10 | 11 => "a ROCm device",
        14 => "a oneAPI device",
        _ => "another device",
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DLTensor {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub ndim: i32,
    pub dtype: DLDataType,
    pub shape: *mut i64,
    pub strides: *mut i64,
    pub byte_offset: u64,
}

/// DLPack's `DLManagedTensorVersioned`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DLManagedTensorVersioned {
    pub(super) version: [u32; 2],
    pub(super) manager_ctx: *mut c_void,
    pub(super) deleter: Option<unsafe extern "C" fn(*mut Self)>,
    pub(super) flags: u64,
    pub(super) dl_tensor: DLTensor,
}
