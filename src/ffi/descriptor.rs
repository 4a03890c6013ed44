//! Descriptors to checked views, and back.

use super::boundary::read;
use super::constants::{dtype_code, known_dtype};
use super::{AC_DTYPE_NONE, AC_TENSOR_EXPANDED, ac_tensor};
use crate::dtype::DType;
use crate::error::{Error, Result, ensure, error};
use crate::ops::Output;
use crate::simd::unbounded;
use crate::tensor::registry::{Entry, Handle, Role};
use crate::tensor::{Axis, Dims, Layout, MAX_DIMS, Shape, View, are_row_major};
use std::mem::MaybeUninit;

impl ac_tensor {
    #[inline(never)]
    pub(super) fn describing(data: *mut u8, dtype: DType, layout: &Layout, handle: Handle) -> Self {
        Self::describing_in_line(data, dtype, layout, handle)
    }

    /// The same for an operation's result, which a small call would otherwise wait to copy.
    #[inline(always)]
    fn describing_in_line(data: *mut u8, dtype: DType, layout: &Layout, handle: Handle) -> Self {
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

    /// Of one whose rank is sound.
    #[inline(always)]
    fn is_row_major(&self) -> bool {
        let axes = unbounded(&self.shape[..self.ndim as usize]).iter().zip(&self.strides);
        are_row_major(axes.map(|(&size, &stride)| Axis::new(size as usize, stride as isize)))
    }

    /// The shape and strides of the argument `name`.
    #[inline(never)]
    pub(super) fn layout(&self, name: &str) -> Result<Layout> {
        let rank = rank_from(self.ndim, name)?;
        let sizes = &self.shape[..rank];
        ensure!(sizes.iter().all(|&size| size >= 0), Argument, "{name} has a negative size in its shape, {sizes:?}");
        let shape = Shape::from_array(self.shape.map(|size| size as usize), rank);
        Ok(Layout { shape, strides: Dims::from_array(self.strides.map(|stride| stride as isize), rank) })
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
        let (rank, flags) = (rank_from(self.ndim, name)?, self.flags);
        ensure!(flags & !AC_TENSOR_EXPANDED == 0, Argument, "{name} has unknown flags, {flags:#x}; is it initialised?");
        let parts = (rank, bytemuck::cast_ref(&self.shape), bytemuck::cast_ref(&self.strides));
        // SAFETY: the caller vouches for the elements.
        let view = unsafe { View::new(self.data.cast(), dtype, parts) }.ok_or_else(|| self.uncountable(name))?;
        if self.data.is_null() || view.bytes().len() == dtype.size() {
            self.check_scant(name)?;
        }
        Ok(view)
    }

    /// Why there is no view of the argument `name`, whose rank is sound.
    #[cold]
    fn uncountable(&self, name: &str) -> Error {
        match self.layout(name) {
            Ok(Layout { shape, strides }) => {
                error!(Argument, "the extent of {name} overflows: shape {shape:?}, strides {strides:?}")
            }
            Err(error) => error,
        }
    }

    /// Checks an argument whose data is NULL or a single element, which only some shapes and flags allow.
    #[inline(never)]
    fn check_scant(&self, name: &str) -> Result {
        let layout @ Layout { shape, .. } = &self.layout(name)?;
        ensure!(shape.has(0) || !self.data.is_null(), Argument, "{name} has shape {shape:?} but its data is NULL");
        ensure!(
            self.flags & AC_TENSOR_EXPANDED != 0 || !lacks_strides(layout),
            Argument,
            "{name} has shape {shape:?} but its strides are all zero; set them, or use ac_tensor_wrap; \
             if one value is meant to repeat, set AC_TENSOR_EXPANDED in its flags"
        );
        Ok(())
    }

    /// The entry of its handle, if it has one. That vouches for `view`.
    #[inline(always)]
    fn entry<A: Copy>(&self, name: &str, view: &mut View<A>) -> Result<Option<Entry>> {
        if self.handle == 0 { Ok(None) } else { Entry::vouch_for(self.handle, name, view).map(Some) }
    }

    /// As [`input`], with its entry, for the functions that are not operations. They have time to look the handle up again.
    ///
    /// # Safety
    /// As for that.
    #[inline(never)]
    pub(super) unsafe fn inspected<'a>(&self, name: &str) -> Result<(View<'a>, Option<Entry>)> {
        // SAFETY: the caller's promise.
        let mut view = unsafe { input(self, name) }?;
        let entry = self.entry(name, &mut view)?;
        Ok((view, entry))
    }
}

#[inline(always)]
pub fn rank_from(ndim: i32, name: &str) -> Result<usize> {
    ensure!((0..=MAX_DIMS as i32).contains(&ndim), Argument, "{name} has ndim {ndim}; it must be from 0 to {MAX_DIMS}");
    Ok(ndim as usize)
}

/// Whether there are several elements, and every stride is zero.
#[inline(never)]
fn lacks_strides(layout: &Layout) -> bool {
    layout.strides.iter().all(|&stride| stride == 0)
        && !layout.shape.has(0)
        && layout.shape.iter().any(|&size| size > 1)
}

/// The descriptor where it lies, or a copy in `room` if it is not aligned.
///
/// # Safety
/// `tensor` is null, or is readable and is not written for `'a`.
#[inline(always)]
unsafe fn borrow<'a>(
    tensor: *const ac_tensor,
    name: &str,
    room: &'a mut MaybeUninit<ac_tensor>,
) -> Result<&'a ac_tensor> {
    // SAFETY: the caller vouches for a pointer that is not null.
    unsafe { Ok(if tensor.is_aligned() && !tensor.is_null() { &*tensor } else { room.write(read(tensor, name)?) }) }
}

/// # Safety
/// `tensor` is as the header's preamble says of an input.
#[inline(never)]
pub unsafe fn input<'a>(tensor: *const ac_tensor, name: &str) -> Result<View<'a>> {
    let mut room = MaybeUninit::uninit();
    // SAFETY: the caller vouches for the descriptor.
    let tensor = unsafe { borrow(tensor, name, &mut room) }?;
    // SAFETY: the caller vouches for the elements, and a stale handle's view is not returned.
    let mut view = unsafe { tensor.view(name) }?;
    tensor.entry(name, &mut view)?;
    Ok(view)
}

/// [`input`] of an argument with the variable's name, or with `?` its [`optional_input`], borrowed to the end of the statement.
/// A moved view would take a call of `memcpy`, which waits for the stores that have just made it.
macro_rules! view {
    ($tensor:ident) => {
        &*$crate::error::in_place(&mut $crate::ffi::descriptor::input($tensor, stringify!($tensor)))?
    };
    ($tensor:ident?) => {
        $crate::error::in_place(&mut $crate::ffi::descriptor::optional_input($tensor, stringify!($tensor)))?.as_ref()
    };
}

pub(super) use view;

/// # Safety
/// As for [`input`].
pub unsafe fn optional_input<'a>(tensor: *const ac_tensor, name: &str) -> Result<Option<View<'a>>> {
    if tensor.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller vouches for the descriptor and its elements.
    unsafe {
        ensure!(
            !borrow(tensor, name, &mut MaybeUninit::uninit())?.is_zeroed(),
            Argument,
            "{name} is zeroed: it was freed or never filled in; for no {name}, pass NULL"
        );
        input(tensor, name).map(Some)
    }
}

/// # Safety
/// `tensor` is as the header's preamble says of an output.
pub unsafe fn output<'a>(tensor: *const ac_tensor, name: &'static str) -> Result<Output<'a>> {
    let mut room = MaybeUninit::uninit();
    // SAFETY: the caller vouches for the descriptor.
    let tensor = unsafe { borrow(tensor, name, &mut room) }?;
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
    // SAFETY: the caller vouches for the elements, and a stale handle's view is not returned.
    let mut view = unsafe { tensor.view(name) }?;
    let entry = tensor.entry(name, &mut view)?;
    match entry.map(|entry| entry.role()) {
        Some(Role::Result) => return Ok(Output::allocated(name, entry)),
        Some(Role::Frozen) => {
            return Err(error!(Argument, "{name} is frozen, so it cannot be written; use another {name}"));
        }
        Some(Role::ReadOnly) => return Err(error!(Argument, "{name} is read-only; use another {name}")),
        Some(Role::Buffer) | None => {}
    }
    let (shape, strides) = (&tensor.shape[..view.rank()], &tensor.strides[..view.rank()]);
    ensure!(
        tensor.is_row_major() || tensor.layout(name)?.is_injective(),
        Argument,
        "elements of {name} may coincide: shape {shape:?}, strides {strides:?}"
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
            tensor.write_unaligned(ac_tensor::describing_in_line(
                stored.data,
                stored.dtype,
                &stored.layout,
                stored.handle,
            ))
        };
    }
}
