//! Descriptors to checked views, and back.

use super::boundary::read;
use super::constants::{dtype_code, known_dtype};
use super::{AC_DTYPE_NONE, AC_TENSOR_EXPANDED, ac_tensor};
use crate::dtype::DType;
use crate::error::{Result, ensure, error};
use crate::ops::Output;
use crate::tensor::registry::{Entry, Handle, Role};
use crate::tensor::{Dims, Layout, MAX_DIMS, Shape, View};

impl ac_tensor {
    #[inline(always)]
    pub(super) fn describing(data: *mut u8, dtype: DType, layout: &Layout, handle: Handle) -> Self {
        let rank = layout.rank();
        let shape = std::array::from_fn(|dim| if dim < rank { layout.shape.array()[dim] as i64 } else { 0 });
        let strides = std::array::from_fn(|dim| if dim < rank { layout.strides.array()[dim] as i64 } else { 0 });
        let flags = if lacks_strides(layout) { AC_TENSOR_EXPANDED } else { 0 };
        Self { data: data.cast(), dtype: dtype_code(dtype), ndim: rank as i32, shape, strides, flags, handle }
    }

    #[inline(always)]
    pub(super) fn is_zeroed(&self) -> bool {
        let dims = self.shape.iter().chain(&self.strides).fold(0, |all, &each| all | each);
        self.data.is_null() && self.dtype == 0 && self.ndim == 0 && dims == 0 && self.flags | self.handle == 0
    }

    /// The shape and strides of the argument `name`.
    #[inline(always)]
    pub(super) fn layout(&self, name: &str) -> Result<Layout> {
        self.checked_rank(name).map(|rank| self.layout_of(rank))
    }

    /// The rank, if it and the sizes can be a tensor's.
    #[inline(always)]
    fn checked_rank(&self, name: &str) -> Result<usize> {
        let rank = rank_from(self.ndim, name)?;
        let sizes = &self.shape[..rank];
        ensure!(sizes.iter().all(|&size| size >= 0), Argument, "{name} has a negative size in its shape, {sizes:?}");
        Ok(rank)
    }

    #[inline(always)]
    fn layout_of(&self, rank: usize) -> Layout {
        let shape = Shape::from_array(self.shape.map(|size| size as usize), rank);
        Layout { shape, strides: Dims::from_array(self.strides.map(|stride| stride as isize), rank) }
    }

    /// Checks all that can be checked about the argument `name`, but for its handle.
    ///
    /// # Safety
    /// The elements are as [`View::new`] needs them.
    #[inline(always)]
    unsafe fn view<'a, A: Copy>(&self, name: &str) -> Result<View<'a, A>> {
        let dtype = known_dtype(self.dtype).ok_or_else(|| match self.dtype {
            AC_DTYPE_NONE => {
                error!(Argument, "{name} has no dtype: it was freed or never filled in; see ac_tensor_wrap")
            }
            code => {
                error!(Argument, "{name} has dtype {code}, not AC_F32, AC_BF16, AC_F16 or AC_F64; is it initialised?")
            }
        })?;
        let (layout, flags) = (self.layout_of(self.checked_rank(name)?), self.flags);
        let Layout { shape, strides } = &layout;
        ensure!(flags & !AC_TENSOR_EXPANDED == 0, Argument, "{name} has unknown flags, {flags:#x}; is it initialised?");
        // SAFETY: the caller vouches for the elements.
        let view = unsafe { View::new(self.data.cast(), dtype, &layout) };
        let view = view
            .ok_or_else(|| error!(Argument, "the extent of {name} overflows: shape {shape:?}, strides {strides:?}"))?;
        ensure!(view.is_empty() || !self.data.is_null(), Argument, "{name} has shape {shape:?} but its data is NULL");
        ensure!(
            flags & AC_TENSOR_EXPANDED != 0 || !lacks_strides(&layout),
            Argument,
            "{name} has shape {shape:?} but its strides are all zero; set them, or use ac_tensor_wrap; \
             if one value is meant to repeat, set AC_TENSOR_EXPANDED in its flags"
        );
        Ok(view)
    }

    /// Checks all that can be checked about the argument `name`.
    ///
    /// # Safety
    /// The elements are as [`View::new`] needs them, unless the handle is stale.
    #[inline(always)]
    unsafe fn checked<'a, A: Copy>(&self, name: &str) -> Result<(View<'a, A>, Option<Entry>)> {
        // SAFETY: the caller vouches for the elements, and a stale handle's view is not returned.
        let mut view = unsafe { self.view(name) }?;
        let entry = if self.handle == 0 { None } else { Some(Entry::vouch_for(self.handle, name, &mut view)?) };
        Ok((view, entry))
    }

    /// As [`Self::checked`], for the functions that are not operations. They have time to look the handle up again.
    ///
    /// # Safety
    /// As for that.
    #[inline(never)]
    pub(super) unsafe fn inspected<'a>(&self, name: &str) -> Result<(View<'a>, Option<Entry>)> {
        // SAFETY: the caller's promise.
        let mut view = unsafe { input(self, name) }?;
        let entry = (self.handle != 0).then(|| Entry::vouch_for(self.handle, name, &mut view)).transpose()?;
        Ok((view, entry))
    }
}

#[inline(always)]
pub fn rank_from(ndim: i32, name: &str) -> Result<usize> {
    ensure!((0..=MAX_DIMS as i32).contains(&ndim), Argument, "{name} has ndim {ndim}; it must be from 0 to {MAX_DIMS}");
    Ok(ndim as usize)
}

/// Whether there are several elements, and every stride is zero.
#[inline(always)]
fn lacks_strides(layout: &Layout) -> bool {
    layout.strides.iter().all(|&stride| stride == 0)
        && !layout.shape.contains(&0)
        && layout.shape.iter().any(|&size| size > 1)
}

/// # Safety
/// `tensor` is as the header's preamble says of an input.
#[inline(never)]
pub unsafe fn input<'a>(tensor: *const ac_tensor, name: &str) -> Result<View<'a>> {
    // SAFETY: the caller vouches for the descriptor and its elements.
    unsafe { Ok(read(tensor, name)?.checked(name)?.0) }
}

/// # Safety
/// As for [`input`].
pub unsafe fn optional_input<'a>(tensor: *const ac_tensor, name: &str) -> Result<Option<View<'a>>> {
    if tensor.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller vouches for the descriptor and its elements.
    unsafe {
        ensure!(
            !read(tensor, name)?.is_zeroed(),
            Argument,
            "{name} is zeroed: it was freed or never filled in; for no {name}, pass NULL"
        );
        input(tensor, name).map(Some)
    }
}

/// # Safety
/// `tensor` is as the header's preamble says of an output.
pub unsafe fn output<'a>(tensor: *const ac_tensor, name: &'static str) -> Result<Output<'a>> {
    // SAFETY: the caller vouches for the descriptor.
    let tensor = unsafe { read(tensor, name) }?;
    if tensor.dtype == AC_DTYPE_NONE {
        ensure!(
            tensor.is_zeroed(),
            Argument,
            "{name} has no dtype but is not zeroed; start it as `ac_tensor {name} = {{0}}`"
        );
        return Ok(Output::allocated(name, None));
    }
    ensure!(
        known_dtype(tensor.dtype).is_some(),
        Argument,
        "{name} has dtype {}, so it seems not to be initialised; start it as `ac_tensor {name} = {{0}}`",
        tensor.dtype
    );
    ensure!(
        !(tensor.data.is_null() && tensor.ndim == 0),
        Argument,
        "{name} has a dtype but its data is NULL; zero all of it for the library to allocate the result, or describe \
         your buffer with ac_tensor_wrap"
    );
    // SAFETY: the caller vouches for the elements.
    let (view, entry) = unsafe { tensor.checked(name) }?;
    match entry.map(|entry| entry.role()) {
        Some(Role::Result) => return Ok(Output::allocated(name, entry)),
        Some(Role::Frozen) => {
            return Err(error!(Argument, "{name} is frozen, so it cannot be written; use another {name}"));
        }
        Some(Role::ReadOnly) => return Err(error!(Argument, "{name} is read-only; use another {name}")),
        Some(Role::Buffer) | None => {}
    }
    ensure!(
        view.layout().is_injective(),
        Argument,
        "elements of {name} may coincide: shape {:?}, strides {:?}",
        view.shape(),
        &tensor.strides[..view.rank()]
    );
    Ok(Output::given(name, view))
}

/// Tells the caller of a result that the library allocated.
///
/// # Safety
/// `tensor` is writable.
pub unsafe fn write_back(output: &Output, tensor: *mut ac_tensor) {
    if let Some(stored) = &output.stored {
        // SAFETY: the caller vouches for the descriptor.
        unsafe {
            tensor.write_unaligned(ac_tensor::describing(stored.data, stored.dtype, &stored.layout, stored.handle))
        };
    }
}
