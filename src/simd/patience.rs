//! Keeps a loop from trying [`Simd::f16_to_bf16`] on data where it often fails, such as small weights.
#![forbid(unsafe_code)]

use super::{Simd, rarely};

/// How many more times to try in vain. Each failure is a mispredicted branch, which takes as long as several turns of a loop.
pub struct Patience(usize);

impl Patience {
    /// For a loop over so many elements, which failures then slow by a few percent at most.
    #[inline(always)]
    pub fn over(elements: usize) -> Self {
        Self(1 + elements / 4096)
    }

    #[inline(always)]
    pub fn f16_to_bf16<S: Simd, const N: usize>(&mut self, s: S, halves: [S::F; N]) -> Option<[S::F; N]> {
        if !S::CASTS_F16_TO_BF16 {
            return None;
        }
        if self.0 > 0 {
            if let Some(cast) = s.f16_to_bf16(halves) {
                return Some(cast);
            }
            self.0 -= 1;
        }
        rarely();
        None
    }
}
