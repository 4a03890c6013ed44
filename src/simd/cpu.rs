//! What tells CPUs with the same instructions apart: the size of a cache, and the speed of some instructions.

use std::sync::OnceLock;

/// Bytes in a cache line.
pub const LINE: usize = 64;
/// Bytes in the smallest page. The CPU's own prefetchers stop at the end of each.
pub const PAGE: usize = 4096;

/// Its [`family`].
const ZEN5: u32 = 0x1a;

/// Bytes in one core's second-level cache. It sizes blocks, and has no bearing on results.
pub fn second_level_cache() -> usize {
    static BYTES: OnceLock<usize> = OnceLock::new();
    // Beyond the upper bound, the cache is shared between cores.
    *BYTES.get_or_init(|| reported_cache().filter(|&bytes| bytes > 0).unwrap_or(512 << 10).clamp(256 << 10, 2 << 20))
}

#[cfg(target_arch = "x86_64")]
fn reported_cache() -> Option<usize> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    const LIST: u32 = 4;
    const SUMMARY: u32 = 0x8000_0006;
    // Intel's servers say 256 KB in the summary whatever they have, and AMD's CPUs leave the list empty.
    let entries = (0..if __cpuid(0).eax >= LIST { 8 } else { 0 }).map(|index| __cpuid_count(LIST, index));
    listed_cache(entries.map(|entry| [entry.eax, entry.ebx, entry.ecx]))
        .or_else(|| (__cpuid(0x8000_0000).eax >= SUMMARY).then(|| (__cpuid(SUMMARY).ecx as usize >> 16) << 10))
}

/// Bytes in the second-level cache of CPUID's list, whose entries are given as their first three registers.
#[cfg(any(target_arch = "x86_64", test))]
fn listed_cache(entries: impl Iterator<Item = [u32; 3]>) -> Option<usize> {
    const END: u32 = 0;
    const CODE: u32 = 2;
    let [_, shape, sets] = entries
        .take_while(|[kind, ..]| kind & 0x1f != END)
        .find(|[kind, ..]| kind >> 5 & 7 == 2 && kind & 0x1f != CODE)?;
    // Ways, partitions, bytes in a line and sets, each less one.
    let factors = [shape >> 22, shape >> 12 & 0x3ff, shape & 0xfff, sets];
    factors.into_iter().try_fold(1, |bytes, factor| (factor as usize + 1).checked_mul(bytes))
}

#[cfg(target_arch = "aarch64")]
fn reported_cache() -> Option<usize> {
    if cfg!(target_vendor = "apple") {
        return Some(2 << 20);
    }
    let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").ok()?;
    size.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1024)
}

/// The first four letters of the name that an x86-64 CPU gives for its maker.
fn maker() -> Option<[u8; 4]> {
    #[cfg(target_arch = "x86_64")]
    {
        static MAKER: OnceLock<u32> = OnceLock::new();
        Some(MAKER.get_or_init(|| std::arch::x86_64::__cpuid(0).ebx).to_le_bytes())
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}

fn is_amd() -> bool {
    maker() == Some(*b"Auth")
}

fn is_intel() -> bool {
    maker() == Some(*b"Genu")
}

/// Ice Lake brought GFNI, along with a core that keeps more reads in flight.
fn is_intel_since_ice_lake() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        is_intel() && std::arch::is_x86_feature_detected!("gfni")
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Of these, Skylake's servers have been measured.
pub fn is_intel_before_ice_lake() -> bool {
    is_intel() && !is_intel_since_ice_lake()
}

/// None on another maker's CPU.
fn amd_family() -> Option<u32> {
    #[cfg(target_arch = "x86_64")]
    {
        static FAMILY: OnceLock<Option<u32>> = OnceLock::new();
        *FAMILY.get_or_init(|| is_amd().then(|| family(std::arch::x86_64::__cpuid(1).eax)))
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// Such a core stops its multiply-adds while it converts f16. Of these, only the first Zen has been measured.
pub fn is_amd_before_zen3() -> bool {
    const ZEN3: u32 = 0x19;
    amd_family().is_some_and(|family| family < ZEN3)
}

/// Such a core takes two turns for a 512-bit instruction, if it has them.
pub fn is_amd_before_zen5() -> bool {
    amd_family().is_some_and(|family| family < ZEN5)
}

/// Such a core loads and converts 512 bits beside two multiply-adds. Of these, Zen 5 has been measured.
#[inline]
pub fn is_amd_since_zen5() -> bool {
    amd_family().is_some_and(|family| family >= ZEN5)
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
    is_amd()
}

/// Whether widening 16 bits takes the turns of multiply-adds, as on Intel's cores.
pub fn widening_delays_multiplies() -> bool {
    is_intel()
}

/// Whether 512-bit loads come at a slower pace than multiply-adds. Ice Lake has been measured at one to their two.
pub fn loads_delay_multiplies() -> bool {
    is_intel_since_ice_lake()
}

/// Whether stores beyond the second-level cache gain from prefetches. On Ice Lake, PReLU gains up to two fifths.
pub fn gains_from_fetching_outputs() -> bool {
    is_intel()
}

/// Whether tiles of 512-bit vectors wait for a panel in the second-level cache, unless they prefetch it. Skylake gains up to
/// a tenth. Other cores have not been measured.
pub fn gains_from_fetching_panels() -> bool {
    is_intel_before_ice_lake()
}

/// Whether one core reads memory faster in many streams than in a few. On Ice Lake it gains three tenths. Streams of
/// prefetches alone lose a sixth on what lies in the third-level cache. Skylake loses a tenth by them.
pub fn gains_from_many_streams() -> bool {
    is_intel_since_ice_lake()
}

/// Whether many rows of a matrix are best read side by side, in vectors of so many `lanes`. Skylake gains up to a half
/// with sixteen, and loses as much with eight.
pub fn follows_many_rows(lanes: usize) -> bool {
    if lanes == 16 { is_intel() } else { is_intel_since_ice_lake() }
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
    use super::{family, gains_from_bfmmla, listed_cache};

    #[test]
    fn the_second_level_cache_is_found_in_the_list() {
        let ice_lake = [[0x121, 0x02c0_003f, 63], [0x122, 0x01c0_003f, 63], [0x143, 0x04c0_003f, 1023]];
        assert_eq!(listed_cache(ice_lake.into_iter()), Some(1280 << 10));
        assert_eq!(listed_cache([[0; 3], ice_lake[2]].into_iter()), None);
        assert_eq!(listed_cache([[0x143, u32::MAX, u32::MAX]].into_iter()), None);
    }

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
