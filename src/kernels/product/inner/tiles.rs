//! The tiles of each instruction set.
#![forbid(unsafe_code)]

use super::Inner;
use super::gather::{Gather, gather};
use super::micro::{Kernel, kernel};
use crate::dtype::DType;
#[cfg(target_arch = "x86_64")]
use crate::kernels::product::method::Pairs;
use crate::kernels::product::method::{Method, Wide, with_widening};
use crate::simd::{Simd, with_token};
use crate::tensor::Format;

/// The most passing rows in a tile.
pub const MOST_PASSING: usize = 4;
/// A depth at which the ends of a tile take as long as its steps.
const SHALLOW: usize = 128;

pub struct Tile {
    pub kernel: Kernel,
    pub gather: Gather,
}

macro_rules! tiles {
    ($method:ty, $exact:tt: $([$held:literal, $passing:literal])*) => {
        const {
            &[$(Tile {
                kernel: kernel::<$method, $exact, $held, $passing>(),
                gather: gather::<Wide<<$method as Method>::Simd>, $held, $passing>(),
            }),*]
        }
    };
}

/// For one held row, for two, and so on up to at least three, where so many are `held` and `passing`. The latter are in `format`, and
/// [can pass](Inner::can_pass).
#[inline(always)]
pub fn select(inner: &Inner, format: Format, [held, passing]: [usize; 2]) -> &'static [Tile] {
    if passing == 1 && format == Format::plain(inner.operand()) {
        return alone(inner);
    }
    let all = all(inner, format);
    // AVX2's tallest tile waits for its loads. It is only worth sparing a second pass that would cast, or be mostly its ends.
    let is_worth = || held == all.len() && (!format.is_plain() || passing < 3 || inner.depth <= SHALLOW);
    if inner.isa.lanes() == 8 && !is_worth() { &all[..3] } else { all }
}

/// The others would repeat a single passing row.
#[inline(always)]
fn alone(inner: &Inner) -> &'static [Tile] {
    #[inline(always)]
    fn on<S: Simd>(_: S) -> &'static [Tile] {
        if const { S::SPECIALISES } { tiles!(Wide<S>, 1: [1, 1] [2, 1] [3, 1] [4, 1]) } else { exact::<Wide<S>>() }
    }
    #[cfg(target_arch = "x86_64")]
    if crate::simd::avx512::IS_BUILT && inner.pairs {
        return tiles!(Pairs<false>, 1: [1, 1] [2, 1] [3, 1] [4, 1]);
    }
    with_token!(inner.isa, |s| on(s))
}

#[inline(always)]
fn all(inner: &Inner, format: Format) -> &'static [Tile] {
    #[inline(always)]
    fn widening<S: Simd>(_: S, format: Format) -> &'static [Tile] {
        if const { S::SPECIALISES } { with_widening!(S, format, exact::<_>()) } else { exact::<Wide<S>>() }
    }
    #[cfg(target_arch = "x86_64")]
    if crate::simd::avx512::IS_BUILT && inner.pairs {
        return match () {
            () if format.is_plain() => exact::<Pairs<false>>(),
            () if inner.flushes => tiles::<Pairs<true>, 0>(),
            () => exact::<Pairs<true>>(),
        };
    }
    with_token!(inner.isa, |s| widening(s, format))
}

#[inline(always)]
fn exact<M: Method>() -> &'static [Tile] {
    tiles::<M, 1>()
}

#[inline(always)]
fn tiles<M: Method, const EXACT: usize>() -> &'static [Tile] {
    // A tile's outputs fit one vector, and all their chains the registers.
    match () {
        () if const { M::Simd::LANES == 16 } => tiles!(M, EXACT: [1, 4] [2, 4] [3, 4] [4, 4]),
        () if const { M::Simd::LANES == 8 } => tiles!(M, EXACT: [1, 3] [2, 3] [3, 2] [4, 1]),
        () if const { M::Simd::SPECIALISES } => tiles!(M, EXACT: [1, 2] [2, 2] [3, 1] [4, 1]),
        () => tiles!(M, EXACT: [1, 1] [2, 1] [3, 1]),
    }
}
