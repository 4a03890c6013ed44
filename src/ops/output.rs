//! The two forms of output, and the rule that an output may overlap the inputs.

use super::Call;
use crate::dtype::DType;
use crate::error::{Result, ensure, in_place};
use crate::kernels::copy::copy;
use crate::process::checks::sure;
use crate::simd::Isa;
use crate::tensor::registry::Entry;
use crate::tensor::{Layout, Owned, PendingResult, Stored, View, ViewMut, dense_bytes, overlaps};

/// Where a result goes.
pub struct Output<'a> {
    name: &'static str,
    /// The caller's memory; without it, the library allocates.
    given: Option<ViewMut<'a>>,
    earlier: Option<Entry>,
    /// What the library allocated, once the operation has succeeded.
    pub stored: Option<Stored>,
}

/// How a kernel reads its inputs.
#[derive(Clone, Copy)]
pub enum Reads<'a> {
    /// Each element is read only for the output element at the same index, and before that is written.
    InStep(&'a [&'a View<'a>]),
    /// In any order.
    Anywhere(&'a [&'a View<'a>]),
    /// In any order, from inputs that the operation keeps in a slice.
    Each(&'a [View<'a>]),
}

impl Reads<'_> {
    /// Whether the kernel could read what it has written, if an output at `data` took `len` bytes from `start`.
    #[inline(always)]
    fn clash(self, start: usize, len: usize, data: usize, dtype: DType, layout: &Layout) -> bool {
        let is_output = |input: &View| {
            input.data().addr() == data && input.dtype().size() == dtype.size() && input.layout().coincides(layout)
        };
        match self {
            Self::InStep(inputs) => inputs.iter().any(|input| overlaps(input, start, len) && !is_output(input)),
            Self::Anywhere(inputs) => inputs.iter().any(|input| overlaps(input, start, len)),
            Self::Each(inputs) => inputs.iter().any(|input| overlaps(input, start, len)),
        }
    }
}

/// An output that a kernel may write. Until it is committed, only writing changes anything.
pub struct Target<'a, 'b> {
    output: &'a mut Output<'b>,
    dtype: DType,
    layout: &'a Layout,
    pending: Option<PendingResult>,
    /// Stands in for the caller's memory where that overlaps an input.
    detour: Option<Owned>,
}

impl<'b> Output<'b> {
    /// The library's memory, in place of the result `earlier` if there is one.
    #[inline(always)]
    pub fn allocated(name: &'static str, earlier: Option<Entry>) -> Self {
        Self { name, given: None, earlier, stored: None }
    }

    #[inline(always)]
    pub fn given(name: &'static str, view: ViewMut<'b>) -> Self {
        Self { name, given: Some(view), earlier: None, stored: None }
    }

    /// The dtype of the caller's memory.
    pub fn given_dtype(&self) -> Option<DType> {
        self.given.as_ref().map(ViewMut::dtype)
    }

    /// Whether both would replace one result, or start at one element of the caller's memory.
    pub fn collides_with(&self, other: &Self) -> bool {
        let start = |output: &Self| output.given.filter(|view| !view.is_empty()).map(|view| view.data());
        let earlier = |output: &Self| output.earlier.map(|entry| entry.handle());
        (start(self).is_some() && start(self) == start(other))
            || (self.earlier.is_some() && earlier(self) == earlier(other))
    }

    /// Has `kernel` write a result of `dtype`, in the dense `layout` if the library allocates it. The view that the
    /// kernel gets has that shape, any strides, and that dtype or f32. A kernel that fails has written nothing.
    #[inline(always)]
    pub fn write(
        &mut self,
        call: &mut Call,
        dtype: DType,
        layout: &Layout,
        reads: Reads,
        kernel: impl FnOnce(Isa, &ViewMut) -> Result,
    ) -> Result {
        let mut kernel = Some(kernel);
        self.write_any(call, dtype, layout, reads, &mut |isa, out| sure(kernel.take())(isa, out))
    }

    /// Compiled once for all operations. It calls `kernel` at most once.
    #[inline(never)]
    fn write_any(
        &mut self,
        call: &mut Call,
        dtype: DType,
        layout: &Layout,
        reads: Reads,
        kernel: &mut dyn FnMut(Isa, &ViewMut) -> Result,
    ) -> Result {
        call.note(format_args!("computed={dtype}"));
        let mut target = self.prepare(call, dtype, layout, reads);
        let target = in_place(&mut target)?;
        target.fill(|view| kernel(call.isa, view))?;
        target.commit(call);
        Ok(())
    }

    /// The first step of [`Output::write`], for an operation with several outputs.
    pub fn prepare<'a>(
        &'a mut self,
        call: &mut Call,
        dtype: DType,
        layout: &'a Layout,
        reads: Reads,
    ) -> Result<Target<'a, 'b>> {
        let (name, shape) = (self.name, &layout.shape);
        call.note(format_args!("{name}={}{shape:?}", self.given_dtype().unwrap_or(dtype)));
        if let Some(given) = &self.given {
            let (found, bytes) = (given.dtype(), given.bytes());
            ensure!(
                given.shape() == shape,
                Shape,
                "{name} has shape {:?} but the result has {shape:?}; a zeroed {name} lets the library allocate it",
                given.shape()
            );
            ensure!(
                found == dtype || (found == DType::F32 && dtype != DType::F64),
                DType,
                "{name} is {found} but the result is {dtype}; a zeroed {name} lets the library allocate it"
            );
            if reads.clash(bytes.start, bytes.len(), given.data().addr(), found, given.layout()) {
                let detour = Some(Owned::new(found, given.layout().compacted())?);
                return Ok(Target { output: self, dtype, layout, pending: None, detour });
            }
            Ok(Target { output: self, dtype, layout, pending: None, detour: None })
        } else {
            let may_overwrite = |start, len| !reads.clash(start, len, start, dtype, layout);
            let pending = Some(PendingResult::new(self.earlier, dense_bytes(dtype, layout)?, may_overwrite)?);
            Ok(Target { output: self, dtype, layout, pending, detour: None })
        }
    }
}

impl Target<'_, '_> {
    /// Calls `kernel`, unless the result is empty.
    #[inline(always)]
    pub fn fill(&self, kernel: impl FnOnce(&ViewMut) -> Result) -> Result {
        let allocated;
        let view = match (&self.pending, &self.detour, &self.output.given) {
            (Some(pending), ..) => {
                allocated = pending.view(self.dtype, self.layout);
                &allocated
            }
            (_, Some(detour), _) => detour.view(),
            (_, _, given) => given.as_ref().expect("an output is given or pending"),
        };
        if view.is_empty() { Ok(()) } else { kernel(view) }
    }

    pub fn commit(&mut self, call: &Call) {
        if let Some(pending) = self.pending.take() {
            let (data, handle) = pending.commit();
            self.output.stored = Some(Stored { data, dtype: self.dtype, layout: *self.layout, handle });
        } else if let (Some(detour), Some(given)) = (&self.detour, &self.output.given) {
            copy(call.isa, &detour.view().reading(), given);
        }
    }
}
