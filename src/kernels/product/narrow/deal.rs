//! Packs a chunk of a [narrow weight](super::weights) with AVX-512, straight from where it lies. That takes about as long as multiplying
//! five rows by it, and so may repay itself on a plain weight.

use super::limits::dealt_kind;
use super::tile::Tile;
use super::{CHAINS, Quads};
use crate::dtype::DType;
use crate::kernels::product::method::{Method, Pairs, Wide, Widening};
use crate::process::checks::require;
use crate::simd::avx512::Avx512;
use crate::simd::cpu::LINE;
use crate::simd::{Isa, Simd, each, entry, hidden, leading_ones, unrolled};
use crate::tensor::{Matrix, Row, Span};

const LANES: usize = Avx512::LANES;
/// The groups in a vector.
const GROUPS: usize = LANES / CHAINS;

const F32: u8 = DType::F32 as u8;
const F16: u8 = DType::F16 as u8;

/// A chunk, and its packed place. Distances are in bytes.
struct Chunk<'a> {
    from: *const u8,
    /// From each column to the next if the terms are adjacent, and otherwise from each term to the next.
    stride: isize,
    words: usize,
    cols: usize,
    to: *mut u8,
    tile: &'a Tile,
}

/// # Safety
/// The chunk is in the kernel's format and layout, and is whole groups of at least a vector of words. Its columns end in the last of two to
/// four vectors, which each group has in its place. `Isa` has the method's instructions.
type Kernel = unsafe fn(Isa, &Chunk);

/// Packs `terms` that are whole groups of one chunk, and returns whether it could.
#[inline(always)]
pub fn deal(&Quads { isa, ref tile, flushes, .. }: &Quads, terms: &Matrix, to: &mut [u8]) -> bool {
    const fn both<M: Dealt>() -> [Kernel; 2] {
        [kernel::<M, 0>(), kernel::<M, 1>()]
    }
    /// In the order of [`dealt_kind`].
    const KINDS: [[Kernel; 2]; 5] = [
        both::<Wide<Avx512>>(),
        both::<Widening<Avx512, F16, F32>>(),
        both::<Pairs<false>>(),
        both::<Widening<Avx512, F32, F16>>(),
        both::<Pairs<true>>(),
    ];
    let [len, cols] = terms.size();
    let (words, is_along) = (len >> u32::from(tile.pairs()), terms.rows().stride == 1);
    if isa.lanes() < LANES || words < LANES || !(is_along || terms.cols().stride == 1) {
        return false;
    }
    // The kernel that casts to pairs flushes subnormals.
    let may_cast = flushes || terms.format().rounding != DType::Bf16;
    let Some(kind) = dealt_kind(terms.format(), tile.pairs()).filter(|_| may_cast) else { return false };
    let kernels = KINDS[kind];
    require(len & (tile.group() - 1) == 0);
    require(
        cols.div_ceil(GROUPS) == tile.vectors
            && (GROUPS + 1..=LANES).contains(&cols)
            && to.len() == words * GROUPS * tile.vectors * 4,
    );
    let stride = if is_along { terms.transposed().row_step() } else { terms.row_step() };
    let (from, to) = (terms.data(), to.as_mut_ptr());
    // SAFETY: the sizes were checked, and the kernel was chosen for the format and the layout. Only a set with the instruction has a
    // tile of pairs.
    unsafe { kernels[usize::from(is_along)](isa, &Chunk { from, stride, words, cols, to, tile }) };
    true
}

entry!(const fn kernel = by_layout<M: Dealt, const IS_ALONG>(chunk: &Chunk));

trait Dealt: Method<Simd = Avx512> {}
impl<M: Method<Simd = Avx512>> Dealt for M {}

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn by_layout<M: Dealt, const IS_ALONG: usize>(s: Avx512, chunk: &Chunk) {
    // SAFETY: the caller's promise.
    unsafe { if const { IS_ALONG > 0 } { along::<M>(s, chunk) } else { across::<M>(s, chunk) } }
}

/// Each turn takes a vector of the adjacent words of four columns. The last may overlap the one before.
///
/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn along<M: Dealt>(s: Avx512, &Chunk { from, stride, words, cols, to, tile }: &Chunk) {
    let (step, mut vector) = (tile.vectors * LINE, 0);
    while vector < tile.vectors {
        let (mut starts, mut next) = ([from; GROUPS], 0);
        unrolled!(GROUPS, at most 4, |group| {
            let col = tile.column_at(vector * GROUPS + group).min(cols - 1);
            starts[group] = from.wrapping_offset(stride.wrapping_mul(col as isize));
        });
        while next < words {
            let at = next.min(words - LANES);
            // SAFETY: each column has these words, and each of their groups has this vector.
            unsafe {
                let square = s.transpose_sections(each!(s, |group| M::load(s, starts[group].add(at * M::BYTES))));
                let to = to.add(at / CHAINS * step + vector * LINE);
                unrolled!(GROUPS, at most 4, |group| s.store(to.add(group * step), square[group]));
            }
            next = hidden!(reg, next + LANES);
        }
        vector = hidden!(reg, vector + 1);
    }
}

/// Each turn takes the adjacent columns of the words of one group.
///
/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn across<M: Dealt>(s: Avx512, &Chunk { mut from, stride, words, cols, mut to, tile }: &Chunk) {
    let &Tile { mut vectors, shares, .. } = tile;
    // SAFETY: the mask is longer than a vector.
    let kept = s.settle(unsafe { s.load(leading_ones(LINE / 2)) });
    let (word, mut left) = (stride.wrapping_shl(M::PAIRS.into()), words);
    while left > 0 {
        // SAFETY: each row of this group has the columns, and the group has these vectors.
        unsafe {
            let [a, b, c, d] = each!(s, |row| {
                let at = from.offset(word * row as isize);
                match M::PAIRS {
                    true => M::convert(s, [at, at.offset(stride)], M::FORMAT.dtype, cols),
                    false => Row::at(at, M::FORMAT, cols).load(s, Span::up_to(0, cols))[0],
                }
            });
            let (even, odd) = (s.zip([a, c]), s.zip([b, d]));
            let [first, mut last] = s.zip([even[0], odd[0]]);
            s.store(to, first);
            if vectors > 2 {
                s.store(to.add(LINE), last);
                let [third, fourth] = s.zip([even[1], odd[1]]);
                last = third;
                if vectors > 3 {
                    s.store(to.add(2 * LINE), third);
                    last = fourth;
                }
            }
            to = to.add(vectors * LINE);
            s.store(to.sub(LINE), if shares { s.mix(kept, [last, s.swap_halves(last)]) } else { last });
        }
        (from, left) = (from.wrapping_offset(word.wrapping_mul(CHAINS as isize)), hidden!(reg, left - CHAINS));
        // Otherwise the compiler makes a loop for each width.
        vectors = hidden!(reg, vectors);
    }
}
