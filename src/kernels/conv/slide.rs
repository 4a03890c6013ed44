//! The inner loop of [`super::planes`]. A square filter slides down a strip that is one vector of outputs wide, and each
//! vector that it loads serves all the outputs that it falls on. The sums are those of [`super::taps`], bit for bit.

use crate::process::checks::require;
use crate::simd::{Isa, MAX_LANES, Simd, each, enter, hidden, unrolled, with_token};

/// The same lines of some planes of the input, and their filters.
pub struct Planes<'a> {
    /// From the padding of the first line to a [`reach`] past the last, with no gaps between lines or planes. The elements
    /// around them may hold any value.
    pub values: &'a [f32],
    /// The lines of each plane, and their length.
    pub size: [usize; 2],
    /// Lines of padding that the first output has above them.
    pub above: usize,
    /// For as far as a line reaches: all bits set where it has a value, and none on its padding.
    pub inside: &'a [f32],
    /// Each plane's taps, and its bias.
    pub weights: &'a [f32],
    pub biases: &'a [f32],
    pub out_size: [usize; 2],
}

/// Writes each plane's sums after those of the one before, and anything in the [`MAX_LANES`] after the last.
pub type Kernel = fn(Isa, &Planes, &mut [f32]);

/// How many elements may be loaded for a line of so many outputs, from the start of its padding.
pub fn reach(outputs: usize, taps: usize, stride: usize) -> usize {
    outputs.next_multiple_of(MAX_LANES) * stride + taps
}

/// The kernel for a filter with so many taps and this stride both ways. Others gain little over transposing, and 25 taps
/// only if they fit the registers.
pub fn select(isa: Isa, taps: usize, stride: usize) -> Option<Kernel> {
    fn on<S: Simd>(_: S, taps: usize, stride: usize) -> Option<Kernel> {
        match (taps, stride) {
            (3, 1) if const { S::SPECIALISES } => Some(kernel::<S, 3, 1>),
            (3, 2) if const { S::SPECIALISES } => Some(kernel::<S, 3, 2>),
            (5, 1) if const { S::LANES == 16 } => Some(kernel::<S, 5, 1>),
            _ => None,
        }
    }
    with_token!(isa, |s| on(s, taps, stride))
}

impl Planes<'_> {
    /// Whether they and so many `sums` are as long as their sizes say.
    #[inline(never)]
    fn fit(&self, [taps, stride]: [usize; 2], sums: usize) -> bool {
        let (count, reach) = (self.biases.len(), reach(self.out_size[1], taps, stride));
        let all =
            |size: [usize; 2], more: usize| count.saturating_mul(size[0]).saturating_mul(size[1]).saturating_add(more);
        self.out_size[0] > 0
            && all(self.out_size, MAX_LANES) <= sums
            && all(self.size, reach) <= self.values.len()
            && all([taps; 2], 0) <= self.weights.len()
            && reach <= self.inside.len()
    }
}

fn kernel<S: Simd, const TAPS: usize, const STRIDE: usize>(isa: Isa, planes: &Planes, sums: &mut [f32]) {
    require(planes.fit([TAPS, STRIDE], sums.len()));
    let (s, [height, width], sums) = (isa.token::<S>(), planes.out_size, sums.as_mut_ptr());
    enter!(s, {
        for plane in 0..planes.biases.len() {
            // The last strip is stored over the start of each next line, so it comes first.
            for left in (0..width.div_ceil(S::LANES)).rev().map(|strip| strip * S::LANES) {
                // SAFETY: the planes fit, and this is a strip of one.
                unsafe {
                    slide::<S, TAPS, STRIDE>(s, planes, plane, left * STRIDE, sums.add(plane * height * width + left))
                };
            }
        }
    });
}

/// Stores a vector for each line of a plane's output from `to` on. Their first taps are at `left` in each padded line.
///
/// # Safety
/// The planes [fit](Planes::fit), and have this one, in which the first of those outputs exists. A vector is writable at `to`
/// and at the same place in each later line of the output.
#[inline(always)]
unsafe fn slide<S: Simd, const TAPS: usize, const STRIDE: usize>(
    s: S,
    planes: &Planes,
    plane: usize,
    left: usize,
    mut to: *mut f32,
) {
    let &Planes { size: [lines, len], above, out_size: [height, width], .. } = planes;
    // SAFETY: the caller's promise. Only lines that the plane has are loaded, and only the outputs' are stored.
    unsafe {
        let (inside, taps) = (
            line::<S, TAPS, STRIDE>(s, planes.inside.as_ptr().add(left)),
            planes.weights.as_ptr().add(plane * TAPS * TAPS),
        );
        // A tap on the padding adds 0 times -0, which changes no sum, not even a zero's sign.
        let mut weights = [[s.zero(); TAPS]; TAPS];
        unrolled!(TAPS, at most 6, |row| {
            weights[row] =
                each!(s, |col| s.select(s.is_nan(inside[col]), s.load_splat(taps.add(row * TAPS + col).cast()), s.splat(-0.0)));
        });
        let (first, bias) = (planes.values.as_ptr().add(plane * lines * len + left), s.splat(planes.biases[plane]));
        // The sums of the outputs that have begun, from the latest to the one at `oldest`, and the line that comes next.
        let (mut open, oldest, mut index) = ([s.zero(); TAPS], (TAPS - 1) / STRIDE, above.wrapping_neg());
        let mut to_do = height + oldest;
        while to_do > 0 {
            // Otherwise the compiler makes copies of this loop for its first turns.
            (index, to_do) = (hidden!(reg, index), hidden!(reg, to_do - 1));
            unrolled!(STRIDE, at most 3, |step| if index.wrapping_add(step) < lines {
                let values = line::<S, TAPS, STRIDE>(s, first.add(index.wrapping_add(step) * len));
                unrolled!(TAPS, at most 6, |col| {
                    let value = s.and(values[col], inside[col]);
                    unrolled!(TAPS, at most 6, |age| if let Some(weights) = weights.get(age * STRIDE + step) {
                        open[age] = s.mul_add(value, weights[col], open[age]);
                    });
                });
            });
            if to_do < height {
                let sums = s.add(open[oldest], bias);
                s.store(to.cast(), if STRIDE == 1 { sums } else { s.sort_unzipped(sums) });
                to = to.wrapping_add(width);
            }
            (open, index) =
                (each!(s, |age| if age == 0 { s.zero() } else { open[age - 1] }), index.wrapping_add(STRIDE));
        }
    }
}

/// What each tap across falls on, for a vector of outputs whose first tap is at `from`. With a stride of two, they are
/// [unsorted](Simd::unzip_unsorted).
///
/// # Safety
/// `STRIDE` vectors and `TAPS` more elements are readable there.
#[inline(always)]
unsafe fn line<S: Simd, const TAPS: usize, const STRIDE: usize>(s: S, from: *const f32) -> [S::F; TAPS] {
    const { assert!(STRIDE <= 2) };
    // SAFETY: the caller's promise.
    each!(s, |tap| unsafe {
        match STRIDE {
            1 => s.load(from.add(tap).cast()),
            _ => s.unzip_unsorted(each!(s, |i| s.load(from.add(tap / 2 * 2 + i * S::LANES).cast())))[tap % 2],
        }
    })
}
