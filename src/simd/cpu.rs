//! What tells CPUs with the same instructions apart: the size of a cache, and the speed of the bf16 instructions.

use std::sync::OnceLock;

/// Bytes in one core's second-level cache. It sizes blocks, and has no bearing on results.
pub fn second_level_cache() -> usize {
    static BYTES: OnceLock<usize> = OnceLock::new();
    // Beyond the upper bound, the cache is shared between cores.
    *BYTES.get_or_init(|| reported_cache().filter(|&bytes| bytes > 0).unwrap_or(512 << 10).clamp(256 << 10, 2 << 20))
}

#[cfg(target_arch = "x86_64")]
fn reported_cache() -> Option<usize> {
    use std::arch::x86_64::__cpuid;
    const LEAF: u32 = 0x8000_0006;
    (__cpuid(0x8000_0000).eax >= LEAF).then(|| (__cpuid(LEAF).ecx as usize >> 16) << 10)
}

#[cfg(target_arch = "aarch64")]
fn reported_cache() -> Option<usize> {
    if cfg!(target_vendor = "apple") {
        return Some(2 << 20);
    }
    let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").ok()?;
    size.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1024)
}

/// Whether `vdpbf16ps` beats f32 FMAs: it is twice as fast on AMD's cores, and slower on Intel's.
#[cfg(target_arch = "x86_64")]
pub fn bf16_vectors_are_faster() -> bool {
    std::arch::x86_64::__cpuid(0).ebx == u32::from_le_bytes(*b"Auth")
}

/// Whether BFMMLA beats f32 FMAs: it does on Arm's own large cores, is level on its small ones, and is not known
/// to on others.
#[cfg(target_arch = "aarch64")]
pub fn bf16_vectors_are_faster() -> bool {
    const ARM: u64 = 0x41;
    let id = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1").ok();
    id.and_then(|id| u64::from_str_radix(id.trim().strip_prefix("0x")?, 16).ok())
        .is_some_and(|id| id >> 24 & 0xff == ARM)
}
