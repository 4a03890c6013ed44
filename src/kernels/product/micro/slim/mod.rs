//! The micro kernels for a panel of few columns. They fill a vector with several rows instead, and cast those as they
//! load them. A sum is the same chain as in [the usual kernels](super).
//!
//! With AVX-512, a vector is one of the [`columns`]. AVX2 has too few registers for that, and no multiply-add that
//! broadcasts, so it holds only up to two columns that way, in [`eights`] of rows. For more, a vector is two [`fours`]
//! of columns.

mod columns;
mod eights;
mod fours;
mod sections;

use super::Micro;
use crate::dtype::{DType, with_dtype};
use crate::kernels::product::engine::{Engine, slim_tile};
use crate::kernels::product::method::{Pairs, Wide};
use crate::simd::avx512::IS_BUILT;
use crate::tensor::Format;

/// The kernel for `cols` columns, for which the engine has [`Engine::slim_rows`], and a left operand in a `format` that
/// it [reads](Engine::slim_reads). The panel is in the engine's dtype, and there is one tile across. With AVX2, every segment is
/// [deep enough](Engine::is_slim_depth).
pub fn select(engine: &Engine, cols: usize, format: Format) -> Micro {
    macro_rules! fours {
        ($quads:literal) => {
            with_dtype!(format.dtype, |DTYPE| {
                fours::kernel::<{ DTYPE as u8 }, $quads, { slim_tile(8, 4 * $quads) / 2 }, { usize::div_ceil($quads, 2) }>
                    as Micro
            })
        };
    }
    match (engine.lanes, engine.native, cols.div_ceil(4)) {
        (8, None, _) if cols == 1 => with_dtype!(format.dtype, |DTYPE| eights::kernel::<{ DTYPE as u8 }, 1> as Micro),
        (8, None, _) if cols == 2 => with_dtype!(format.dtype, |DTYPE| eights::kernel::<{ DTYPE as u8 }, 2> as Micro),
        (8, None, 1) => fours!(1),
        (8, None, 3) => fours!(3),
        (16, None, _) if const { IS_BUILT } => columns::kernel::<Wide<_>>,
        (16, Some(_), _) if const { IS_BUILT } => columns::kernel::<Pairs<false>>,
        _ => unreachable!("only a panel that there is a slim kernel for comes here"),
    }
}
