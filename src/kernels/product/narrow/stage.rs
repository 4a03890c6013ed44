//! The rows of a narrow tile after their cast. As the tile passes over them, it replaces them with those of the next, so the casts
//! and their loads run beside its multiply-adds.

use super::CHUNK;
use crate::kernels::product::method::Method;
use crate::simd::cpu::LINE;
use crate::simd::{Simd, each, hidden, unrolled};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// Bytes in a row: a chunk of words, and a line more to keep the rows in different sets of the cache.
const STRIDE: usize = 4 * CHUNK + LINE;

/// The terms that are cast at a time.
pub const fn turn<M: Method>() -> usize {
    M::Simd::LANES << M::PAIRS as u32
}

#[repr(align(64))]
pub struct Room<const ROWS: usize>([[u8; STRIDE]; ROWS]);

pub struct Stage<'a, const ROWS: usize> {
    room: *mut u8,
    /// The next tile's rows, in f32.
    next: [*const u8; ROWS],
    /// How many of their terms are in the room.
    done: usize,
    memory: PhantomData<&'a mut Room<ROWS>>,
}

impl<'a, const ROWS: usize> Stage<'a, ROWS> {
    #[inline(always)]
    pub fn new(room: &'a mut MaybeUninit<Room<ROWS>>, first: [*const u8; ROWS]) -> Self {
        Self { room: room.as_mut_ptr().cast(), next: first, done: 0, memory: PhantomData }
    }

    /// Casts what is left of the next tile's rows, and returns where they are. Those `after` are then the next.
    ///
    /// # Safety
    /// The rows have `depth` terms, which is from one to a chunk. The CPU has the method's instructions.
    #[inline(always)]
    pub unsafe fn advance<M: Method>(
        &mut self,
        s: M::Simd,
        depth: usize,
        after: [*const u8; ROWS],
    ) -> [*const u8; ROWS] {
        let (lanes, mut at) = (M::Simd::LANES, self.done);
        while at < depth {
            let counts = [lanes.min(depth - at), lanes.min(depth.saturating_sub(at + lanes))];
            // SAFETY: these terms are in each row, and the room has a vector from any of them on.
            unrolled!(ROWS, at most 6, |row| unsafe {
                let from = self.next[row].add(4 * at);
                M::store_cast(s, self.place(row, at), each!(s, |i| s.load_some(from.wrapping_add(4 * lanes * i), counts[i])));
            });
            at = hidden!(reg, at + turn::<M>());
        }
        (self.next, self.done) = (after, 0);
        let mut starts = after;
        unrolled!(ROWS, at most 6, |row| starts[row] = self.place(row, 0));
        starts
    }

    /// Casts one more [`turn`] of the next tile's terms, over those that this tile has read.
    ///
    /// # Safety
    /// As for [`Stage::advance`], and the rows have so many.
    #[inline(always)]
    pub unsafe fn replace<M: Method>(&mut self, s: M::Simd) {
        let at = self.done;
        // SAFETY: the caller's promise.
        unrolled!(ROWS, at most 6, |row| unsafe {
            let from = self.next[row].add(4 * at);
            M::store_cast(s, self.place(row, at), each!(s, |i| s.load(from.add(4 * i * (turn::<M>() - M::Simd::LANES)))));
        });
        self.done = at + turn::<M>();
    }

    #[inline(always)]
    fn place(&self, row: usize, term: usize) -> *mut u8 {
        self.room.wrapping_add(row * STRIDE + 2 * term)
    }
}
