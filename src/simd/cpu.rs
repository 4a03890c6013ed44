//! What tells CPUs with the same instructions apart: the size of a cache, and the speed of some instructions.

use std::ops::RangeInclusive;
use std::sync::Once;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

/// Bytes in a cache line.
pub const LINE: usize = 64;
/// Bytes in the smallest page. The CPU's own prefetchers stop at the end of each.
pub const PAGE: usize = 4096;

/// What [`learn`] has found. Small products ask often, and a `OnceLock` would take several times the instructions.
static CACHE: AtomicUsize = AtomicUsize::new(512 << 10);
static CORE: AtomicU8 = AtomicU8::new(Core::Other as u8);

/// Asks the CPU about itself. That comes before any [`Isa`](super::Isa) is made, and so before any kernel needs the answers.
pub(super) fn learn() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if let Some(bytes) = reported_cache().filter(|&bytes| bytes > 0) {
            // Beyond the upper bound, the cache is shared between cores.
            CACHE.store(bytes.clamp(256 << 10, 2 << 20), Relaxed);
        }
        #[cfg(target_arch = "x86_64")]
        {
            let (cpuid, has_gfni) = (std::arch::x86_64::__cpuid, is_x86_feature_detected!("gfni"));
            let kind = Core::of(cpuid(0).ebx.to_le_bytes(), cpuid(1).eax, has_gfni);
            #[cfg(test)]
            let kind = std::env::var("AC_TEST_CORE").map_or(kind, |name| tests::core_named(&name));
            CORE.store(kind as u8, Relaxed);
        }
    });
}

/// Bytes in one core's second-level cache. It sizes blocks, and has no bearing on results.
#[inline(always)]
pub fn second_level_cache() -> usize {
    CACHE.load(Relaxed)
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

/// The kinds of core that kernels tell apart, each with the later ones up to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
enum Core {
    Other,
    FirstZen,
    Zen3,
    Zen5,
    Skylake,
    IceLake,
}

impl Core {
    /// From the first four letters of an x86-64 CPU's maker, and its signature. Ice Lake brought GFNI, along with a core that
    /// keeps more reads in flight.
    #[cfg(any(target_arch = "x86_64", test))]
    fn of(maker: [u8; 4], signature: u32, has_gfni: bool) -> Self {
        // The family's extension counts only once its first field is full.
        let family = match signature >> 8 & 0xf {
            0xf => 0xf + (signature >> 20 & 0xff),
            family => family,
        };
        match (&maker, family) {
            (b"Auth", ..0x19) => Self::FirstZen,
            (b"Auth", 0x19) => Self::Zen3,
            (b"Auth", _) => Self::Zen5,
            (b"Genu", _) if has_gfni => Self::IceLake,
            (b"Genu", _) => Self::Skylake,
            _ => Self::Other,
        }
    }

    /// Whether this CPU's kind is among `kinds`.
    #[inline(always)]
    fn is_among(kinds: RangeInclusive<Self>) -> bool {
        let kind = if cfg!(target_arch = "x86_64") { CORE.load(Relaxed) } else { Self::Other as u8 };
        (*kinds.start() as u8..=*kinds.end() as u8).contains(&kind)
    }
}

fn is_amd() -> bool {
    Core::is_among(Core::FirstZen..=Core::Zen5)
}

fn is_intel() -> bool {
    Core::is_among(Core::Skylake..=Core::IceLake)
}

fn is_intel_since_ice_lake() -> bool {
    Core::is_among(Core::IceLake..=Core::IceLake)
}

/// Of these, Skylake's servers have been measured.
pub fn is_intel_before_ice_lake() -> bool {
    Core::is_among(Core::Skylake..=Core::Skylake)
}

/// Such a core stops its multiply-adds while it converts f16. Of these, only the first Zen has been measured.
pub fn is_amd_before_zen3() -> bool {
    Core::is_among(Core::FirstZen..=Core::FirstZen)
}

/// Such a core takes two turns for a 512-bit instruction, if it has them.
pub fn is_amd_before_zen5() -> bool {
    Core::is_among(Core::FirstZen..=Core::Zen3)
}

/// Such a core loads and converts 512 bits beside two multiply-adds. Of these, Zen 5 has been measured.
#[inline]
pub fn is_amd_since_zen5() -> bool {
    Core::is_among(Core::Zen5..=Core::Zen5)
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

/// Whether the tiles of a large product gain from prefetching their output and their carry. Zen 5 gains a hundredth or two.
pub fn gains_from_fetching_sums() -> bool {
    Core::is_among(Core::Zen5..=Core::IceLake)
}

/// Whether tiles of 512-bit vectors wait for a panel in the second-level cache, unless they prefetch it. Skylake gains up to
/// a tenth, and Ice Lake nothing. Other cores have not been measured.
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

/// Whether tiles of 256-bit vectors gain from prefetching the rows that they read side by side. Zen 3 gains a tenth from its last cache,
/// and up to three quarters from memory. Other cores have not been measured.
pub fn gains_from_fetching_bands() -> bool {
    Core::is_among(Core::Zen3..=Core::Zen3)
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
    use super::{Core, gains_from_bfmmla, listed_cache};

    /// A kind of core only chooses between kernels, so a test may take any for this CPU's.
    #[cfg(target_arch = "x86_64")]
    pub fn core_named(name: &str) -> Core {
        let kinds = [Core::Other, Core::FirstZen, Core::Zen3, Core::Zen5, Core::Skylake, Core::IceLake];
        kinds.into_iter().find(|kind| format!("{kind:?}") == name).unwrap_or_else(|| panic!("no core is called {name}"))
    }

    #[test]
    fn the_second_level_cache_is_found_in_the_list() {
        let ice_lake = [[0x121, 0x02c0_003f, 63], [0x122, 0x01c0_003f, 63], [0x143, 0x04c0_003f, 1023]];
        assert_eq!(listed_cache(ice_lake.into_iter()), Some(1280 << 10));
        assert_eq!(listed_cache([[0; 3], ice_lake[2]].into_iter()), None);
        assert_eq!(listed_cache([[0x143, u32::MAX, u32::MAX]].into_iter()), None);
    }

    #[test]
    fn cores_are_told_apart() {
        let [zen2, zen4, zen5, xeon] = [0x0083_0f10, 0x00a1_0f11, 0x00b0_0f21, 0x0008_06f8];
        let amd = [zen2, zen4, zen5].map(|signature| Core::of(*b"Auth", signature, signature != zen2));
        assert_eq!(amd, [Core::FirstZen, Core::Zen3, Core::Zen5]);
        assert_eq!([false, true].map(|gfni| Core::of(*b"Genu", xeon, gfni)), [Core::Skylake, Core::IceLake]);
        assert_eq!(Core::of(*b"Cent", xeon, true), Core::Other);
    }

    #[test]
    fn bfmmla_is_for_large_cores_of_arms_design() {
        let [neoverse_v1, cortex_x2, cobalt] = ["0x00000000411fd401\n", "0x00000000412fd480\n", "0x000000006d0fd490\n"];
        let [cortex_a510, cortex_a520, apple_m2] = ["0x00000000411fd461\n", "0x00000000410fd801\n", "0x611f0330\n"];
        assert_eq!([neoverse_v1, cortex_x2, cobalt].map(gains_from_bfmmla), [true; 3]);
        assert_eq!([cortex_a510, cortex_a520, apple_m2, ""].map(gains_from_bfmmla), [false; 4]);
    }
}
