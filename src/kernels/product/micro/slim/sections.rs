//! How the slim tiles for AVX2 load the left operand: each 128 bits of a vector, a section, come from a row of their own.

use crate::dtype::DType;
use crate::simd::avx2::Avx2;
use crate::simd::{Simd, unrolled};

/// Words in a section, and its bytes.
pub const WORDS: usize = 4;
pub const BYTES: usize = 16;

/// A section of each row, widened. `at` counts bytes of f32.
///
/// # Safety
/// Those elements are readable in `dtype`.
#[inline(always)]
pub unsafe fn gather<const TWOS: usize>(
    s: Avx2,
    dtype: DType,
    starts: &[[*const u8; 2]; TWOS],
    at: usize,
) -> [<Avx2 as Simd>::F; TWOS] {
    let (mut words, at) = ([s.zero(); TWOS], if dtype == DType::F32 { at } else { at / 2 });
    // SAFETY: the caller's promise.
    unrolled!(TWOS, at most 6, |two| unsafe {
        let (lower, upper) = (starts[two][0].add(at), starts[two][1].add(at));
        words[two] = match dtype {
            DType::Bf16 => s.widen_bf16(s.load_two_halves(lower, upper)),
            DType::F16 => s.widen_f16(s.load_two_halves(lower, upper)),
            _ => s.load_two(lower, upper),
        };
    });
    words
}
