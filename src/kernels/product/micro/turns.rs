//! The innermost loop: one tile of sums, kept in registers. It is written once, for any instruction set, tile size
//! and kind of right operand.

use super::{Fetching, Operands, ahead, converting, widest};
use crate::dtype::DType;
use crate::kernels::product::engine::{TILE_ROWS, panel_vectors};
use crate::kernels::product::method::{Method, Vector};
use crate::kernels::product::sink::{FarLines, reordered};
use crate::simd::cpu::{self, LINE};
use crate::simd::{Simd, each, hidden, hidden_address, opaque, prefetch, rarely, reread, unrolled};
use crate::tensor::{Row, Span};

/// Steps in a turn of the loop, so that its own instructions are few beside the multiply-adds. They count most when two
/// threads share a core. Large products spend their time in the tallest tiles, which get the longest turns.
pub const fn unroll<M: Method>(rows: usize, vectors: usize) -> usize {
    match () {
        () if !M::Simd::SPECIALISES => 1,
        () if vectors == 1 || shuffled_rows::<M>(rows, vectors) > 0 => 4,
        () if rows > 3 && vectors == panel_vectors::<M::Simd>() => 128 / M::Simd::REGISTERS,
        () => 64 / M::Simd::REGISTERS,
    }
}

/// Whether a tile waits so long for its few chains that turns would not repay their code. It is too narrow to need prefetches.
const fn waits_for_chains<M: Method>(rows: usize, vectors: usize) -> bool {
    M::Simd::SPECIALISES && rows * vectors <= 4 && vectors < panel_vectors::<M::Simd>()
}

/// How many rows of a narrow tile load four words at once, and shuffle each across the vector, where that
/// [repays](repays_shuffles). It then has about as many loads as cycles of arithmetic.
pub const fn shuffled_rows<M: Method>(rows: usize, vectors: usize) -> usize {
    match (vectors, rows, M::BYTES) {
        _ if M::Simd::LANES != 16 || M::PAIRS => 0,
        (1, 6.., 4) => 3,
        (1, 5.., _) => 2,
        (2, 5.., 4) => 1,
        _ => 0,
    }
}

/// Zen 5 gains up to a seventh by [`shuffled_rows`], but a tiny product would wait for its first shuffles.
#[inline(always)]
fn repays_shuffles(operands: &Operands) -> bool {
    cpu::loads_delay_multiplies() || (operands.rows.len() > 16 && cpu::is_amd_since_zen5())
}

/// Whether the words of a step stay in registers, rather than its vectors. That is the shorter side, unless there is room to
/// keep conversions of f16 apart: four in a row cost Zen 5 a twenty-fifth of its multiply-adds.
const fn holds_rows<M: Method>(rows: usize, vectors: usize) -> bool {
    rows < vectors || (M::Simd::LANES == 16 && matches!(M::FORMAT.dtype, DType::F16) && vectors > 1)
}

/// Whether a tile has a second loop for [`Operands::fetching`]. Narrower ones read their panel more slowly. Those of fewer
/// rows go by [`Operands::is_near`] with AVX-512, and with AVX2 those of fewer rows than an element has bytes keep enough
/// loads in flight.
pub(super) const fn can_fetch<M: Method>(rows: usize, vectors: usize) -> bool {
    let panel = panel_vectors::<M::Simd>();
    match M::Simd::LANES {
        16 => vectors == panel && 2 * rows >= TILE_ROWS,
        8 => M::Simd::SPECIALISES && rows >= M::BYTES && rows <= TILE_ROWS && vectors == widest(rows, panel),
        _ => false,
    }
}

/// Whether a tile may be asked to prefetch in many streams. Only Intel's cores are, on which pairs are not the default, and only for a weight so
/// large that its last few columns do not count.
const fn spreads<M: Method>(vectors: usize) -> bool {
    !M::PAIRS && vectors >= panel_vectors::<M::Simd>()
}

/// Whether a tile's [`Operands::fetching`] may be of panels in place, whose steps are any distance apart.
const fn may_lie_in_place<M: Method>() -> bool {
    M::Simd::LANES == 16 && !M::PAIRS
}

/// Where a tile's vector `v` is, at the step whose first is at `b`. The tile's panels are so many bytes `apart`.
#[inline(always)]
fn column<M: Method>(b: *const u8, apart: isize, v: usize) -> *const u8 {
    let panel = panel_vectors::<M::Simd>();
    b.wrapping_offset((v / panel) as isize * apart).wrapping_add(v % panel * M::Simd::LANES * M::BYTES)
}

/// A tile's vector `v` of the step at `b`. Its last may have only so many `lanes`.
///
/// # Safety
/// Those columns are readable, and the CPU has the method's instructions.
#[inline(always)]
unsafe fn load<M: Method, const VECTORS: usize>(
    s: M::Simd,
    (b, apart): (*const u8, isize),
    v: usize,
    lanes: Option<usize>,
) -> Vector<M> {
    let (own, two) = (column::<M>(b, apart, v), column::<M>(b, apart, v & !1));
    // SAFETY: the caller's promise.
    unsafe {
        match lanes {
            Some(lanes) if M::SPLITS && (v | 1) + 1 == VECTORS => {
                s.split_bf16(s.load_some_more_halves(two, lanes))[v & 1]
            }
            Some(lanes) if v + 1 == VECTORS => Row::at(own, M::FORMAT, lanes).load(s, Span::up_to(0, lanes))[0],
            _ if v | 1 < VECTORS => M::load_of_two(s, two, v & 1),
            _ => M::load(s, own),
        }
    }
}

/// Prefetches each [`column`] of the step at `b`.
#[inline(always)]
fn fetch<M: Method, const VECTORS: usize>(b: *const u8, apart: isize) {
    for v in 0..VECTORS {
        if (v % panel_vectors::<M::Simd>() * M::Simd::LANES * M::BYTES).is_multiple_of(LINE) {
            prefetch::<1>(column::<M>(b, apart, v));
        }
    }
}

/// After each step of a whole turn it does something `aside`. That is given the step's number, the start of the row with that
/// number if there is one, and the turn's offset from there. Without `MAY_FETCH`, it ignores [`Operands::fetching`].
///
/// # Safety
/// As for [`super::Micro`], of whose tiles one starts at this row and this panel.
#[inline(always)]
pub unsafe fn tile<M: Method, const ROWS: usize, const VECTORS: usize, const MAY_FETCH: bool>(
    s: M::Simd,
    operands: &mut Operands,
    [top, first_panel]: [usize; 2],
    mut aside: impl FnMut(usize, *const u8, isize),
) {
    let (lanes, panel, unroll) = (M::Simd::LANES, panel_vectors::<M::Simd>(), unroll::<M>(ROWS, VECTORS));
    // One side stays in registers while the other passes through one or two.
    let holds_rows = holds_rows::<M>(ROWS, VECTORS);
    let held = if holds_rows { 1 + usize::from(M::NEEDS_ROOM) } else { VECTORS };
    // Where even that is too much, the words are loaded again, which takes an offset that the compiler does not know.
    let reloads = M::NEEDS_ROOM && ROWS < VECTORS && ROWS * VECTORS + ROWS + 3 > M::Simd::REGISTERS;
    let Operands { strip, b_step, b_next_panel, apart, is_near, .. } = *operands;
    let (a, b_apart) = (strip.starts::<ROWS>(top), b_next_panel.wrapping_mul(apart as isize));
    let mut b = operands.b.wrapping_offset(b_next_panel.wrapping_mul(first_panel as isize));
    let corner = [top - operands.rows.start, first_panel * panel * lanes];
    // Where the last vector starts, if it may be short.
    let last_start = const { M::Simd::MASKS && !M::PAIRS }.then_some(corner[1] + (VECTORS - 1) * lanes);
    let mut far_lines = operands.sink.prepare::<M, ROWS, VECTORS>(corner);
    let (mut sums, ahead) = ([[s.zero(); VECTORS]; ROWS], ahead(lanes)[usize::from(VECTORS > panel)]);
    let fetching = if const { MAY_FETCH && can_fetch::<M>(ROWS, VECTORS) } { operands.fetching } else { None };
    if const { M::Simd::LANES == 16 }
        && let Some(&Fetching { begun, .. }) = fetching
        && !begun.is_null()
    {
        unrolled!(ROWS, at most 12, |row| {
            // SAFETY: the caller vouches for the sums.
            let values = each!(s, |v| unsafe { s.load(begun.add((row * VECTORS + v) * lanes).cast()) });
            sums[row] = reordered::<M, VECTORS>(s, values, false);
        });
    }
    macro_rules! step {
        (@ $b:expr, $last:expr, |$row:ident, $later:pat_param| $word:expr) => {{
            let b: *const u8 = $b;
            let mut words = [s.zero(); ROWS];
            for first in (0..VECTORS.div_ceil(held)).map(|group| group * held) {
                let (mut values, end, $later) = ([s.zero(); VECTORS], VECTORS.min(first + held), first > 0);
                // SAFETY: this step is inside a segment, for which the caller vouches, as for the instruction.
                unsafe {
                    for v in first..end {
                        values[v] = load::<M, VECTORS>(s, (b, b_apart), v, $last);
                    }
                    for $row in 0..ROWS {
                        if reloads || !holds_rows {
                            words[$row] = $word;
                        } else if first == 0 {
                            // The compiler would otherwise load a word again in each of its multiply-adds.
                            words[$row] = s.settle($word);
                        }
                        for v in first..end {
                            sums[$row][v] = M::multiply(s, words[$row], values[v], sums[$row][v]);
                        }
                    }
                }
            }
        }};
        ($b:expr, $last:expr, $at:expr, $more:expr, $quads:expr) => {{
            let (at, more, quads): (isize, isize, &[Vector<M>]) = ($at, $more, $quads);
            if const { VECTORS == 1 } {
                // SAFETY: this step is inside a segment, for which the caller vouches, as for the instruction.
                unsafe {
                    let b = load::<M, 1>(s, ($b, 0), 0, $last);
                    unrolled!(ROWS, at most 12, |row| sums[row][0] = match row < quads.len() {
                        true => M::multiply(s, s.splat_of_quad(quads[row], more as usize / 4), b, sums[row][0]),
                        false => M::multiply_word(s, a[row], at + more, b, sums[row][0]),
                    });
                }
            } else {
                let again = if reloads { hidden!(reg, at) } else { at };
                step!(@ $b, $last, |row, later| match row < quads.len() {
                    true => s.splat_of_quad(quads[row], more as usize / 4),
                    false => s.load_splat(a[row].offset(if later { again } else { at } + more)),
                });
            }
        }};
    }
    // Four steps can be addressed from one register, but only if the compiler does not see through these values.
    let (b_steps, turn) =
        ([0, b_step, b_step.wrapping_mul(2), hidden!(reg, b_step.wrapping_mul(3))], 4 * unroll as isize);
    // SAFETY: the caller's promise. Without this, each kernel would zero its sums in a second place.
    unsafe { std::hint::assert_unchecked(!operands.segments.is_empty()) };
    for segment in operands.segments {
        if const { MAY_FETCH && M::CONVERTS } && operands.foreign.is_some() {
            rarely();
            let operands = reread(operands);
            let last = lanes.min(operands.readable - corner[1] - (VECTORS - 1) * lanes);
            // SAFETY: the caller's promise.
            unsafe {
                converting::accumulate::<M, ROWS, VECTORS>(s, (operands, segment), (a, b), (last, top == 0), &mut sums)
            };
            break;
        }
        let (mut at, end) = (segment.offset as isize, (segment.offset + segment.bytes) as isize);
        let (mut lead, lag) =
            match if const { ROWS < VECTORS && may_lie_in_place::<M>() } { operands.fetching } else { fetching } {
                Some(fetching) if lanes == 16 => (fetching.lead, fetching.lag * unroll),
                _ => (ahead, 0),
            };
        macro_rules! turns {
            (fetching: $fetches:literal) => { turns!(fetching: $fetches, shuffling: 0) };
            (fetching: $fetches:literal, shuffling: $shuffled:expr) => {
                let mut due = at;
                while at + turn <= end {
                    // With AVX2, a tile that fetches its own panels has nothing else to fetch. Portable ones are slower than memory.
                    let (is_alone, last) = (($fetches && lanes == 8) || !M::Simd::SPECIALISES, end - turn + 1);
                    if !is_alone && (const { !FarLines::suit::<M>(ROWS, VECTORS) } || at >= due) {
                        due = at + match const { spreads::<M>(VECTORS) } {
                            true => operands.upcoming.advance(),
                            false => operands.upcoming.advance_if::<false>(),
                        };
                    }
                    let is_far = far_lines.advance::<ROWS>(&operands.sink, corner);
                    let stop = hidden!(reg, if is_alone { last } else if is_far { at } else { due.min(last) });
                    loop {
                        let (mut quads, shuffled): (_, usize) = ([s.zero(); 3], const { $shuffled });
                        // SAFETY: a tile that shuffles has turns of four steps, which are inside this segment.
                        unrolled!(3, at most 3, |row| if row < shuffled { unsafe {
                            quads[row] = s.settle(s.load_quad(DType::F32, a[row % ROWS].offset(at)));
                        } });
                        unrolled!(self::unroll::<M>(ROWS, VECTORS), at most 8, |step| {
                            let here = b.wrapping_offset(b_steps[step % 4]);
                            // The compiler would otherwise keep a register for each step, or put all their prefetches first.
                            let later = || std::ptr::without_provenance(hidden_address(here.addr()).wrapping_add(lead));
                            let packed = step * panel * lanes * M::BYTES;
                            if $fetches && const { may_lie_in_place::<M>() } {
                                fetch::<M, VECTORS>(later(), b_apart);
                            } else if $fetches && packed.is_multiple_of(LINE) {
                                fetch::<M, VECTORS>(b.wrapping_add(packed % (4 * panel * lanes * M::BYTES)).wrapping_add(lead), b_apart);
                            }
                            // One pass has too few loads in flight, between its multiply-adds, to keep memory busy.
                            if const { ROWS < VECTORS } && !($fetches && lanes == 16) && s.reads_ahead() && !is_near {
                                fetch::<M, VECTORS>(if M::PAIRS { here.wrapping_add(ahead) } else { later() }, b_apart);
                            }
                            step!(here, None, at, 4 * step as isize, &quads[..shuffled]);
                            aside(step, a[step % ROWS], at);
                            if (step + 1).is_multiple_of(unroll.min(4)) {
                                b = b.wrapping_offset(b_step.wrapping_mul(unroll.min(4) as isize));
                                b = opaque(b);
                            }
                        });
                        at = hidden!(reg, at + turn);
                        if $fetches {
                            lead = lead.wrapping_sub(lag);
                        }
                        if at >= stop {
                            break;
                        }
                    }
                }
            };
        }
        if const { waits_for_chains::<M>(ROWS, VECTORS) }
            || last_start.is_some_and(|start| start + lanes > operands.readable)
        {
            // The loop of single steps below takes them all. A mask costs Intel's cores an operation.
            const { assert!(!M::Simd::MASKS || self::unroll::<M>(ROWS, VECTORS) > 1) };
        } else if const { MAY_FETCH && can_fetch::<M>(ROWS, VECTORS) && M::Simd::LANES == 8 } && fetching.is_some() {
            // Small products would otherwise jump over this loop in every tile.
            rarely();
            turns!(fetching: true);
        } else if const { M::Simd::LANES != 8 && MAY_FETCH && can_fetch::<M>(ROWS, VECTORS) } && fetching.is_some() {
            turns!(fetching: true);
        } else if const { MAY_FETCH && shuffled_rows::<M>(ROWS, VECTORS) > 0 } && repays_shuffles(operands) {
            turns!(fetching: false, shuffling: shuffled_rows::<M>(ROWS, VECTORS));
        } else {
            turns!(fetching: false);
        }
        // Without masks, asking twice would make the compiler spill a sum of AVX2's tallest tile.
        if unroll > 1 && (last_start.is_none() || at + 4 <= end) {
            let last = last_start.map(|start| lanes.min(reread(operands).readable - start));
            while at + 4 <= end {
                step!(b, last, at, 0, &[]);
                (at, b) = (at + 4, b.wrapping_offset(b_step));
            }
        }
        if const { M::PAIRS } && at < end {
            step!(@ b, None, |row, _| s.splat(f32::from_bits(a[row].offset(at).cast::<u16>().read_unaligned().into())));
            b = b.wrapping_offset(b_step);
        }
    }
    let operands = reread(operands);
    // SAFETY: the caller vouches that the sink takes this tile.
    unsafe { operands.sink.take::<M, ROWS, VECTORS>(s, sums, corner, operands.apart * panel * lanes) };
}
