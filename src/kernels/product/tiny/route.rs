//! The way that a tiny product takes, with all that can be settled before its addresses are known.

use super::Tiny;
use super::tiles::Tiles;
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::product::batch::Among;
use crate::kernels::product::direct::Direct;
use crate::kernels::product::distance::Distance;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::narrow::Narrow;
use crate::kernels::product::pack::Form;
use crate::kernels::product::shallow::Shallow;
use crate::kernels::product::small::{Small, Way};
use crate::kernels::product::{abreast, streams};
use crate::parallel::{may_share, thread_count, with_scratch};
use crate::process::checks::sure;
use crate::simd::Isa;
use crate::tensor::{Format, Frozen, Matrix, MatrixMut, Packing, Row, RowMut};

/// The most multiply-adds of a product whose route is worth keeping. Larger ones would only drive the others out.
const WORTH_KEEPING: usize = 2 << 20;

/// All of the process that has a say in a route.
#[derive(Clone, Copy)]
pub struct Setting {
    is_restrained: bool,
    has_threads: bool,
    are_copies_near: bool,
}

impl Setting {
    #[inline(always)]
    pub fn current() -> Self {
        Self {
            is_restrained: Isa::is_restrained(),
            has_threads: thread_count() > 1,
            are_copies_near: Frozen::are_copies_near(),
        }
    }

    #[inline(always)]
    pub fn bits(self) -> u8 {
        u8::from(self.is_restrained) + 2 * u8::from(self.has_threads) + 4 * u8::from(self.are_copies_near)
    }

    #[inline(always)]
    pub fn isa(self) -> Isa {
        Isa::under(self.is_restrained)
    }
}

/// Where the inputs of a product are: both operands, and the bias or null.
#[derive(Clone, Copy)]
pub struct Places {
    pub inputs: [*const u8; 3],
    pub frozen: Option<Frozen>,
}

#[derive(Clone, Copy)]
pub struct Route {
    isa: Isa,
    /// This and the next four are as in the [`Tiny`] that it was made of: the formats are of `a` and `b`, the bias and the output.
    dtype: DType,
    size: [usize; 3],
    formats: ([Format; 2], Option<Format>, DType),
    is_transposed: bool,
    is_frozen: bool,
    /// Of the pinned copy that is read in place of a frozen `b`.
    packing: Option<Packing>,
    kernels: Kernels,
}

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a call may not allocate")]
enum Kernels {
    Tiles(Tiles),
    Narrow(Narrow),
    /// With the form of a frozen `b`.
    Abreast(Engine, Option<Form>),
    Direct(Direct),
    /// With the bytes of their scratch space.
    Streams(Engine, usize),
    Small(Small),
    /// Those that the general way picks.
    Any,
}

impl Tiny<'_> {
    /// Writes the product, which may be of any size. If its route is worth keeping, it leaves that in `kept`.
    #[inline(never)]
    pub fn multiply(&self, isa: Isa, kept: &mut Option<Route>) -> Result {
        let [rows, cols, depth] = self.size;
        if rows.saturating_mul(cols * depth) > WORTH_KEEPING {
            return self.as_matrices(isa, None);
        }
        let route = kept.insert(Route::new(isa, self));
        if route.decide(self).is_some() {
            return route.take(self);
        }
        // This may pin the copy that was lacking.
        self.as_matrices(isa, None)?;
        route.decide(self);
        Ok(())
    }
}

impl Route {
    /// One that leaves the kernels to the general way.
    #[inline(always)]
    fn new(isa: Isa, tiny: &Tiny) -> Self {
        let &Tiny { dtype, size, a, b, is_transposed, frozen, bias, out } = tiny;
        let formats = ([a.format(), b.format()], bias.map(|bias| bias.format()), out.format().dtype);
        let is_frozen = frozen.is_some();
        Self { isa, dtype, size, formats, is_transposed, is_frozen, packing: None, kernels: Kernels::Any }
    }

    /// Chooses the kernels for the product that it was made of. Fails, and leaves them to the general way, if `b` lacks the pinned
    /// copy that they would read.
    #[inline(never)]
    fn decide(&mut self, tiny: &Tiny) -> Option<()> {
        let (&mut Self { isa, dtype, size: [_, cols, depth], is_frozen, .. }, frozen) =
            (self as &mut Self, tiny.frozen);
        let operands @ [a, b] = [&tiny.left().as_in_view(), &tiny.right().as_in_view()];
        let pinned = |recipe: [usize; 4]| pinned(frozen?, b, recipe);
        (self.packing, self.kernels) = (None, Kernels::Any);
        if let Some(narrow) = Narrow::of(isa, dtype, operands, is_frozen, Among::None) {
            if is_frozen && narrow.is_brief(a) {
                (self.packing, self.kernels) = (Some(pinned(narrow.recipe())?.0), Kernels::Narrow(narrow));
            }
            return Some(());
        }
        if !is_frozen && Shallow::of(isa, dtype, operands, Among::None).is_some() {
            return Some(());
        }
        let Some((way, native)) = Way::of(isa, dtype, operands, is_frozen, Among::None) else { return Some(()) };
        let engine = &Engine::with(isa, native);
        let small = || Small::by(isa, dtype, (way, native), &tiny.items().first, frozen, Among::None);
        match way {
            _ if may_share(engine.nanoseconds(self.size)) && small()?.halves(self.size[0], is_frozen).is_some() => {}
            Way::Direct(direct) => self.kernels = Kernels::Direct(direct),
            Way::Streams => self.kernels = Kernels::Streams(*engine, streams::scratch_bytes(engine, self.size)),
            Way::Grid | Way::Abreast => {
                let form =
                    if let Some(frozen) = frozen { Some(Form::pinned(dtype, [depth, cols], frozen)?) } else { None };
                let (packing, copy) =
                    if let Some(form) = form { Some(pinned(form.recipe(engine, 0))?) } else { None }.unzip();
                if matches!(way, Way::Abreast) {
                    (self.packing, self.kernels) = (packing, Kernels::Abreast(*engine, form));
                } else if let Some(tiles) = Tiles::of(engine, tiny, form.zip(copy)) {
                    (self.packing, self.kernels) = (packing, Kernels::Tiles(tiles));
                }
            }
            Way::Chunks | Way::Dots | Way::Turned(_) => {}
        }
        if matches!(self.kernels, Kernels::Any) {
            let small = small()?;
            self.packing = if is_frozen { Some(pinned(small.form.recipe(engine, 0))?.0) } else { None };
            self.kernels = Kernels::Small(small);
        }
        Some(())
    }

    /// Writes the product that it was decided for.
    #[inline(always)]
    fn take(&self, tiny: &Tiny) -> Result {
        let copy = self.packing.as_ref().map(|packing| sure(sure(tiny.frozen).pinned(tiny.b.address(0), packing)));
        // SAFETY: the caller has just made it of this product.
        unsafe { self.by_any_kernels(tiny, copy) }
    }

    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline(always)]
    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    /// Writes a product. It fails, and writes nothing, if `b` has another pinned copy or none, or if there is no memory.
    ///
    /// # Safety
    /// Its elements lie at these addresses as those did that the route was made of. The output overlaps no input.
    #[inline(always)]
    pub unsafe fn follow(&self, places: &Places, out: *mut u8) -> Option<()> {
        let [a, b, bias] = places.inputs;
        let copy = if let Some(packing) = &self.packing { Some(places.frozen?.pinned(b, packing)?) } else { None };
        // SAFETY: the caller's promise. A copy with the same packing has the same form.
        unsafe {
            match &self.kernels {
                Kernels::Tiles(tiles) if tiles.is_ready() => {
                    tiles.store([a, copy.map_or(b, <[u8]>::as_ptr), bias], out)
                }
                _ => self.follow_further(&{ *places }, out, copy).ok()?,
            }
        }
        Some(())
    }

    /// # Safety
    /// As for [`Route::follow`], and `copy` has the route's packing.
    #[inline(never)]
    unsafe fn follow_further(&self, places: &Places, out: *mut u8, copy: Option<&[u8]>) -> Result {
        let &Self {
            dtype, size: size @ [rows, cols, depth], formats: (formats, of_bias, of_out), is_transposed, ..
        } = self;
        let &Places { inputs: [a, b, bias], frozen } = places;
        // SAFETY: the caller's promise.
        unsafe {
            let (a, b) = (Row::at(a, formats[0], rows * depth), Row::at(b, formats[1], depth * cols));
            let (bias, out) =
                (of_bias.map(|format| Row::at(bias, format, cols)), RowMut::at_mut(out, of_out, rows * cols));
            self.by_any_kernels(&Tiny { dtype, size, a, b, is_transposed, frozen, bias, out }, copy)
        }
    }

    /// # Safety
    /// The product is like the one that the route was made of, and `copy` has the route's packing.
    #[inline(never)]
    unsafe fn by_any_kernels(&self, tiny: &Tiny, copy: Option<&[u8]>) -> Result {
        let isa = self.isa;
        match &self.kernels {
            // SAFETY: the caller's promise.
            Kernels::Tiles(tiles) => unsafe { tiles.prepare_and_store(tiny, copy) },
            Kernels::Narrow(narrow) => narrow.multiply(&tiny.left(), sure(copy), &tiny.finish()),
            Kernels::Abreast(engine, form) => {
                let right = abreast::Right { matrix: &tiny.right(), copy: form.zip(copy) };
                abreast::multiply(engine, &tiny.left(), right, &tiny.finish());
            }
            Kernels::Direct(direct) => {
                direct.multiply(isa, &tiny.left().as_in_view(), &tiny.right().as_in_view(), &tiny.finish());
            }
            Kernels::Streams(engine, bytes) => {
                let right = (&tiny.right(), 0..tiny.size[1], Distance::by_size(false));
                return with_scratch(*bytes, |scratch| {
                    streams::multiply(engine, &tiny.left(), right, &tiny.finish(), scratch)
                });
            }
            Kernels::Small(small) => return tiny.as_matrices(isa, Some(small)),
            Kernels::Any => return tiny.as_matrices(isa, None),
        }
        Ok(())
    }

    /// The output at `data`.
    ///
    /// # Safety
    /// As for [`Route::follow`], and it is writable for `'a`.
    #[inline(always)]
    pub unsafe fn result<'a>(&self, data: *mut u8) -> MatrixMut<'a> {
        let [rows, cols, _] = self.size;
        // SAFETY: the caller's promise.
        unsafe { RowMut::at_mut(data, self.formats.2, rows * cols) }.shaped([rows, cols])
    }
}

/// The copy of `b` by this `recipe`, if that is the pinned one.
#[inline(never)]
fn pinned(frozen: Frozen, b: &Matrix, recipe: [usize; 4]) -> Option<(Packing, &'static [u8])> {
    let packing = Packing::of(b, recipe);
    Some((packing, frozen.pinned(b.data(), &packing)?))
}
