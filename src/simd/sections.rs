//! Vectors as sections of 128 bits, within which shuffles are cheap.

use super::Simd;

/// 32-bit words in a section, and its bytes.
pub const WORDS: usize = 4;
pub const BYTES: usize = 16;

/// The operations of a set whose vectors have several sections.
///
/// # Safety
/// Of the `unsafe` methods: each address that is used has a readable section or half of one, which needs no alignment.
pub trait Sections: Simd {
    /// A section from each of the first addresses.
    unsafe fn load_sections(self, from: [*const u8; 4]) -> Self::F;
    /// Half a section from each of them.
    unsafe fn load_half_sections(self, from: [*const u8; 4]) -> Self::Half;
    /// One section in every place.
    unsafe fn load_section_splat(self, from: *const u8) -> Self::F;
    /// Fills each section with one word of its own bytes, which the bytes of `places` name; 128 and more name a zero.
    fn spread(self, a: Self::F, places: u32) -> Self::F;
    /// Transposes the sections of each square of vectors.
    fn transpose_sections(self, vectors: [Self::F; 4]) -> [Self::F; 4];
}
