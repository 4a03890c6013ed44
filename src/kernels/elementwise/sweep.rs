//! The vector loop. It runs along the lines of the output, each of which is one row of a tile or many short ones.

use super::{Lanewise, Loops, MOST_INPUTS};
use crate::dtype::DType;
use crate::process::checks::{require, sure};
use crate::simd::{Isa, MAX_LANES, Simd, each, enter, reread, unbounded, unrolled, with_token};
use crate::tensor::{Format, Matrix, MatrixMut, Row, RowMut, Span, for_spans};

/// The most elements in a turn of the loop.
pub const TURN: usize = 4 * MAX_LANES;
/// The shortest rows for which a turn meets no more of them than a vector has lanes.
pub const SHORTEST_STRETCH: usize = 5;

pub const WIDE: Format = Format::plain(DType::F32);

/// How the loop reads an input. These are flags, as the compiler would make a slow jump table of an enum's match.
#[derive(Clone, Copy)]
pub struct Kind {
    direct: bool,
    repeated: bool,
    stretched: bool,
}

impl Kind {
    /// An element for each output, in the sweep's format. The others are in f32.
    pub const DIRECT: Self = Self { direct: true, ..Self::WIDE };
    /// An element for each output.
    pub const WIDE: Self = Self { direct: false, repeated: false, stretched: false };
    /// What every row of the tile holds, going on round for a [`TURN`].
    pub const REPEATED: Self = Self { repeated: true, ..Self::WIDE };
    /// One value for each row of the tile, and then a vector's worth of any.
    pub const STRETCHED: Self = Self { stretched: true, ..Self::WIDE };
}

/// Lines whose inputs have been checked to reach as far as their kinds are read.
pub struct Sweep<'a> {
    /// With the start of each, and the bytes from line to line.
    inputs: [(Kind, *const u8, isize); MOST_INPUTS],
    count: usize,
    format: Format,
    out: MatrixMut<'a>,
    period: usize,
    crossings: &'a Crossings,
}

impl<'a> Sweep<'a> {
    /// Each input has a row for each line, and a row of the tile has `period` elements. The [`crossings`] of that are needed only if a
    /// line has several rows and an input is stretched.
    #[inline(always)]
    pub fn new(
        inputs: &[(Kind, Matrix<'a>)],
        format: Format,
        out: &MatrixMut<'a>,
        (period, crossings): (usize, &'a Crossings),
    ) -> Self {
        let (out, [lines, len], count) = (out.adjacent(), out.size(), inputs.len());
        let mut sweep = Self { inputs: [(Kind::WIDE, std::ptr::null(), 0); _], count, format, out, period, crossings };
        for (checked, &(kind, input)) in sweep.inputs.iter_mut().zip(unbounded(inputs)) {
            let (wanted, reach) = match kind {
                _ if count == 1 || kind.direct => (format, len),
                _ if kind.stretched => (WIDE, lines + if len > period { len / period } else { 0 } + MAX_LANES),
                _ => (WIDE, if kind.repeated { period + TURN } else { len }),
            };
            require(input.format() == wanted && input.rows().size == lines && input.adjacent().cols().size >= reach);
            *checked = (kind, input.data().cast_const(), input.rows().stride * wanted.dtype.size() as isize);
        }
        sweep
    }
}

/// Room for [`crossings`].
pub type Crossings = [f32; 2 * TURN];

/// For the last [`TURN`] places of a row and as many after them, how many rows further on each is, as bits.
pub fn crossings(period: usize) -> Crossings {
    let (mut table, mut row, mut left) = ([0.0; _], 0, period.min(TURN));
    for place in &mut table {
        *place = f32::from_bits(row);
        (row, left) = if left == 1 { (row + 1, period) } else { (row, left - 1) };
    }
    table
}

/// Whether there is a loop among `loops` that reads `format` and writes `out`.
#[inline(always)]
const fn exists<S: Simd>(loops: Loops, format: Format, out: DType) -> bool {
    let [stored, rounding, out] = [format.dtype as u8, format.rounding as u8, out as u8];
    const F32: u8 = DType::F32 as u8;
    match (rounding, out) {
        (F32, F32) => stored == F32 || (S::SPECIALISES && loops.widening),
        (F32, _) => S::SPECIALISES && loops.half && stored == out,
        _ => false,
    }
}

/// Whether `Op` has a loop that reads `format` and writes `out`. There is always one for f32 alone.
#[inline(always)]
pub fn has_loop<const N: usize, Op: Lanewise<N>>(isa: Isa, format: Format, out: DType) -> bool {
    fn on<S: Simd>(_: S, loops: Loops, format: Format, out: DType) -> bool {
        exists::<S>(loops, format, out)
    }
    with_token!(isa, |s| on(s, Op::LOOPS, format, out))
}

pub fn run<const N: usize, Op: Lanewise<N>>(isa: Isa, op: &Op, sweep: &Sweep) {
    #[inline(always)]
    fn on<S: Simd, const N: usize, Op: Lanewise<N>>(s: S, op: &Op, sweep: &Sweep) {
        macro_rules! loops {
            ($($stored:ident $rounding:ident $out:ident),*) => {$({
                const FORMAT: Format = Format { dtype: DType::$stored, rounding: DType::$rounding };
                if const { exists::<S>(Op::LOOPS, FORMAT, DType::$out) } {
                    if sweep.format == FORMAT && sweep.out.dtype() == DType::$out {
                        return enter!(s, if const { S::SPECIALISES || N > 1 } {
                            by_lines::<S, N, 4, Op>(s, op, sweep, FORMAT, DType::$out)
                        } else {
                            by_lines::<S, N, 2, Op>(s, op, sweep, FORMAT, DType::$out)
                        });
                    }
                }
            })*};
        }
        loops!(F32 F32 F32, Bf16 F32 Bf16, F16 F32 F16, Bf16 F32 F32, F16 F32 F32);
        unreachable!("a sweep has a format that there is a loop for");
    }
    require(sweep.count == N && !sweep.inputs[..Op::WHOLE].iter().any(|(kind, ..)| kind.stretched));
    with_token!(isa, |s| on(s, op, sweep));
}

/// The place in the tile of a turn's first element, and the step to the next turn's.
#[derive(Clone, Copy)]
struct Cursor {
    row: usize,
    col: usize,
    step: (usize, usize),
    period: usize,
}

impl Cursor {
    /// The rows and the columns that a `turn` passes. A division in each loop would be a thirtieth of its code.
    #[inline(never)]
    fn step(turn: usize, period: usize) -> (usize, usize) {
        if period > turn { (0, turn) } else { (turn / period, turn % period) }
    }

    /// The single vectors that end a line stay within the last turn's reach, so they go on beyond its row.
    #[inline(always)]
    fn pass<S: Simd, const V: usize>(&mut self, _: S, _: Span<V>) {
        if V == 1 {
            self.col += S::LANES;
            return;
        }
        let col = self.col + self.step.1;
        let wraps = col >= self.period;
        self.row += self.step.0 + usize::from(wraps);
        self.col = if wraps { col - self.period } else { col };
    }
}

/// A turn is `V` vectors. Four of a function of one input would not fit the portable kernels' registers.
#[inline(always)]
fn by_lines<S: Simd, const N: usize, const V: usize, Op: Lanewise<N>>(
    s: S,
    op: &Op,
    sweep: &Sweep,
    format: Format,
    out: DType,
) {
    let (out, period, turn) = (sweep.out.adjacent().known_as(Format::plain(out)), sweep.period, V * S::LANES);
    let ([lines, len], crossings) = (out.size(), sweep.crossings.as_ptr());
    let step = if N > 1 { Cursor::step(turn, period) } else { (0, 0) };
    let mut inputs: [_; N] = *sure(sweep.inputs.first_chunk());
    let splits = const { S::JOINS_BF16_FASTER && N <= 2 }
        && [format.dtype, out.dtype()] == [DType::Bf16; 2]
        && (N == 1 || inputs.iter().all(|(kind, ..)| kind.direct));
    for line in 0..lines {
        let (out, mut cursor) = (out.row(line), Cursor { row: line, col: 0, step, period });
        for_spans!(S, len, by V, |span| if splits && span.len(s) == turn {
            // SAFETY: each input is read directly, and so has the span.
            unsafe { split_turn::<S, N, V>(s, op, inputs.map(|(_, start, _)| start), &out, span.at()) };
        } else {
            let mut values = [span.vectors([s.zero(); _]); N];
            // SAFETY: each input was checked to reach as far as its kind is read. The cursor stays within a turn of
            // its row, which the crossings cover.
            unrolled!(N, at most 3, |i| values[i] = unsafe {
                let (kind, start, _) = inputs[i];
                match () {
                    () if N == 1 || (format != WIDE && kind.direct) => load(s, start, format, span),
                    () if i >= Op::WHOLE && kind.stretched => load_stretched(s, start, span, cursor, crossings),
                    () => load(s, start, WIDE, span.moved_to(if kind.repeated { cursor.col } else { span.at() })),
                }
            });
            out.store(s, span, each!(s, |vector| op.apply(s, each!(s, |i| values[i][vector]))));
            cursor.pass(s, span);
            if const { !S::SPECIALISES } {
                // The compiler would vectorise these vectors again.
                reread(&mut ());
            }
        });
        unrolled!(N, at most 3, |i| inputs[i].1 = inputs[i].1.wrapping_offset(inputs[i].2));
    }
}

/// The turn from `at`, from bf16 to bf16, on its even and its odd elements.
///
/// # Safety
/// Each input has that turn.
#[inline(always)]
unsafe fn split_turn<S: Simd, const N: usize, const V: usize>(
    s: S,
    op: &impl Lanewise<N>,
    inputs: [*const u8; N],
    out: &RowMut,
    at: usize,
) {
    require(out.format().dtype == DType::Bf16 && at <= out.len() && V * S::LANES <= out.len() - at);
    let (mut results, place) = ([s.zero(); V], |two: usize| at + 2 * two * S::LANES);
    unrolled!(V / 2, at most 3, |two| {
        let mut values = [[s.zero(); 2]; N];
        // SAFETY: the caller's promise.
        unrolled!(N, at most 3, |i| values[i] = s.split_bf16(unsafe { s.load(inputs[i].add(2 * place(two))) }));
        let [even, odd] = each!(s, |half| op.apply(s, each!(s, |i| values[i][half])));
        results[two] = s.join_bf16(even, odd);
    });
    // SAFETY: the output has the turn.
    unrolled!(V / 2, at most 3, |two| unsafe { s.store(out.address(place(two)), results[two]) });
}

/// # Safety
/// The elements of `span` from `start` are readable.
#[inline(always)]
unsafe fn load<S: Simd, const V: usize>(s: S, start: *const u8, format: Format, span: Span<V>) -> [S::F; V] {
    // SAFETY: the caller's promise.
    unsafe { Row::at(start.add(span.at() * format.dtype.size()), format, span.len(s)) }.load(s, span.moved_to(0))
}

/// # Safety
/// A vector is readable at the cursor's row of `values`, and `crossings` is a [`Crossings`].
#[inline(always)]
unsafe fn load_stretched<S: Simd, const V: usize>(
    s: S,
    values: *const u8,
    span: Span<V>,
    cursor: Cursor,
    crossings: *const f32,
) -> [S::F; V] {
    // SAFETY: the caller's promise. A span that leaves its row starts in the last turn of that row, or just after it.
    unsafe {
        let values = values.add(cursor.row * size_of::<f32>());
        if cursor.col + span.len(s) <= cursor.period {
            return [s.load_splat(values); V];
        }
        let rows = load(s, crossings.cast(), WIDE, Span::<V>::full(cursor.col - cursor.period.saturating_sub(TURN)));
        let values = s.load(values);
        each!(s, |i| s.lookup(values, rows[i]))
    }
}

/// Writes `op` of a few elements with one loop for every format, which needs nothing made ready. The columns of each
/// input are adjacent or all the same, and those of `out` adjacent.
#[inline(always)]
pub fn few<S: Simd, const N: usize>(s: S, op: &impl Lanewise<N>, inputs: &[Matrix; N], out: &MatrixMut) {
    let (out, [rows, cols], mut at) = (out.adjacent(), out.size(), 0);
    while at < cols {
        let (span, mut values) = (Span::up_to(at, cols), [s.zero(); N]);
        for row in 0..rows {
            unrolled!(N, at most 3, |i| if row > 0 && inputs[i].rows().stride == 0 {
            } else if inputs[i].cols().is_contiguous() {
                [values[i]] = inputs[i].row(row).load(s, span);
            } else {
                values[i] = inputs[i].element(row, 0).splat(s, 0);
            });
            out.row(row).store(s, span, [op.apply(s, values)]);
        }
        at += S::LANES;
    }
}
