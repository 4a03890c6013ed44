//! What tells CPUs with the same instructions apart: the size of a cache, and the speed of some instructions.

use std::sync::OnceLock;

/// Bytes in a cache line.
pub const LINE: usize = 64;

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

#[cfg(target_arch = "x86_64")]
fn is_amd() -> bool {
    static IS_AMD: OnceLock<bool> = OnceLock::new();
    *IS_AMD.get_or_init(|| std::arch::x86_64::__cpuid(0).ebx == u32::from_le_bytes(*b"Auth"))
}

#[cfg(target_arch = "x86_64")]
pub fn is_amd_before_zen5() -> bool {
    const ZEN5: u32 = 0x1a;
    static IS_BEFORE: OnceLock<bool> = OnceLock::new();
    *IS_BEFORE.get_or_init(|| is_amd() && family(std::arch::x86_64::__cpuid(1).eax) < ZEN5)
}

/// The family in a CPU's signature, whose extension counts only once the first field is full.
#[cfg(any(target_arch = "x86_64", test))]
fn family(signature: u32) -> u32 {
    match signature >> 8 & 0xf {
        0xf => 0xf + (signature >> 20 & 0xff),
        family => family,
    }
}

/// Whether 512-bit shuffles run beside the multiply-adds, as on AMD's cores. On Intel's they take their turns.
pub fn shuffles_beside_multiplies() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_amd();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Whether `vdpbf16ps` beats f32 FMAs: it is twice as fast on AMD's cores, and slower on Intel's.
#[cfg(target_arch = "x86_64")]
pub fn bf16_vectors_are_faster() -> bool {
    is_amd()
}

/// Whether BFMMLA beats f32 FMAs on some core. It loses on none of those that are built beside such a core.
#[cfg(target_arch = "aarch64")]
pub fn bf16_vectors_are_faster() -> bool {
    let id = |core: std::fs::DirEntry| std::fs::read_to_string(core.path().join("regs/identification/midr_el1")).ok();
    std::fs::read_dir("/sys/devices/system/cpu")
        .is_ok_and(|cores| cores.flatten().filter_map(id).any(|id| gains_from_bfmmla(&id)))
}

/// BFMMLA gains on Arm's own large cores, is level on its small ones, and is not known to gain on others. `id` is the
/// core's main ID register, as Linux prints it.
#[cfg(any(target_arch = "aarch64", test))]
fn gains_from_bfmmla(id: &str) -> bool {
    const ARM: u64 = 0x41;
    /// Microsoft's Cobalt 100 is a Neoverse N2 under another maker's number.
    const COBALT: (u64, u64) = (0x6d, 0xd49);
    /// Cortex-A510, A520 and A520AE, C1-Nano, and Cortex-A320.
    const SMALL: [u64; 5] = [0xd46, 0xd80, 0xd88, 0xd8a, 0xd8f];
    u64::from_str_radix(id.trim().trim_start_matches("0x"), 16).is_ok_and(|id| {
        let (maker, part) = (id >> 24 & 0xff, id >> 4 & 0xfff);
        (maker == ARM && !SMALL.contains(&part)) || (maker, part) == COBALT
    })
}

#[cfg(test)]
mod tests {
    use super::{family, gains_from_bfmmla};

    #[test]
    fn families_are_read_from_both_fields() {
        let [sapphire_rapids, zen4, zen5] = [0x0008_06f8, 0x00a1_0f11, 0x00b0_0f21];
        assert_eq!([sapphire_rapids, zen4, zen5].map(family), [6, 0x19, 0x1a]);
    }

    #[test]
    fn bfmmla_is_for_large_cores_of_arms_design() {
        let [neoverse_v1, cortex_x2, cobalt] = ["0x00000000411fd401\n", "0x00000000412fd480\n", "0x000000006d0fd490\n"];
        let [cortex_a510, cortex_a520, apple_m2] = ["0x00000000411fd461\n", "0x00000000410fd801\n", "0x611f0330\n"];
        assert_eq!([neoverse_v1, cortex_x2, cobalt].map(gains_from_bfmmla), [true; 3]);
        assert_eq!([cortex_a510, cortex_a520, apple_m2, ""].map(gains_from_bfmmla), [false; 4]);
    }
}
