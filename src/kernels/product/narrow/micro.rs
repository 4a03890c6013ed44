//! The micro kernel of narrow products. Adjacent lanes are the chains of one output, and take a group of terms at a step.

use super::{MAX_COLS, chains_for};
use crate::dtype::{DType, with_dtype};
use crate::simd::cpu::{self, LINE};
use crate::simd::{Isa, MAX_LANES, Simd, each, enter, hidden, loads_group, prefetch_lines, unrolled, with_token};
use crate::tensor::{Format, Matrix};

/// Elements that a row of sums is read and stored as, at most.
pub const ROW: usize = MAX_LANES;
/// The most rows in a tile.
pub const TALLEST: usize = 6;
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
    /// How much of it a tile asks for with each term of its rows.
    pub bytes: usize,
}

/// The tiles for a weight on an instruction set.
#[derive(Clone, Copy)]
pub struct Tile {
    pub rows: usize,
    /// The weight's columns, with their padding.
    pub width: usize,
    pub chains: usize,
    vectors: usize,
    /// Whether the kernels widen bf16, and f16, as they load them.
    widens: [bool; 2],
}

impl Tile {
    #[inline(always)]
    pub fn of(isa: Isa, cols: usize) -> Self {
        #[inline(always)]
        fn on<S: Simd>(_: S, cols: usize) -> Tile {
            let mut tile = Tile::on::<S>(cols);
            // A group is widened as often as it is repeated, which for f16 pays only beside the multiply-adds.
            tile.widens[1] &= S::LANES <= tile.chains || !cpu::widening_delays_multiplies();
            tile
        }
        with_token!(isa, |s| on(s, cols))
    }

    #[inline(always)]
    const fn on<S: Simd>(cols: usize) -> Self {
        let chains = chains_for(cols);
        // Without specialising, few widths have kernels.
        let lanes = (cols * chains).next_multiple_of(if S::SPECIALISES { S::LANES } else { 4 * S::LANES });
        let vectors = lanes / S::LANES;
        let widens = [loads_group::<S>(chains, DType::Bf16), loads_group::<S>(chains, DType::F16)];
        Self { rows: height(S::REGISTERS, vectors), width: lanes >> chains.ilog2(), chains, vectors, widens }
    }

    /// Whether the kernels read rows of `dtype`.
    #[inline(always)]
    pub const fn reads(&self, dtype: DType) -> bool {
        match dtype {
            DType::Bf16 => self.widens[0],
            DType::F16 => self.widens[1],
            DType::F32 | DType::F64 => true,
        }
    }
}

/// The rows in a tile that is so many `vectors` wide.
const fn height(registers: usize, vectors: usize) -> usize {
    const HEIGHTS: [[u8; MAX_COLS]; 2] = [[6, 6, 3, 3, 2, 2, 1, 1, 1, 1, 1, 1], [6, 6, 6, 6, 4, 4, 3, 3, 2, 2, 2, 2]];
    HEIGHTS[registers / 32][vectors - 1] as usize
}

/// # Safety
/// The rows of the matrix are at least a group long, the weights have a step for each group, and the sums have room for
/// each row.
type Kernel = unsafe fn(Isa, &Matrix, &[f32], &mut Sums, &mut Ahead);

/// Multiplies `a`, which the kernels [read](Tile::reads), by a chunk of a packed weight that has so many `cols`.
pub fn multiply(isa: Isa, a: &Matrix, (weights, cols): (&[f32], usize), mut sums: Sums, ahead: &mut Ahead) {
    let [rows, depth] = a.adjacent().known_as(Format::plain(a.dtype())).size();
    let (kernel, Tile { width, chains, .. }) =
        with_token!(isa, |s| with_dtype!(a.dtype(), |DTYPE| select::<_, { DTYPE as u8 }>(s, cols)));
    assert!(rows > 0 && depth >= chains && weights.len() == ((depth + chains - 1) & !(chains - 1)) * width);
    assert!(sums.out.len() >= (rows - 1) * sums.stride + ROW && sums.carry.is_none_or(|it| it.len() >= rows * ROW));
    // SAFETY: the sizes were checked, and the kernel was chosen for this width and dtype.
    unsafe { kernel(isa, a, weights, &mut sums, ahead) };
}

#[inline(always)]
fn select<S: Simd, const DTYPE: u8>(_: S, cols: usize) -> (Kernel, Tile) {
    /// Whether some weight has such tiles.
    const fn exists<S: Simd>(dtype: u8, [chains, registers, vectors]: [usize; 3]) -> bool {
        let (mut cols, mut found) = (1, false);
        while cols <= MAX_COLS {
            let tile = Tile::on::<S>(cols);
            found |= tile.chains == chains && tile.vectors == vectors && tile.reads(DType::numbered(dtype));
            cols += 1;
        }
        found && S::REGISTERS == registers
    }
    macro_rules! table {
        ($($chains:literal: $($vectors:literal)*),*) => {{
            let mut table = [[None; MAX_COLS]; 2];
            $($(table!(table, $chains, 16, $vectors); table!(table, $chains, 32, $vectors);)*)*
            table
        }};
        ($table:ident, $chains:literal, $registers:literal, $vectors:literal) => {
            if const { exists::<S>(DTYPE, [$chains, $registers, $vectors]) } {
                $table[$chains / 8][$vectors - 1] =
                    Some(kernel::<S, DTYPE, $chains, { height($registers, $vectors) }, $vectors> as Kernel);
            }
        };
    }
    let (table, tile) = (const { &table!(4: 1 2 3 4 5 6 7 8 9 10 11 12, 8: 1 2 4) }, Tile::on::<S>(cols));
    (table[tile.chains / 8][tile.vectors - 1].expect("a dtype that the kernels read has one for each width"), tile)
}

/// # Safety
/// As for [`Kernel`].
unsafe fn kernel<S: Simd, const DTYPE: u8, const CHAINS: usize, const ROWS: usize, const VECTORS: usize>(
    isa: Isa,
    a: &Matrix,
    weights: &[f32],
    sums: &mut Sums,
    ahead: &mut Ahead,
) {
    let s: S = isa.token();
    enter!(s, {
        let (dtype, [mut rows, depth], mut start, mut own) = (DType::numbered(DTYPE), a.size(), a.data(), *ahead);
        let (mut carry, carry_stride) = sums.carry.map_or((NOTHING.as_ptr(), 0), |carry| (carry.as_ptr(), ROW));
        let (mut out, stride) = (sums.out.as_mut_ptr(), a.rows().stride * dtype.size() as isize);
        'tiles: loop {
            // A last tile that is short of rows repeats one.
            let mut starts = [start.cast_const(); ROWS];
            unrolled!(ROWS, at most 6, |row| {
                starts[row] = start;
                start = if row + 1 < rows { start.wrapping_offset(stride) } else { start };
            });
            // SAFETY: these are rows of the matrix, for which the caller vouches.
            let tile =
                unsafe { tile::<S, CHAINS, ROWS, VECTORS>(s, (dtype, starts, depth), weights.as_ptr(), &mut own) };
            unrolled!(ROWS, at most 6, |row| {
                // SAFETY: the caller vouches for the room of each row.
                unsafe { store::<S, CHAINS, VECTORS>(s, tile[row], [carry, sums.bias.as_ptr()], out) };
                (rows, carry, out) = (rows - 1, carry.wrapping_add(carry_stride), out.wrapping_add(sums.stride));
                if rows == 0 {
                    break 'tiles;
                }
            });
        }
        *ahead = own;
    });
}

/// # Safety
/// Each row has `depth` values of `dtype`, which is at least a group, and `b` has a step's vectors for each group.
#[inline(always)]
unsafe fn tile<S: Simd, const CHAINS: usize, const ROWS: usize, const VECTORS: usize>(
    s: S,
    (dtype, starts, depth): (DType, [*const u8; ROWS], usize),
    mut b: *const f32,
    ahead: &mut Ahead,
) -> [[S::F; VECTORS]; ROWS] {
    /// A group from any place on starts with as many ones as there are left.
    static ONES_THEN_ZEROS: [f32; 16] = [1., 1., 1., 1., 1., 1., 1., 1., 0., 0., 0., 0., 0., 0., 0., 0.];
    // A group may take two vectors.
    let (mut sums, parts) = ([[s.zero(); VECTORS]; ROWS], CHAINS.div_ceil(S::LANES));
    let (group, end) = (CHAINS * dtype.size(), depth * dtype.size());
    // The shorter side stays in registers while the longer passes through one.
    macro_rules! step {
        ($at:expr, |$values:ident, $part:pat_param| $kept:expr) => {{
            macro_rules! load {
                ($row:expr, $which:expr) => {{
                    let ($values, $part) = (s.load_group::<CHAINS>(dtype, starts[$row].add($at + $which * group / 2)), $which);
                    $kept
                }};
            }
            if const { ROWS >= VECTORS || CHAINS > S::LANES } {
                let weights: [_; VECTORS] = each!(s, |v| s.load(b.add(v * S::LANES).cast()));
                unrolled!(ROWS, at most 6, |row| {
                    let values: [_; 2] = each!(s, |part| load!(row, part % parts));
                    sums[row] = each!(s, |v| s.settle(s.mul_add(values[v % parts], weights[v], sums[row][v])));
                });
            } else {
                let values: [_; ROWS] = each!(s, |row| load!(row, 0));
                unrolled!(VECTORS, at most 12, |v| {
                    let weights = s.load(b.add(v * S::LANES).cast());
                    for row in 0..ROWS {
                        sums[row][v] = s.settle(s.mul_add(values[row], weights, sums[row][v]));
                    }
                });
            }
            b = b.wrapping_add(VECTORS * S::LANES);
        }};
    }
    // SAFETY: each group is inside the rows, and `b` has its weights. The table has a group from each of its ones on.
    unsafe {
        // The rest of a short first group comes again in the second, and may be infinite.
        let first = (depth - 1) % CHAINS + 1;
        let ones = |part: usize| ONES_THEN_ZEROS.as_ptr().add(8 - first + part * S::LANES).cast();
        let ones: [_; 2] = each!(s, |part| s.settle(s.load_group::<CHAINS>(DType::F32, ones(part % parts))));
        step!(0, |values, part| s.select(s.greater(ones[part], s.zero()), values, s.zero()));
        let mut at = first * dtype.size();
        while S::SPECIALISES && at + 2 * group <= end {
            prefetch_lines::<2>(ahead.next, (2 * group * ROWS).div_ceil(LINE));
            ahead.next = ahead.next.wrapping_add(2 * CHAINS * ahead.bytes);
            step!(at, |values, _| values);
            step!(at + group, |values, _| values);
            at = hidden!(reg, at + 2 * group);
        }
        while at < end {
            step!(at, |values, _| values);
            at = hidden!(reg, at + group);
        }
    }
    sums
}

/// Adds up the chains of a row's outputs, and then two more `terms`.
///
/// # Safety
/// Each of those has [`ROW`] elements, as `out` has.
#[inline(always)]
pub unsafe fn store<S: Simd, const CHAINS: usize, const VECTORS: usize>(
    s: S,
    chains: [S::F; VECTORS],
    terms: [*const f32; 2],
    out: *mut f32,
) {
    unrolled!(VECTORS.div_ceil(4), at most 3, |index| {
        let (at, count) = (index * S::LANES, 4.min(VECTORS - 4 * index));
        let mut totals = s.sum_quads(each!(s, |v| chains[4 * index + v % count]));
        if CHAINS == 8 {
            // There are at most two columns, whose quads have come to the first four lanes.
            totals = s.fold_two(0, [totals; 2]);
        }
        // SAFETY: the caller's promise.
        unsafe {
            let totals = s.add(s.load(terms[0].add(at).cast()), totals);
            s.store(out.add(at).cast(), s.add(totals, s.load(terms[1].add(at).cast())));
        }
    });
}
