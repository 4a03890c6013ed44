//! The micro kernel for AMX: up to two by two tiles of sums, from two tiles of each operand.

use super::micro::{Micro, Operands};
use crate::simd::Isa;
use crate::simd::amx::{self, SIDE};

/// The kernel for so many rows and vectors. It makes one tile of sums, reads and writes 16 rows at a time, and the
/// thread must hold [`amx::Tiles`].
pub fn select(rows: usize, vectors: usize) -> Micro {
    match (rows > SIDE, vectors > 1) {
        (false, false) => kernel::<false, false>,
        (false, true) => kernel::<false, true>,
        (true, false) => kernel::<true, false>,
        (true, true) => kernel::<true, true>,
    }
}

/// # Safety
/// As for [`Micro`] and [`select`]. Segments are whole rows of tiles.
unsafe fn kernel<const TALL: bool, const WIDE: bool>(_: Isa, operands: &mut Operands) {
    const ROW: usize = 4 * SIDE;
    let Operands { strip, mut b, b_step, .. } = *operands;
    let [first, second] = strip.starts(operands.rows.start);
    let a_stride = second.addr().wrapping_sub(first.addr()) as isize;
    // SAFETY: every tile that is loaded or stored is a part of what the caller vouches for.
    unsafe {
        amx::zero::<0>();
        amx::zero::<1>();
        amx::zero::<2>();
        amx::zero::<3>();
        for segment in strip.segments() {
            for at in (0..segment.bytes / ROW).map(|step| segment.offset + step * ROW) {
                let a = first.add(at);
                amx::load::<4>(a, a_stride);
                amx::load::<6>(b, b_step);
                amx::multiply::<0, 4, 6>();
                if WIDE {
                    amx::load::<7>(b.add(ROW), b_step);
                    amx::multiply::<1, 4, 7>();
                }
                if TALL {
                    amx::load::<5>(a.offset(SIDE as isize * a_stride), a_stride);
                    amx::multiply::<2, 5, 6>();
                }
                if TALL && WIDE {
                    amx::multiply::<3, 5, 7>();
                }
                b = b.wrapping_offset(SIDE as isize * b_step);
            }
        }
        let (upper, stride) = (operands.sink.sums().cast::<u8>(), if WIDE { 2 * ROW } else { ROW });
        amx::store::<0>(upper, stride as isize);
        if WIDE {
            amx::store::<1>(upper.add(ROW), stride as isize);
        }
        if TALL {
            amx::store::<2>(upper.add(SIDE * stride), stride as isize);
        }
        if TALL && WIDE {
            amx::store::<3>(upper.add(SIDE * stride + ROW), stride as isize);
        }
    }
}
