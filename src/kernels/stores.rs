//! How a loop that passes once along its input writes an output that outgrows a cache.
#![forbid(unsafe_code)]

use crate::simd::cpu::{self, LINE, PAGE};
use crate::simd::{Isa, STREAM_ALIGN, Simd, hidden_address, prefetch_lines};
use crate::tensor::{View, ViewMut};

/// Bytes of output of which the next operation would find little in any cache.
const BEYOND_CACHES: usize = 32 << 20;
/// Bytes of output from which a part of the input has usually left the caches.
const FAR: usize = 8 << 20;
/// Elements that repay a wait for their streams.
pub const LONG_STREAM: usize = 4 << 10;
/// Pages that are fetched side by side.
const STREAMS: usize = 8;

/// It has no bearing on results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    Plain,
    /// Plain too, but the input is [fetched](fetch_far), as it is for those below.
    Far,
    /// Each line is fetched before it is written.
    Fetched,
    /// Past the caches, where that can be done.
    Streamed,
}

impl Stores {
    pub fn of(isa: Isa, input: &View, out: &ViewMut) -> Self {
        let bytes = out.shape().elements().saturating_mul(out.dtype().size());
        // In place, reading a line brings it to the cache.
        let is_apart = input.data() != out.data();
        match () {
            () if is_apart && bytes >= BEYOND_CACHES => Self::Streamed,
            () if is_apart && cpu::gains_from_fetching_outputs() && bytes > cpu::second_level_cache() / 2 => {
                Self::Fetched
            }
            () if bytes >= FAR && isa.reads_far_ahead() => Self::Far,
            () => Self::Plain,
        }
    }

    /// Whether the input is [fetched in streams](fetch_far).
    #[inline(always)]
    pub fn spreads(self) -> bool {
        self == Self::Streamed && cpu::gains_from_many_streams()
    }

    /// For a loop that would wait for its streams after so many elements.
    #[inline(always)]
    pub fn over(self, elements: usize) -> Self {
        if self == Self::Streamed && elements < LONG_STREAM { Self::Plain } else { self }
    }

    /// For a row from `start` on. It is streamed only if it is aligned for that.
    #[inline(always)]
    pub fn at(self, start: *const u8) -> Self {
        if self == Self::Streamed && !start.addr().is_multiple_of(STREAM_ALIGN) { Self::Plain } else { self }
    }
}

/// Prefetches for a later turn of a loop whose present one has so many `bytes` at `start`.
#[inline(always)]
pub fn fetch_ahead(start: *const u8, bytes: usize) {
    prefetch_lines::<1>(start.wrapping_add(PAGE), bytes / LINE);
}

/// As [`fetch_ahead`], for the input of a loop whose stores are not plain. If it `spreads`, each turn asks for its share of
/// another of the next few pages, which makes as many streams of one. `bytes` is a power of two.
#[inline(always)]
pub fn fetch_far<S: Simd>(spreads: bool, start: *const u8, bytes: usize) {
    if !spreads {
        if S::READS_FAR_AHEAD {
            prefetch_lines::<1>(start.wrapping_add(PAGE / 2), bytes / LINE);
        }
        return;
    }
    // Otherwise the compiler keeps counters for these terms, which slow the loop even where this is never called.
    let start = hidden_address(start.addr());
    let (turn, next) = (start / bytes, (start | (STREAMS * PAGE - 1)).wrapping_add(1));
    let at = std::ptr::without_provenance::<u8>(next + turn % STREAMS * PAGE + turn / STREAMS * bytes % PAGE);
    prefetch_lines::<1>(at, bytes / LINE);
}
