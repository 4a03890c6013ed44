//! The slopes of PReLU's lines, made ready for the loops of any dtypes.
#![forbid(unsafe_code)]

use crate::parallel::Near;
use crate::process::checks::require;
use crate::simd::{Isa, MAX_LANES, Simd, dispatch};
use crate::tensor::{Row, RowMut, Span, for_spans};

/// In elements. A step of AVX2 then spans at most the four slopes that it looks up.
pub const SHORTEST_PERIOD: usize = 8;
/// The steps in a period that is too long for [`Slopes::Short`].
pub const LONG_PERIOD: usize = 2;
/// The most steps in a turn of the loops.
pub const LONGEST_TURN: usize = 4;
const _: () = assert!(4 * (LONG_PERIOD * 2 * MAX_LANES + LONGEST_TURN) * 2 * MAX_LANES <= Near::BYTES);

/// In f32, and already cast.
pub enum Slopes<'a> {
    /// One for each `period` elements of a line, which is at least a step.
    Stretched { values: &'a [f32], period: usize },
    /// The same for a period from [`SHORTEST_PERIOD`] to below [`LONG_PERIOD`] steps, with a vector of anything after the last.
    Short { values: &'a [f32], period: usize },
    /// One for each element of a line, and room for as many.
    Repeated { values: &'a [f32], room: &'a mut [f32] },
}

/// How a loop finds the slopes of a step, which come as their even and their odd ones if it splits.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Stretched {
        values: &'a [f32],
        period: usize,
    },
    LookedUp(Lookups<'a>),
    /// Those of each whole step in turn.
    Repeated(&'a [f32]),
}

/// Each lane looks its slope up among the next few, from that of its step's first element on.
#[derive(Clone, Copy)]
pub struct Lookups<'a> {
    pub values: &'a [f32],
    pub period: usize,
    /// For each step of a cycle and for the rest of a turn from its last, the places of its lanes among those. They are aligned, which
    /// gains a fifth.
    pub places: &'a [u32],
    /// Whether some place is beyond the first four.
    pub is_wide: bool,
}

pub struct Ready<'a> {
    pub source: Source<'a>,
    /// Those of a step that ends with the line.
    pub last: [f32; 2 * MAX_LANES],
    /// See [`Line::converts`](super::steps::Line::converts).
    pub converts: bool,
}

impl<'a> Ready<'a> {
    /// For lines of `len` elements, which are at least a step. A loop that writes bf16 `splits`.
    #[inline(always)]
    pub fn new(isa: Isa, slopes: &'a mut Slopes, (len, splits): (usize, bool), near: &'a mut Near) -> Self {
        dispatch!(isa, |s| Self::on(s, slopes, (len, splits), near))
    }

    #[inline(always)]
    fn on<S: Simd>(s: S, slopes: &'a mut Slopes, (len, splits): (usize, bool), near: &'a mut Near) -> Self {
        let (step, mut last) = (2 * S::LANES, [0.0; _]);
        require(S::SPECIALISES && len >= step);
        let (source, values, both) = match *slopes {
            Slopes::Stretched { values, period } => {
                (Source::Stretched { values, period }, values, [s.splat(values[values.len() - 1]); 2])
            }
            Slopes::Short { values, period } => {
                require((SHORTEST_PERIOD..LONG_PERIOD * step).contains(&period));
                let (row, phase) = ((len - step) / period, (len - step) % period);
                let ([first], places) = (Row::over(values).load(s, Span::full(row)), Places::<S>::new(period, splits));
                let mut own = [0; 2 * MAX_LANES];
                places.write(phase, &mut own);
                let [even, odd] = Row::over(bytemuck::cast_slice(&own)).load(s, Span::full(0));
                let lookups = places.of_line(values, len, bytemuck::cast_slice_mut(near.bytes()));
                (Source::LookedUp(lookups), values, [s.lookup(first, even), s.lookup(first, odd)])
            }
            Slopes::Repeated { values, ref mut room } => {
                for at in (0..if splits { len / step } else { 0 }).map(|index| index * step) {
                    RowMut::over_mut(room).store(s, Span::full(at), in_order(s, values, at, true));
                }
                let source = Source::Repeated(if splits { &room[..len] } else { &values[..len] });
                (source, values, in_order(s, values, len - step, splits))
            }
        };
        RowMut::over_mut(&mut last).store(s, Span::full(0), both);
        let mut converts = splits && S::MAY_CONVERT_BF16;
        if converts {
            let row = Row::over(values);
            for_spans!(S, row.len(), |span| converts &= s.are_normal(&row.known_f32().load(s, span)));
        }
        Self { source, last, converts }
    }
}

/// A step's worth of `values`, as their even and their odd ones if the loop `splits`.
#[inline(always)]
pub fn in_order<S: Simd>(s: S, values: &[f32], at: usize, splits: bool) -> [S::F; 2] {
    let both = Row::over(values).load(s, Span::full(at));
    if splits { s.unzip(both) } else { both }
}

/// Finds the row of each lane of a step, in fixed point. That is exact for such small numbers, and unlike a division it is done in
/// vectors.
struct Places<S> {
    period: usize,
    /// Of one element, and of each lane's distance from the first.
    share: u32,
    shares: [u32; 2 * MAX_LANES],
    set: std::marker::PhantomData<S>,
}

impl<S: Simd> Places<S> {
    const STEP: usize = 2 * S::LANES;

    #[inline(always)]
    fn new(period: usize, splits: bool) -> Self {
        let (share, mut shares) = ((1u32 << 16).div_ceil(period as u32), [0; _]);
        for lane in 0..Self::STEP {
            shares[lane] = share * if splits { lane % S::LANES * 2 + lane / S::LANES } else { lane } as u32;
        }
        Self { period, share, shares, set: std::marker::PhantomData }
    }

    /// Of a step whose first element has this `phase` in its row.
    #[inline(always)]
    fn write(&self, phase: usize, to: &mut [u32]) {
        let to = &mut to[..Self::STEP];
        for lane in 0..Self::STEP {
            to[lane] = (self.shares[lane] + phase as u32 * self.share) >> 16;
        }
    }

    /// For a line of `len` elements. One that ends within a cycle gets only its own steps.
    #[inline(always)]
    fn of_line<'a>(&self, values: &'a [f32], len: usize, room: &'a mut [u32]) -> Lookups<'a> {
        let (period, step) = (self.period, Self::STEP);
        // The phases are the multiples of this. A cycle has at least the steps of a turn.
        let unit = 1 << period.trailing_zeros().min(step.ilog2());
        let cycle = LONGEST_TURN.next_multiple_of(period / unit).min(LONGEST_TURN.max(len / step + 1));
        let (places, mut phase, on) = (&mut room[..(cycle + LONGEST_TURN - 1) * step], 0, step % period);
        for to in places.chunks_exact_mut(step) {
            self.write(phase, to);
            phase = if phase + on >= period { phase + on - period } else { phase + on };
        }
        Lookups { values, period, places, is_wide: step - unit > 3 * period }
    }
}
