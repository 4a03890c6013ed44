//! The micro kernel for AMX: up to two by two tiles of sums, from two tiles of each operand.
//!
//! The strip stays in the first-level cache while the panels stream past it. Sums leave the tiles through memory, and are
//! finished a few rows at a time while the next are multiplied.

use super::Operands;
use crate::kernels::product::sink::Sink;
use crate::simd::amx::{self, SIDE};
use crate::simd::avx512::Avx512;
use crate::simd::{Isa, enter, hidden};
use std::mem::MaybeUninit;

/// Bytes in a row of a tile, and so in a step along the depth.
const ROW: usize = 4 * SIDE;
/// Rows and columns in the four tiles of sums.
const BOTH: usize = 2 * SIDE;
/// Bytes along the depth from one spell of other work to the next. Longer spells would let the multiplier run dry.
const TURN: usize = 2 * ROW;

#[repr(align(64))]
struct Room(MaybeUninit<[[f32; BOTH]; BOTH]>);

/// Sums in memory that their sink has yet to take.
struct Waiting {
    sums: *const [f32; BOTH],
    size: [usize; 2],
    sink: Sink,
}

impl Waiting {
    /// # Safety
    /// The sums are readable, and the sink takes them.
    #[inline(always)]
    unsafe fn finish(&mut self, s: Avx512, most: usize) {
        let [rows, cols] = [self.size[0].min(most), self.size[1]];
        if rows > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.sink.take_rows(s, self.sums.cast(), [rows, cols]) };
            (self.sums, self.size[0], self.sink) =
                (self.sums.wrapping_add(rows), self.size[0] - rows, self.sink.moved(rows, 0));
        }
    }
}

/// Multiplies any number of rows by any number of columns, which `operands.cols` counts without their padding.
///
/// # Safety
/// As for [`super::Micro`], and the thread holds [`amx::Tiles`]. The panels are packed. The strip is one segment of
/// whole steps, and is readable to a multiple of 16 of these rows.
pub unsafe fn kernel(isa: Isa, operands: &mut Operands) {
    let s: Avx512 = isa.token();
    // SAFETY: the caller's promise.
    enter!(s, unsafe { all(s, operands) });
}

/// # Safety
/// As for [`kernel`].
#[inline(always)]
unsafe fn all(s: Avx512, operands: &mut Operands) {
    let (Operands { strip, b_next_panel, cols, sink, .. }, rows) = (&*operands, operands.rows.clone());
    let (strip, b_next_panel, cols, sink) = (*strip, *b_next_panel, *cols, *sink);
    let (mut room, end) = (Room(MaybeUninit::uninit()), operands.segments[0].bytes);
    let sums = room.0.as_mut_ptr().cast::<[f32; BOTH]>();
    let (mut waiting, mut due) = (Waiting { sums, size: [0, 0], sink }, 0);
    let share = (BOTH as u32).div_ceil(end.div_ceil(TURN).max(1) as u32) as usize;
    let mut top = rows.start;
    while top < rows.end {
        let ([a, second], mut panel, mut left) = (strip.starts(top), operands.b, 0);
        let a_stride = second.addr().wrapping_sub(a.addr()) as isize;
        while left < cols {
            let size = [BOTH.min(rows.end - top), BOTH.min(cols - left)];
            let (shape, mut b, mut at) = ([size[0] > SIDE, size[1] > SIDE], panel, 0);
            // SAFETY: every tile that is loaded is a part of what the caller vouches for, as is what the sink takes. All the
            // waiting sums are finished by the last turn, before others take their place.
            unsafe {
                clear();
                while at < end {
                    let (from, bytes) = ((a.add(at), a_stride), TURN.min(end - at));
                    b = match shape {
                        [true, true] => steps::<true, true>(from, b, bytes),
                        [true, false] => steps::<true, false>(from, b, bytes),
                        [false, true] => steps::<false, true>(from, b, bytes),
                        [false, false] => steps::<false, false>(from, b, bytes),
                    };
                    at += bytes;
                    operands.upcoming.keep_pace(&mut due, bytes);
                    waiting.finish(s, share);
                }
                if end == 0 {
                    waiting.finish(s, BOTH);
                }
                store(sums, shape);
            }
            waiting = Waiting { sums, size, sink: sink.moved(top - rows.start, left) };
            (panel, left) = (panel.wrapping_offset(b_next_panel), left + BOTH);
        }
        top += BOTH;
    }
    // SAFETY: as above.
    unsafe { waiting.finish(s, BOTH) };
}

/// # Safety
/// The thread holds [`amx::Tiles`].
#[inline(always)]
unsafe fn clear() {
    // SAFETY: the caller's promise.
    unsafe {
        amx::zero::<0>();
        amx::zero::<1>();
        amx::zero::<2>();
        amx::zero::<3>();
    }
}

/// Adds the products of so many `bytes` of each row at `a`, and returns where the panel goes on.
///
/// # Safety
/// The thread holds [`amx::Tiles`], and the operands have those steps, of which there is at least one.
#[inline(always)]
unsafe fn steps<const TALL: bool, const WIDE: bool>(
    (mut a, a_stride): (*const u8, isize),
    mut b: *const u8,
    bytes: usize,
) -> *const u8 {
    let (end, b_stride) = (hidden!(reg, a.addr() + bytes), if WIDE { 2 * ROW } else { ROW } as isize);
    loop {
        // SAFETY: the caller's promise.
        unsafe {
            amx::load::<4>(a, a_stride);
            amx::stream::<6>(b, b_stride);
            amx::multiply::<0, 4, 6>();
            if WIDE {
                amx::stream::<7>(b.add(ROW), b_stride);
                amx::multiply::<1, 4, 7>();
            }
            if TALL {
                amx::load::<5>(a.offset(SIDE as isize * a_stride), a_stride);
                amx::multiply::<2, 5, 6>();
            }
            if TALL && WIDE {
                amx::multiply::<3, 5, 7>();
            }
        }
        (a, b) = (a.wrapping_add(ROW), b.wrapping_offset(SIDE as isize * b_stride));
        if a.addr() == end {
            return b;
        }
    }
}

/// # Safety
/// The thread holds [`amx::Tiles`], and there is a [`Room`] at `sums`.
#[inline(always)]
unsafe fn store(sums: *mut [f32; BOTH], [tall, wide]: [bool; 2]) {
    let (upper, lower, stride) = (sums.cast::<u8>(), sums.wrapping_add(SIDE).cast::<u8>(), 2 * ROW as isize);
    // SAFETY: the caller's promise.
    unsafe {
        amx::store::<0>(upper, stride);
        if wide {
            amx::store::<1>(upper.add(ROW), stride);
        }
        if tall {
            amx::store::<2>(lower, stride);
        }
        if tall && wide {
            amx::store::<3>(lower.add(ROW), stride);
        }
    }
}
