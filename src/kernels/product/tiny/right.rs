//! How the tiles of a tiny product come by their right operand.
#![forbid(unsafe_code)]

use super::Tiny;
use super::casts::{Cast, SHORT};
use crate::dtype::DType;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::pack::{Form, pack, pack_pairs, packed_bytes};
use crate::kernels::product::small;
use crate::kernels::product::strip::Panels;
use crate::kernels::transpose::transpose;
use crate::parallel::{carve, room_for};
use crate::process::checks::sure;
use crate::tensor::{Matrix, MatrixMut};

#[derive(Clone, Copy)]
pub enum Right {
    InPlace,
    /// The tiles [convert](small::converts) it where it lies.
    Foreign,
    /// The tiles read a frozen one's copy, in this dtype.
    Pinned(DType),
    /// The others are made on the stack.
    Cast(Cast),
    /// Each row is padded by the start of the next.
    Padded(Cast),
    /// One panel of adjacent columns is packed in a single call, and so is one of pairs of rows. Any cast comes first.
    Transposed(Option<Cast>),
    Interleaved,
    Packed(Option<Cast>),
}

impl Right {
    /// For a product whose `b` has this `form` if it is frozen, unless more than so many bytes of `room` are needed. With `widens`, it
    /// is not read in place.
    #[inline(always)]
    pub fn of(engine: &Engine, tiny: &Tiny, form: Option<Form>, widens: bool, room: usize) -> Option<Self> {
        if let Some(form) = form {
            return Some(Self::Pinned(form.dtype));
        }
        let (&Tiny { size: [rows, cols, depth], is_transposed, .. }, format) = (tiny, tiny.b.format());
        let (width, operand, pairs) = (engine.padded_cols(cols), engine.operand(), engine.native.is_some());
        let (is_whole, is_across) = (engine.masks() || width == cols, !pairs && !is_transposed);
        if is_whole && is_across && format.is_plain() && !widens {
            return Some(Self::InPlace);
        }
        // The bits of a cast may hang on this, so it is as in the general way.
        let b = &tiny.right().as_in_view();
        if b.cols().stride == 1 && small::converts(engine, rows, b, false) {
            return Some(Self::Foreign);
        }
        // The general way reads such an operand where it lies, in two parts.
        let is_readable =
            is_across && format.is_plain() && cols > engine.lanes && !small::packs_ragged(engine, [rows, cols]);
        let left_over = room.checked_sub(room_for(packed_bytes(engine, operand, [depth, cols])))?;
        if is_readable && !engine.masks() && depth * width > 2 * SHORT {
            return None;
        }
        if is_across {
            let cast = Cast::new(engine.isa, format, operand);
            return Some(if is_whole { Self::Cast(cast) } else { Self::Padded(cast) });
        }
        let is_one_call = cols <= engine.panel && cols > 1 && depth * width <= SHORT;
        if !is_transposed {
            return Some(if is_one_call { Self::Interleaved } else { Self::Packed(None) });
        }
        // Packing would cast pairs a few columns at a time.
        let cast = Cast::needed(engine.isa, format, operand).filter(|_| pairs || is_one_call);
        Some(match cast {
            Some(_) if tiny.b.len() * operand.size() > left_over => Self::Packed(None),
            _ if is_one_call && depth.is_multiple_of(engine.group) => Self::Transposed(cast),
            _ => Self::Packed(cast),
        })
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::InPlace | Self::Foreign | Self::Pinned(_))
    }

    /// The panels in `bytes`, which are the pinned copy or start where they are [made](Self::make). Those in place ignore them.
    #[inline(never)]
    pub fn panels<'a>(&self, engine: &Engine, tiny: &'a Tiny, bytes: &'a [u8]) -> Panels<'a> {
        let ([_, cols, depth], operand) = (tiny.size, engine.operand());
        let over = |width: usize| sure(Panels::in_place(engine, &Matrix::over(bytes, operand, [depth, width], cols)));
        match self {
            Self::InPlace | Self::Foreign => sure(Panels::unpacked(engine, &tiny.right())),
            Self::Pinned(dtype) => Panels::packed(engine, bytes, *dtype, [depth, cols]),
            Self::Cast(_) => over(cols),
            Self::Padded(_) => over(engine.padded_cols(cols)),
            _ => Panels::packed(engine, bytes, operand, [depth, cols]),
        }
    }

    /// Makes the panels at the start of `space`, unless they are ready.
    #[inline(always)]
    pub fn make(&self, engine: &Engine, tiny: &Tiny, mut space: &mut [u8]) {
        let ([_, cols, depth], operand, space) = (tiny.size, engine.operand(), &mut space);
        let (width, bytes) = (engine.padded_cols(cols), packed_bytes(engine, operand, [depth, cols]));
        let words = [engine.padded_depth(depth) >> engine.group.ilog2(), width];
        match self {
            Self::InPlace | Self::Foreign | Self::Pinned(_) => {}
            Self::Cast(cast) => _ = cast.of(&tiny.b, space),
            Self::Padded(cast) => _ = cast.padded(&tiny.b, [(depth - 1) * cols + width, engine.lanes], space),
            Self::Interleaved => {
                pack_pairs(engine, &tiny.right(), &MatrixMut::over_mut(space, DType::F32, words, width))
            }
            Self::Transposed(cast) | Self::Packed(cast) => {
                let packed = carve(space, bytes);
                let b = cast.as_ref().map(|cast| cast.of(&tiny.b, space).shaped([cols, depth]));
                if matches!(self, Self::Packed(_)) {
                    return pack(engine, &b.map_or_else(|| tiny.right(), |b| b.transposed()), operand, packed);
                }
                let (b, filled) = (b.unwrap_or(tiny.b.shaped([cols, depth])), cols.max(engine.lanes));
                if width > filled {
                    packed.fill(0);
                }
                let to = MatrixMut::over_mut(packed, DType::F32, words, width).some_cols(0..filled);
                transpose(engine.isa, &if engine.native.is_some() { sure(b.as_words()) } else { b }, &to);
            }
        }
    }
}
