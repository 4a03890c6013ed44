//! Safetensors files, mapped into memory.

mod diagnosis;
pub mod table;

use super::registry::{self, Role};
use super::{Layout, MAX_DIMS, Shape, Stored};
use crate::dtype::DType;
use crate::error::{Error, Result, ensure, error};
use crate::process::block::has_headroom;
use crate::process::shared::Shared;
use memmap2::Mmap;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use std::collections::BinaryHeap;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::path::Path;

/// The header's length comes before it, in so many bytes.
const PREFIX: usize = size_of::<u64>();
/// More than the parser allocates for each byte of a header, and for any header.
const PARSER_GROWTH: usize = 64;
const PARSER_BASE: usize = 64 << 10;

pub struct Weights {
    map: Mmap,
    /// Where the tensors' offsets count from.
    data_start: usize,
    /// Sorted by name.
    tensors: Vec<(CString, TensorInfo)>,
}

/// The header's bytes, if the file is long enough for them.
fn header(file: &[u8]) -> Option<&[u8]> {
    let (len, rest) = file.split_first_chunk::<PREFIX>()?;
    rest.get(..usize::try_from(u64::from_le_bytes(*len)).ok()?)
}

fn map(path: &Path) -> Result<Mmap> {
    let name = path.display();
    let unreadable = |cause: std::io::Error| match cause.kind() {
        std::io::ErrorKind::OutOfMemory => error!(Memory, "there is no memory to map {name}"),
        std::io::ErrorKind::NotFound if path.is_symlink() => {
            error!(Io, "{name} is a symbolic link to a file that is missing; was it copied out of a download cache?")
        }
        _ => error!(Io, "cannot read {name}: {cause}"),
    };
    // Opening a pipe could wait for ever, so this comes first.
    let found = fs::metadata(path).map_err(unreadable)?;
    ensure!(!found.is_dir(), Io, "{name} is a directory; name a .safetensors file in it");
    ensure!(found.is_file(), Io, "{name} is not a regular file, so it cannot be mapped");
    ensure!(found.len() > 0, Io, "{name} is empty; its download may have failed");
    // SAFETY: the header asks that the file stay as it is while it is mapped.
    File::open(path).and_then(|file| unsafe { Mmap::map(&file) }).map_err(unreadable)
}

impl Weights {
    #[cold]
    #[inline(never)]
    pub fn open(path: &Path) -> Result<Shared<Self>> {
        let (map, name) = (map(path)?, path.display());
        // The parser aborts if it runs out of memory, so find out first that there is enough.
        let needed = header(&map).filter(|header| header.starts_with(b"{")).map_or(0, <[u8]>::len);
        let enough = has_headroom(needed.saturating_mul(PARSER_GROWTH).saturating_add(PARSER_BASE));
        ensure!(enough, Memory, "there is no memory to read the header of {name}");
        let (len, metadata) =
            SafeTensors::read_metadata(&map).map_err(|cause| diagnosis::explain(path, &map, &cause))?;
        // A heap sorts in a fifth of the code.
        let keys = metadata.tensors().into_keys().collect::<BinaryHeap<_>>().into_sorted_vec();
        let entry = |key: String| metadata.info(&key).and_then(|info| Some((CString::new(key).ok()?, info.clone())));
        let tensors: Option<Vec<_>> = keys.into_iter().map(entry).collect();
        let tensors = tensors.ok_or_else(|| error!(Io, "{name} has a tensor with a NUL in its name"))?;
        Shared::new(Self { map, data_start: PREFIX + len, tensors }, "an open file")
    }

    pub fn count(&self) -> usize {
        self.tensors.len()
    }

    pub fn name(&self, index: usize) -> Result<&CStr> {
        let found = self.tensors.get(index).map(|(name, _)| name.as_c_str());
        found.ok_or_else(|| error!(Argument, "index is {index}, but the file has {} tensor(s)", self.count()))
    }

    /// The error for a name that the file lacks. It offers the one that starts and ends most like it.
    fn missing(&self, wanted: &CStr) -> Error {
        let likeness = |name: &&CString| {
            let (a, b) = (name.to_bytes(), wanted.to_bytes());
            let start = a.iter().zip(b).take_while(|(a, b)| a == b).count();
            let end = a[start..].iter().rev().zip(b[start..].iter().rev()).take_while(|(a, b)| a == b).count();
            (start + end, std::cmp::Reverse(a.len().abs_diff(b.len())))
        };
        match self.tensors.iter().rev().map(|(name, _)| name).max_by_key(likeness) {
            Some(nearest) => error!(
                Argument,
                "the file has no tensor named {wanted:?}; the nearest of its {} is {nearest:?}, and ac_weights_name \
                 lists them",
                self.count()
            ),
            None => error!(Argument, "the file has no tensor named {wanted:?}, nor any other"),
        }
    }

    /// A new frozen tensor, which keeps the file mapped.
    #[cold]
    #[inline(never)]
    pub fn get(this: &Shared<Self>, name: &CStr) -> Result<Stored> {
        let index = this.tensors.binary_search_by(|(each, _)| each.as_c_str().cmp(name));
        let TensorInfo { dtype, shape, data_offsets: (start, end) } =
            &this.tensors[index.map_err(|_| this.missing(name))?].1;
        let dtype = match dtype {
            Dtype::F32 => DType::F32,
            Dtype::BF16 => DType::Bf16,
            Dtype::F16 => DType::F16,
            Dtype::F64 => DType::F64,
            _ => {
                return Err(error!(
                    DType,
                    "{name:?} has the unsupported dtype {dtype}; only F32, BF16, F16 and F64 can be read"
                ));
            }
        };
        ensure!(shape.len() <= MAX_DIMS, Shape, "{name:?} has {} dimensions; the most is {MAX_DIMS}", shape.len());
        let shape = Shape::of(shape);
        ensure!(shape.fits(1), Shape, "the extent of {name:?} overflows: shape {shape:?}");
        let bytes = this.map[this.data_start..][*start..*end].as_ptr_range();
        let handle = registry::register(Role::Frozen, bytes.start.addr()..bytes.end.addr(), |held| {
            held.keeper = Some(this.keeper());
        })?;
        Ok(Stored { data: bytes.start.cast_mut(), dtype, layout: Layout::row_major(&shape), handle })
    }
}
