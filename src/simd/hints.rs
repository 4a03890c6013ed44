//! Hints to the compiler and to the caches. None changes a value.

use super::{cpu, hidden};

/// Tells the compiler to lay out the branch that calls this away from the loop.
#[cold]
#[inline(always)]
pub fn rarely() {}

/// Asks for the cache line at `address`, which need not be mapped, to be brought to the cache of `LEVEL`, 1 or 2.
#[inline(always)]
pub fn prefetch<const LEVEL: u8>(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if LEVEL == 1 {
            _mm_prefetch::<_MM_HINT_T0>(address.cast())
        } else {
            _mm_prefetch::<_MM_HINT_T1>(address.cast())
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl{}keep, [{}]", const LEVEL, in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// As [`prefetch`], for a line that another core has read and this one will write.
#[inline(always)]
pub fn prefetch_to_write(address: *const u8) {
    // SAFETY: a prefetch never faults. An x86-64 that lacks this one takes it for no operation.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// As [`prefetch`], of so many `lines` from `start` on.
#[inline(always)]
pub fn prefetch_lines<const LEVEL: u8>(start: *const u8, lines: usize) {
    for line in 0..lines {
        prefetch::<LEVEL>(start.wrapping_add(line * cpu::LINE));
    }
}

/// The same slice, whose length the compiler cannot bound. It would otherwise unroll each loop over a short one.
#[inline(always)]
pub fn unbounded<T>(items: &[T]) -> &[T] {
    // SAFETY: the length is the slice's own.
    unsafe { items.get_unchecked(..hidden!(reg, items.len())) }
}

/// The same reference, whose fields the compiler must then read where they are used. It would otherwise copy them all to the
/// stack before a loop.
#[inline(always)]
pub fn reread<T>(value: &mut T) -> &mut T {
    let mut address = std::ptr::from_mut(value);
    // SAFETY: there is no instruction, so the address is that of the reference.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) address, options(nostack, preserves_flags));
        &mut *address
    }
}

/// A [`hidden`] address or index, for modules that forbid `unsafe`.
#[inline(always)]
pub fn hidden_address(address: usize) -> usize {
    hidden!(reg, address)
}

/// The same pointer, which the compiler must keep in a register of its own.
#[inline(always)]
pub fn opaque<T>(pointer: *const T) -> *const T {
    pointer.with_addr(hidden_address(pointer.addr()))
}
