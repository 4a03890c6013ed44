//! The micro kernel of [`super::abreast`]: up to four pieces of the right operand, each with its own words of the left one.

use super::engine::Engine;
use super::method::{Method, with_widening};
use super::sink::reordered;
use crate::dtype::DType;
use crate::process::checks::{require, sure};
use crate::simd::{Isa, MAX_LANES, Simd, each, entry, unrolled, with_token};
use crate::tensor::{Format, Matrix};
use std::marker::PhantomData;
use std::ops::Range;

/// Pieces in a run, whose sums hide the latency of a multiply-add.
pub const ABREAST: usize = 4;
/// Wider rows have as many sums in one tile, and are worth sharing between threads.
pub const MAX_COLS: usize = 64;

#[derive(Clone, Copy)]
struct Piece {
    words: *const u8,
    rows: *const u8,
    /// Bytes from each row to the next, and how many there are.
    stride: isize,
    steps: usize,
    /// The first column that it adds to, and how many of its own come before that.
    place: [usize; 2],
}

/// Adds the products of the first `count` pieces to their totals, in order. None is deeper than the first.
///
/// # Safety
/// Each piece is readable for its steps, in the kernel's format and width, and its place is among the columns. `Isa` is the one
/// that the kernel was chosen for.
type Kernel = unsafe fn(Isa, &[Piece; ABREAST], count: usize, totals: &mut Totals);

/// With room for a piece from any column on.
type Totals = [f32; MAX_COLS + 2 * MAX_LANES];

/// The totals of a row, and how to add to them.
pub struct Run {
    isa: Isa,
    kernel: Kernel,
    /// Of each piece: the dtype of a word, and the columns.
    word: DType,
    width: usize,
    totals: Totals,
}

/// Pieces that wait for a run to fill.
pub struct Pieces<'a> {
    run: &'a mut Run,
    waiting: [Piece; ABREAST],
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

impl Run {
    /// For pieces in `format`, which the engine reads, that are one or two vectors wide.
    #[inline(always)]
    pub fn new(engine: &Engine, format: Format, width: usize) -> Self {
        #[inline(always)]
        fn of<M: Method>(width: usize) -> Kernel {
            if width == M::Simd::LANES { const { kernel::<M, 1>() } } else { const { kernel::<M, 2>() } }
        }
        #[inline(always)]
        fn widening<S: Simd>(_: S, format: Format, width: usize) -> Kernel {
            if const { S::SPECIALISES } { with_widening!(S, format, of::<_>(width)) } else { unreachable!() }
        }
        require(engine.can_read(format) && (width == engine.lanes || width == 2 * engine.lanes));
        let (kernel, word) = match engine.native {
            #[cfg(target_arch = "x86_64")]
            Some(_) if const { crate::simd::avx512::IS_BUILT } => {
                (of::<super::method::Pairs<false>>(width), DType::F32)
            }
            _ => (with_token!(engine.isa, |s| widening(s, format, width)), format.dtype),
        };
        // Adding to these leaves every value as it is, and a zero's sign too.
        Self { isa: engine.isa, kernel, word, width, totals: [-0.0; _] }
    }

    #[inline(always)]
    pub fn pieces(&mut self) -> Pieces<'_> {
        let none = Piece { words: std::ptr::null(), rows: std::ptr::null(), stride: 0, steps: 0, place: [0; 2] };
        Pieces { run: self, waiting: [none; _], len: 0, memory: PhantomData }
    }

    #[inline(always)]
    pub fn totals(&mut self) -> &mut [f32] {
        &mut self.totals
    }
}

impl<'a> Pieces<'a> {
    /// Adds the first `words` times the last columns of `piece` to the totals of `cols`. They are all its columns, unless they
    /// are the last. No piece is deeper than an earlier one.
    #[inline(always)]
    pub fn push(&mut self, words: &Matrix<'a>, piece: &Matrix<'a>, cols: Range<usize>) {
        let (words, piece, [steps, width]) = (words.row(0).known_f32(), piece.adjacent(), piece.size());
        require(piece.dtype() == self.run.word && width == self.run.width && steps <= words.len());
        require(cols.len() <= width && cols.end <= MAX_COLS && (self.len == 0 || steps <= self.waiting[0].steps));
        let (stride, place) = (piece.row_step(), [cols.start, width - cols.len()]);
        self.waiting[self.len] = Piece { words: words.address(0), rows: piece.data(), stride, steps, place };
        self.len += 1;
        if self.len == ABREAST {
            self.finish();
        }
    }

    /// Adds those that still wait.
    #[inline(always)]
    pub fn finish(&mut self) {
        if self.len > 0 {
            let Run { isa, kernel, totals, .. } = self.run;
            // SAFETY: each piece was checked to suit the kernel, and is borrowed.
            unsafe { kernel(*isa, &self.waiting, self.len, totals) };
            self.waiting.iter_mut().for_each(|piece| piece.steps = 0);
            self.len = 0;
        }
    }
}

entry!(const fn kernel = run<M: Method, const VECTORS>(pieces: &[Piece; ABREAST], count: usize, totals: &mut Totals));

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn run<M: Method, const VECTORS: usize>(
    s: M::Simd,
    pieces: &[Piece; ABREAST],
    count: usize,
    totals: &mut Totals,
) {
    let lanes = M::Simd::LANES;
    // SAFETY: each piece is read for its own steps. The sums have room for two vectors from any lane on, as the totals have.
    unsafe {
        let (mut rows, mut tile) = (pieces.map(|piece| piece.rows), [[s.zero(); VECTORS]; ABREAST]);
        for step in 0..pieces[0].steps {
            unrolled!(ABREAST, at most 4, |at| if step < pieces[at].steps {
                let word = s.load_splat(pieces[at].words.add(4 * step));
                tile[at] = each!(s, |v| {
                    let values = if VECTORS == 2 { M::load_of_two(s, rows[at], v) } else { M::load(s, rows[at]) };
                    // Settling each sum here would move it to another register.
                    if M::PAIRS { M::multiply(s, word, values, tile[at][v]) } else { s.mul_add(word, values, tile[at][v]) }
                });
                rows[at] = rows[at].wrapping_offset(pieces[at].stride);
            });
        }
        let mut sums = [[s.zero(); VECTORS]; ABREAST + 1];
        unrolled!(ABREAST, at most 4, |at| sums[at] = reordered::<M, VECTORS>(s, tile[at], true));
        for (at, &Piece { place: [col, skipped], .. }) in sure(pieces.get(..count)).iter().enumerate() {
            for v in 0..VECTORS {
                let (sum, total) = (
                    sums.as_ptr().add(at).cast::<f32>().add(skipped + v * lanes),
                    totals.as_mut_ptr().add(col + v * lanes),
                );
                s.store(total.cast(), s.add(s.load(total.cast()), s.load(sum.cast())));
            }
        }
    }
}
