//! Intel's AMX: eight tile registers of 16 rows by 64 bytes, and their bf16 product.

use super::avx512::Avx512;
use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::OnceLock;

/// Rows in a tile, and f32 sums in a row.
pub const SIDE: usize = 16;

/// Whether the CPU has the instructions, and the operating system saves their state.
pub fn detect() -> bool {
    const BF16_AND_TILES: u32 = 1 << 22 | 1 << 24;
    const TILE_STATE: u64 = 1 << 17 | 1 << 18;
    Avx512::detect_with_bf16().is_some()
        && __cpuid_count(7, 0).edx & BF16_AND_TILES == BF16_AND_TILES
        // SAFETY: AVX-512 is usable, so `xgetbv` is too.
        && unsafe { _xgetbv(0) } & TILE_STATE == TILE_STATE
}

/// Asks, the first time, for leave to use the tiles. Linux then makes every signal frame of the process larger, so
/// this waits until a bf16 product needs it.
pub fn permitted() -> bool {
    static PERMITTED: OnceLock<bool> = OnceLock::new();
    *PERMITTED.get_or_init(|| detect() && request())
}

#[cfg(target_os = "linux")]
fn request() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call takes two integers, and changes no memory.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn request() -> bool {
    true
}

thread_local! {
    /// How many [`Tiles`] this thread holds.
    static HELD: Cell<u32> = const { Cell::new(0) };
}

/// This thread's tiles, all configured to their full size until the last of these is dropped. The first takes over 100 ns,
/// so a loop over short products should hold one.
pub struct Tiles(PhantomData<*const ()>);

impl Tiles {
    pub fn configure() -> Self {
        assert!(permitted());
        if HELD.replace(HELD.get() + 1) > 0 {
            return Self(PhantomData);
        }
        let mut config = [0u8; 64];
        config[0] = 1;
        for tile in 0..8 {
            (config[16 + 2 * tile], config[48 + tile]) = (64, SIDE as u8);
        }
        // SAFETY: the tiles are permitted, and this is a valid configuration of palette 1.
        unsafe { asm!("ldtilecfg [{}]", in(reg) config.as_ptr(), options(nostack, readonly, preserves_flags)) };
        Self(PhantomData)
    }
}

impl Drop for Tiles {
    fn drop(&mut self) {
        if HELD.replace(HELD.get() - 1) == 1 {
            // SAFETY: the tiles are permitted. Releasing them makes context switches cheap again.
            unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) };
        }
    }
}

/// Defines one tile instruction. The compiler never uses tile registers, and keeps these statements in order.
macro_rules! instruction {
    ($(#[$doc:meta])* $name:ident<$($tile:ident),+>($($operand:ident: $type:ty),*) = $text:literal) => {
        $(#[$doc])*
        ///
        /// # Safety
        /// This thread holds [`Tiles`], and any memory operand covers 16 rows of 64 bytes, `stride` bytes apart.
        #[inline(always)]
        pub unsafe fn $name<$(const $tile: u8),+>($($operand: $type),*) {
            // SAFETY: as the caller vouches.
            unsafe { asm!($text, $(const $tile,)+ $(in(reg) $operand,)* options(nostack, preserves_flags)) }
        }
    };
}

instruction! {
    /// Clears a tile.
    zero<TILE>() = "tilezero tmm{}"
}
instruction! {
    /// Loads a tile.
    load<TILE>(from: *const u8, stride: isize) = "tileloadd tmm{}, [{} + {}]"
}
instruction! {
    /// Loads a tile that will not be needed again soon, and so had better displace nothing from the first-level cache.
    stream<TILE>(from: *const u8, stride: isize) = "tileloaddt1 tmm{}, [{} + {}]"
}
instruction! {
    /// Stores a tile.
    store<TILE>(to: *mut u8, stride: isize) = "tilestored [{1} + {2}], tmm{0}"
}
instruction! {
    /// Adds the product of 16 x 32 bf16 in `A` and 16 x 16 pairs of bf16 in `B` to the f32 in `SUM`.
    multiply<SUM, A, B>() = "tdpbf16ps tmm{}, tmm{}, tmm{}"
}
