//! Joins, broadcasts and transpositions of 512 bits, whatever the lanes hold.

use super::{Avx512, F, Half, Table, first_lanes, opaque, opaque_mask};
use crate::simd::{Simd, each, intrinsics};
use bytemuck::cast;
use std::arch::x86_64::*;

impl Avx512 {
    intrinsics! {
        pub fn join_halves(self, lower: Half, upper: Half) -> F { cast(opaque(_mm512_inserti64x4::<1>(_mm512_castsi256_si512(lower), upper))) }

        /// Eight values of 16 bits from each address, or only `some` and then zeros. Were those loaded apart and then joined,
        /// the compiler would make all of a tile's loads first, and spill.
        ///
        /// # Safety
        /// They are readable, and `some` are at most eight.
        pub unsafe fn load_quarters(self, from: [*const u8; 2], some: Option<usize>) -> Half {
            let Some(count) = some else { return _mm256_loadu2_m128i(from[1].cast(), from[0].cast()) };
            _mm256_mask_loadu_epi16(self.load_some_half(from[0], count), first_lanes(count) << 8, from[1].wrapping_sub(16).cast())
        }

        /// Two f32, in turn in all the lanes.
        ///
        /// # Safety
        /// Both are readable at `from`.
        pub unsafe fn load_splat_two(self, from: *const u8) -> F { cast(opaque(_mm512_set1_epi64(from.cast::<i64>().read_unaligned()))) }

        /// The lanes of each 128 bits after the first. The compiler would make shuffles of blends whose masks it knew.
        pub fn masks_of_quads(self) -> [u16; 3] { [opaque_mask(0x00f0), opaque_mask(0x0f00), opaque_mask(0xf000)] }

        /// The places in two vectors of the first 128 bits of each, without so many lanes of the first.
        pub fn places_of_quads(self, skipped: usize) -> F {
            cast(_mm512_maskz_compress_epi32(0xff << skipped, _mm512_zextsi256_si512(_mm256_setr_epi32(0, 1, 2, 3, 16, 17, 18, 19))))
        }

        /// The lanes at those `places`, but of the 128 bits with this number.
        pub fn row_of_quads(self, both: [F; 2], places: F, section: usize) -> F {
            _mm512_permutex2var_ps(both[0], _mm512_add_epi32(cast(places), _mm512_set1_epi32(4 * section as i32)), both[1])
        }

        /// Each even lane in the place of the next, and the other way round. Merged with the shuffle that made `a`, it
        /// would take a copy and a table.
        pub fn swap_neighbours(self, a: F) -> F { _mm512_permute_ps::<0xb1>(cast(opaque(cast(a)))) }

        /// The columns of sixteen rows of eight words. The vectors hold the rows 0 and 4 to 3 and 7, then 8 and 12 to 11 and 15.
        pub fn transpose_halves(self, rows: [F; 8]) -> [F; 8] {
            let upper = self.transpose_quads([rows[0], rows[1], rows[2], rows[3]]);
            let lower = self.transpose_quads([rows[4], rows[5], rows[6], rows[7]]);
            each!(self, |i| self.unzip_sections(upper[i % 4], lower[i % 4])[i / 4])
        }

        /// The same of rows that are `stride` bytes apart.
        ///
        /// # Safety
        /// They are readable.
        pub unsafe fn load_columns(self, from: *const u8, stride: isize) -> [F; 8] {
            self.transpose_halves(each!(self, |i| {
                let lower = from.offset((i + (i & 4)) as isize * stride);
                self.join_halves(self.load_half(lower), self.load_half(lower.offset(4 * stride)))
            }))
        }

        /// The rows of eight columns of words.
        pub fn rows_of_eight(self, columns: [F; 8]) -> [Half; 16] {
            let left = self.transpose_quads([columns[0], columns[1], columns[2], columns[3]]);
            let right = self.transpose_quads([columns[4], columns[5], columns[6], columns[7]]);
            let mut rows = [_mm256_setzero_si256(); 16];
            for i in 0..4 {
                let both = [left[i], right[i]];
                [rows[i], rows[i + 4]] = cast(self.gather_two(both, [0, 1, 2, 3, 16, 17, 18, 19, 4, 5, 6, 7, 20, 21, 22, 23]));
                [rows[i + 8], rows[i + 12]] =
                    cast(self.gather_two(both, [8, 9, 10, 11, 24, 25, 26, 27, 12, 13, 14, 15, 28, 29, 30, 31]));
            }
            rows
        }

        /// Transposes the square of four in each 128 bits.
        pub fn transpose_quads(self, rows: [F; 4]) -> [F; 4] {
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
            let (cd_low, cd_high) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
            [
                _mm512_shuffle_ps::<0x44>(ab_low, cd_low),
                _mm512_shuffle_ps::<0xee>(ab_low, cd_low),
                _mm512_shuffle_ps::<0x44>(ab_high, cd_high),
                _mm512_shuffle_ps::<0xee>(ab_high, cd_high),
            ]
        }

        /// As [`Simd::unzip`], 128 bits at a time.
        pub fn unzip_sections(self, a: F, b: F) -> [F; 2] { [_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b)] }

        /// Transposes a square whose elements are sections of 128 bits.
        pub fn transpose_sections(self, rows: [F; 4]) -> [F; 4] {
            let (ab, cd) = (self.unzip_sections(rows[0], rows[1]), self.unzip_sections(rows[2], rows[3]));
            let ([first, third], [second, fourth]) = (self.unzip_sections(ab[0], cd[0]), self.unzip_sections(ab[1], cd[1]));
            [first, second, third, fourth]
        }

        /// The lanes at these places of two vectors.
        pub fn gather_two(self, both: [F; 2], places: [i32; 16]) -> F { _mm512_permutex2var_ps(both[0], cast(places), both[1]) }
        pub fn by_table(self, both: [F; 2], places: Table) -> F { _mm512_permutex2var_ps(both[0], places.get(), both[1]) }
    }
}
