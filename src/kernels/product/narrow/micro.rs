//! The micro kernel of narrow products. Adjacent lanes are the chains of one output, and take a group of terms at a step.

use super::stage::{self, Stage};
use super::tile::{Tile, height, low_height};
use super::{CHAINS, CHUNK, MAX_COLS, MAX_INNER, WIDEST};
use crate::dtype::{DType, with_dtype};
use crate::kernels::product::method::{Method, Vector, Widening};
use crate::process::checks::{require, sure};
use crate::simd::cpu::LINE;
use crate::simd::{Isa, MAX_LANES, Simd, each, entry, hidden, leading_ones, prefetch_lines, unrolled, with_token};
use crate::tensor::{Format, Matrix};
use std::mem::MaybeUninit;
use std::ops::Range;

/// Elements that a row of sums is read and stored as, at most.
pub const ROW: usize = MAX_LANES;
/// Adding these leaves every value as it is, and a zero's sign too.
pub static NOTHING: [f32; ROW] = [-0.0; ROW];

/// What becomes of a chunk's sums.
pub struct Sums<'a> {
    /// The total of the chunks so far, [`ROW`] elements a row.
    pub carry: Option<&'a [f32]>,
    pub bias: &'a [f32; ROW],
    /// Each row is stored over the end of the one before.
    pub out: &'a mut [f32],
    pub stride: usize,
}

/// Memory that later rows will need. It need not be mapped.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub next: *const u8,
    /// How much of it a tile asks for with each word of its rows.
    pub bytes: usize,
}

/// # Safety
/// The rows of the matrix are at least a group long and at most a chunk, the weights have a step for each group, and the sums have room for
/// each row. It takes a range of the rows, which is not empty.
type Kernel = unsafe fn(Isa, (&Matrix, &Range<usize>), &[u8], &mut Sums, &mut Ahead);

/// Multiplies `a`, which the kernels [read](Tile::reads), by a chunk of a weight that is packed for the `tile`.
pub fn multiply(isa: Isa, a: &Matrix, (weights, tile): (&[u8], &Tile), mut sums: Sums, ahead: &mut Ahead) {
    let ([rows, depth], group) = (a.adjacent().size(), tile.group());
    let kernels = match () {
        #[cfg(target_arch = "x86_64")]
        () if crate::simd::avx512::IS_BUILT && tile.pairs() => {
            use crate::kernels::product::method::Pairs;
            if a.format().is_plain() { kernels::<Pairs<false>, 0>() } else { kernels::<Pairs<false>, 1>() }
        }
        () if !a.format().is_plain() => with_token!(isa, |s| widening::<_, { DType::F16 as u8 }, 1>(s)),
        () => with_token!(isa, |s| with_dtype!(a.dtype(), |DTYPE| widening::<_, { DTYPE as u8 }, 0>(s))),
    };
    require(tile.reads(a.format()) && rows > 0 && (group..=tile.terms(CHUNK)).contains(&depth));
    require(weights.len() == ((depth + group - 1) & !(group - 1)) * tile.width * tile.operand.size());
    require(sums.out.len() >= (rows - 1) * sums.stride + ROW && sums.carry.is_none_or(|it| it.len() >= rows * ROW));
    let [usual, sharing, low] = kernels[tile.vectors - 1];
    let tall = if low.is_some() { tile.rows_before_low(rows) } else { rows };
    for (kernel, down) in [(sharing.filter(|_| tile.shares).or(usual), 0..tall), (low, tall..rows)] {
        if !down.is_empty() {
            // SAFETY: the sizes were checked, and the kernel was chosen for this width and dtype. Only a set with the instruction
            // has a tile of pairs.
            unsafe { sure(kernel)(isa, (a, &down), weights, &mut sums, ahead) };
        }
    }
}

/// By the vectors of a tile: the usual one, any whose rows [share](Tile::shares) the last, and any [low](low_height) one.
type Kernels = &'static [[Option<Kernel>; 3]; MAX_COLS];

#[inline(always)]
fn widening<S: Simd, const DTYPE: u8, const CASTS: usize>(_: S) -> Kernels {
    kernels::<Widening<S, DTYPE, { DType::F32 as u8 }>, CASTS>()
}

#[inline(always)]
fn kernels<M: Method, const CASTS: usize>() -> Kernels {
    /// Whether some weight has such tiles.
    const fn exists<M: Method>(casts: usize, [registers, vectors]: [usize; 2]) -> bool {
        let format = if casts == 0 { M::FORMAT } else { Format { dtype: DType::F32, rounding: M::FORMAT.dtype } };
        let (mut cols, mut found) = (MAX_INNER + 1, false);
        while cols <= if M::Simd::LANES == WIDEST { WIDEST } else { MAX_COLS } {
            let tile = Tile::on::<M::Simd>(cols);
            found |= tile.vectors == vectors && (M::PAIRS || tile.reads(format));
            cols += 1;
        }
        found && M::Simd::REGISTERS == registers
    }
    /// Two vectors of pairs would wait for their chains, conversions leave no port idle, and four vectors save too little.
    const fn repays_sharing<M: Method>(casts: usize, vectors: usize) -> bool {
        M::Simd::MASKS && M::BYTES == 4 && casts == 0 && (vectors == 3 || (vectors == 2 && !M::PAIRS))
    }
    /// Rows that are cast are many. Four vectors of f32 serve only plain weights, whose packing takes longer than a low tile would save.
    const fn repays_low<M: Method>(casts: usize, vectors: usize) -> bool {
        let is_lower = low_height(vectors) < height(M::Simd::REGISTERS, vectors);
        is_lower && casts == 0 && M::Simd::LANES >= 8 && (M::PAIRS || vectors * M::Simd::LANES <= CHAINS * MAX_COLS)
    }
    macro_rules! table {
        ($($vectors:literal)*) => {{
            let mut table = [[None; 3]; MAX_COLS];
            $(table!(table, 16, $vectors); table!(table, 32, $vectors);)*
            table
        }};
        ($table:ident, $registers:literal, $vectors:literal) => {
            if const { exists::<M>(CASTS, [$registers, $vectors]) } {
                $table[$vectors - 1][0] = Some(kernel::<M, CASTS, 0, { height($registers, $vectors) }, $vectors>());
                if const { repays_sharing::<M>(CASTS, $vectors) } {
                    $table[$vectors - 1][1] = Some(kernel::<M, CASTS, 1, { height($registers, $vectors) }, $vectors>());
                }
                if const { repays_low::<M>(CASTS, $vectors) } {
                    $table[$vectors - 1][2] = Some(kernel::<M, 0, 0, { low_height($vectors) }, $vectors>());
                }
            }
        };
    }
    const { &table!(2 3 4 5 6 7 8 9 10 11 12) }
}

entry!(const fn kernel = tiles<M: Method, const CASTS, const SHARES, const ROWS, const VECTORS>(rows: (&Matrix, &Range<usize>), weights: &[u8], sums: &mut Sums, ahead: &mut Ahead));

/// Unless `CASTS` is 0, the rows are f32 that is cast to the method's dtype. Unless `SHARES` is, they [share](Tile::shares) a vector.
///
/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn tiles<M: Method, const CASTS: usize, const SHARES: usize, const ROWS: usize, const VECTORS: usize>(
    s: M::Simd,
    (a, down): (&Matrix, &Range<usize>),
    weights: &[u8],
    sums: &mut Sums,
    ahead: &mut Ahead,
) {
    let (size, depth, mut rows, mut own) = (M::FORMAT.dtype.size(), a.cols().size, down.end - down.start, *ahead);
    let (carry, carry_stride) = sums.carry.map_or((NOTHING.as_ptr(), 0), |carry| (carry.as_ptr(), ROW));
    let (top, stride) = (down.start, a.rows().stride * (size << CASTS) as isize);
    let mut start = a.data().cast_const().wrapping_offset(top as isize * stride);
    let (mut carry, mut out) =
        (carry.wrapping_add(top * carry_stride), sums.out.as_mut_ptr().wrapping_add(top * sums.stride));
    // The next rows, of which so many are left. A last tile that is short of rows repeats one.
    macro_rules! take {
        ($left:expr) => {{
            let mut starts = [start; ROWS];
            unrolled!(ROWS, at most 6, |row| {
                starts[row] = start;
                start = if row + 1 < $left { start.wrapping_offset(stride) } else { start };
            });
            starts
        }};
    }
    let mut room = MaybeUninit::uninit();
    let mut stage = Stage::new(&mut room, if CASTS == 0 { [start; ROWS] } else { take!(rows) });
    'tiles: loop {
        // SAFETY: these are rows of the matrix, for which the caller vouches, or their copies.
        let tile = unsafe {
            let starts =
                if CASTS == 0 { take!(rows) } else { stage.advance::<M>(s, depth, take!(rows.saturating_sub(ROWS))) };
            let stage = Some(&mut stage).filter(|_| CASTS > 0);
            tile::<M, SHARES, ROWS, VECTORS>(s, (starts, depth * size), weights.as_ptr().cast(), (stage, &mut own))
        };
        unrolled!(ROWS, at most 6, |row| {
            // SAFETY: the caller vouches for the room of each row.
            unsafe { store::<_, VECTORS>(s, tile[row], [carry, sums.bias.as_ptr()], out) };
            (rows, carry, out) = (rows - 1, carry.wrapping_add(carry_stride), out.wrapping_add(sums.stride));
            if rows == 0 {
                break 'tiles;
            }
        });
    }
    *ahead = own;
}

/// # Safety
/// Each row has `end` bytes, which is at least a group, and `b` has a step's vectors for each group. Any `stage` holds them.
#[inline(always)]
unsafe fn tile<M: Method, const SHARES: usize, const ROWS: usize, const VECTORS: usize>(
    s: M::Simd,
    (starts, end): ([*const u8; ROWS], usize),
    mut b: *const f32,
    (mut stage, ahead): (Option<&mut Stage<ROWS>>, &mut Ahead),
) -> [[Vector<M>; VECTORS]; ROWS] {
    let (lanes, group) = (M::Simd::LANES, CHAINS * M::BYTES);
    // A pair keeps its bits, as an f32 does.
    let loaded = if M::PAIRS { DType::F32 } else { M::FORMAT.dtype };
    const { assert!(SHARES == 0 || (ROWS >= VECTORS && ROWS.is_multiple_of(2))) };
    let (mut sums, casts) = ([[s.zero(); VECTORS]; ROWS], stage.is_some());
    // SAFETY: the mask is longer than a vector.
    let lower = if SHARES > 0 { s.settle(unsafe { s.load(leading_ones(2 * lanes)) }) } else { s.zero() };
    // The shorter side stays in registers while the longer passes through one.
    macro_rules! step {
        ($at:expr, |$values:ident| $kept:expr) => {{
            macro_rules! load {
                ($row:expr) => {{
                    let $values = s.load_quad(loaded, starts[$row].add($at));
                    $kept
                }};
            }
            if const { ROWS >= VECTORS } {
                let weights: [_; VECTORS] = each!(s, |v| s.load(b.add(v * lanes).cast()));
                let mut both = [s.zero(); 2];
                unrolled!(ROWS, at most 6, |row| {
                    both[row % 2] = load!(row);
                    sums[row] = each!(s, |v| match (SHARES > 0 && v + 1 == VECTORS, row % 2) {
                        (false, _) => M::multiply(s, both[row % 2], weights[v], sums[row][v]),
                        (true, 0) => sums[row][v],
                        (true, _) => M::multiply(s, s.mix(lower, both), weights[v], sums[row][v]),
                    });
                });
            } else {
                let values: [_; ROWS] = each!(s, |row| load!(row));
                unrolled!(VECTORS, at most 12, |v| {
                    let weights = s.load(b.add(v * lanes).cast());
                    for row in 0..ROWS {
                        sums[row][v] = M::multiply(s, values[row], weights, sums[row][v]);
                    }
                });
            }
            b = b.wrapping_add(VECTORS * lanes);
        }};
    }
    macro_rules! fetch {
        ($steps:literal) => {{
            let lines = (($steps * group * ROWS) << usize::from(casts)).div_ceil(LINE);
            prefetch_lines::<2>(ahead.next, lines);
            ahead.next = ahead.next.wrapping_add($steps * CHAINS * ahead.bytes);
        }};
    }
    // SAFETY: each group is inside the rows, and `b` has its weights. The mask is longer than a group.
    unsafe {
        // The rest of a short first group comes again in the second, and may be infinite.
        let mut at = (end - 1) % group + 1;
        let kept = s.settle(s.load_quad(DType::F32, leading_ones(4 * at / M::BYTES)));
        step!(0, |values| s.and(values, kept));
        let turn = 2 * if casts { stage::turn::<M>() } else { group };
        while M::Simd::SPECIALISES && at + turn <= end {
            unrolled!(4, at most 4, |index| if index * group < turn {
                // Those of a whole turn that casts would be so many that they wait for each other.
                if index.is_multiple_of(2) {
                    fetch!(2);
                }
                step!(at + index * group, |values| values)
            });
            if let Some(stage) = &mut stage {
                stage.replace::<M>(s);
            }
            at = hidden!(reg, at + turn);
        }
        while at < end {
            if casts {
                fetch!(1);
            }
            step!(at, |values| values);
            at = hidden!(reg, at + group);
        }
    }
    unrolled!(ROWS / 2, at most 3, |pair| if SHARES > 0 {
        let shared = sums[2 * pair + 1][VECTORS - 1];
        (sums[2 * pair][VECTORS - 1], sums[2 * pair + 1][VECTORS - 1]) = (shared, s.swap_halves(shared));
    });
    sums
}

/// Adds up the chains of a row's outputs, and then two more `terms`.
///
/// # Safety
/// Each of those has [`ROW`] elements, as `out` has.
#[inline(always)]
pub unsafe fn store<S: Simd, const VECTORS: usize>(
    s: S,
    chains: [S::F; VECTORS],
    terms: [*const f32; 2],
    out: *mut f32,
) {
    unrolled!(VECTORS.div_ceil(4), at most 3, |index| {
        let (at, count) = (index * S::LANES, 4.min(VECTORS - 4 * index));
        let totals = s.sum_quads(each!(s, |v| chains[4 * index + v % count]));
        // SAFETY: the caller's promise.
        unsafe {
            let totals = s.add(s.load(terms[0].add(at).cast()), totals);
            s.store(out.add(at).cast(), s.add(totals, s.load(terms[1].add(at).cast())));
        }
    });
}
