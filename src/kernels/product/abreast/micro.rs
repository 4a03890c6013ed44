//! The micro kernel: up to four pieces of the right operand, each with its own words of the left one.

use crate::dtype::DType;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::method::{Method, with_widening};
use crate::kernels::product::sink::reordered;
use crate::process::checks::{require, sure};
use crate::simd::cpu::LINE;
use crate::simd::{Isa, MAX_LANES, Simd, each, entry, hidden, prefetch_lines, unrolled, with_token};
use crate::tensor::{Format, Matrix};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

/// The most pieces in a run, whose sums hide the latency of a multiply-add.
pub const ABREAST: usize = 4;
/// The most rows that meet each piece.
pub const MAX_ROWS: usize = 4;
/// Wider rows have as many sums in one tile, and are worth sharing between threads.
pub const MAX_COLS: usize = 64;
/// How many bytes of each piece several rows prefetch. Their multiply-adds leave too few loads in flight to keep memory busy.
const AHEAD: usize = 2 << 10;

/// Pieces in a run of tiles of so many rows and vectors. Eight sums are enough.
#[inline(always)]
pub const fn abreast(rows: usize, vectors: usize) -> usize {
    if rows * vectors <= 2 { ABREAST } else { 2 }
}

#[derive(Clone, Copy)]
struct Piece {
    /// Those of the first row.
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
/// Each piece is readable for its steps, in the kernel's format and width, and its place is among the columns. Its words are readable
/// in each of the kernel's rows, so many bytes further `down`. There are totals for at least one of those rows, and for no others. `Isa`
/// is the one that the kernel was chosen for.
type Kernel = unsafe fn(Isa, &[Piece; ABREAST], count: usize, down: &[isize; MAX_ROWS], totals: &mut [Totals]);

/// Of a row, with room for a piece from any column on.
type Totals = [f32; PITCH];
pub const PITCH: usize = MAX_COLS + 2 * MAX_LANES;
/// Room for each row's totals.
pub type Room = [MaybeUninit<Totals>; MAX_ROWS];

/// The totals of some rows, and how to add to them.
pub struct Run<'a> {
    isa: Isa,
    kernel: Kernel,
    /// Of each piece: the dtype of a word, and the columns.
    word: DType,
    width: usize,
    totals: &'a mut [Totals],
}

/// Pieces that wait for a run to fill.
pub struct Pieces<'a, 'b> {
    run: &'a mut Run<'b>,
    waiting: [Piece; ABREAST],
    len: usize,
    /// Bytes from the first row of words to each. The kernel's spare rows repeat the first.
    down: [isize; MAX_ROWS],
    memory: PhantomData<&'a [u8]>,
}

impl<'a> Run<'a> {
    /// For so many `rows`, and pieces in `format`, which the engine reads, that are one or two vectors wide.
    #[inline(always)]
    pub fn new(engine: &Engine, format: Format, [rows, width]: [usize; 2], room: &'a mut Room) -> Self {
        let kernel = sure(select(engine, format, [rows, width]));
        let word = if engine.native.is_some() { DType::F32 } else { format.dtype };
        let totals = &mut room[..rows];
        for row in totals.iter_mut() {
            // Adding to these leaves every value as it is, and a zero's sign too.
            row.write([-0.0; _]);
        }
        // SAFETY: each was just written.
        Self { isa: engine.isa, kernel, word, width, totals: unsafe { totals.assume_init_mut() } }
    }

    /// Whether there is a kernel for these arguments of [`Run::new`].
    #[inline(always)]
    pub fn exists(engine: &Engine, format: Format, size: [usize; 2]) -> bool {
        select(engine, format, size).is_some()
    }

    /// How many pieces it takes at once.
    #[inline(always)]
    pub fn abreast(&self) -> usize {
        abreast(self.totals.len(), self.width >> self.isa.lanes().ilog2())
    }

    /// For words whose rows are so many bytes `apart`.
    #[inline(always)]
    pub fn pieces(&mut self, apart: isize) -> Pieces<'_, 'a> {
        let none = Piece { words: std::ptr::null(), rows: std::ptr::null(), stride: 0, steps: 0, place: [0; 2] };
        let down = [0, 1, 2, 3].map(|row| if row < self.totals.len() { apart.wrapping_mul(row as isize) } else { 0 });
        Pieces { run: self, waiting: [none; _], len: 0, down, memory: PhantomData }
    }

    /// Their rows are a [`PITCH`] apart.
    #[inline(always)]
    pub fn totals(&mut self) -> &mut [f32] {
        self.totals.as_flattened_mut()
    }
}

/// The kernel for tiles of so many rows and columns, on pieces in `format`.
#[inline(never)]
fn select(engine: &Engine, format: Format, [rows, width]: [usize; 2]) -> Option<Kernel> {
    /// By their height and their vectors.
    type Table = [[Option<Kernel>; 2]; 3];
    /// Other tiles of several rows gain too little to repay their code.
    const fn exists<M: Method>(rows: usize, vectors: usize) -> bool {
        let is_worth = match (rows, vectors) {
            (1, _) => true,
            // A narrow product takes one vector of pairs.
            (_, 1) => M::Simd::LANES == 16 && !M::PAIRS,
            (2, _) => matches!(M::FORMAT.rounding, DType::F32),
            _ => M::PAIRS,
        };
        M::Simd::SPECIALISES && is_worth
    }
    #[inline(always)]
    fn table<M: Method>() -> &'static Table {
        macro_rules! row {
            ($rows:literal: $($vectors:literal)*) => {
                [$(if exists::<M>($rows, $vectors) { Some(kernel::<M, $rows, $vectors>()) } else { None }),*]
            };
        }
        const { &[row!(1: 1 2), row!(2: 1 2), row!(4: 1 2)] }
    }
    #[inline(always)]
    fn widening<S: Simd>(_: S, format: Format) -> &'static Table {
        with_widening!(S, format, table::<_>())
    }
    require(engine.can_read(format) && (1..=MAX_ROWS).contains(&rows));
    require(width == engine.lanes || width == 2 * engine.lanes);
    let table = match engine.native {
        #[cfg(target_arch = "x86_64")]
        Some(_) if const { crate::simd::avx512::IS_BUILT } => table::<crate::kernels::product::method::Pairs<false>>(),
        _ => with_token!(engine.isa, |s| widening(s, format)),
    };
    table[rows.min(3) - 1][usize::from(width > engine.lanes)]
}

impl<'a> Pieces<'a, '_> {
    /// Adds the first `words` of each row times the last columns of `piece` to the totals of `cols`. They are all its columns, unless
    /// they are the last. No piece is deeper than an earlier one.
    #[inline(always)]
    pub fn push(&mut self, words: &Matrix<'a>, piece: &Matrix<'a>, cols: Range<usize>) {
        let rows = self.run.totals.len();
        require(words.rows().size == rows && (rows == 1 || words.row_step() == self.down[1]));
        let (words, piece, [steps, width]) = (words.row(0).known_f32(), piece.adjacent(), piece.size());
        require(piece.dtype() == self.run.word && width == self.run.width && steps <= words.len());
        require(cols.len() <= width && cols.end <= MAX_COLS && (self.len == 0 || steps <= self.waiting[0].steps));
        let (stride, place) = (piece.row_step(), [cols.start, width - cols.len()]);
        self.waiting[self.len] = Piece { words: words.address(0), rows: piece.data(), stride, steps, place };
        self.len += 1;
        if self.len == self.run.abreast() {
            self.finish();
        }
    }

    /// Adds those that still wait.
    #[inline(always)]
    pub fn finish(&mut self) {
        if self.len > 0 {
            let Run { isa, kernel, totals, .. } = self.run;
            // SAFETY: each piece was checked to suit the kernel, and is borrowed.
            unsafe { kernel(*isa, &self.waiting, self.len, &self.down, totals) };
            self.waiting.iter_mut().for_each(|piece| piece.steps = 0);
            self.len = 0;
        }
    }
}

entry!(const fn kernel = run<M: Method, const ROWS, const VECTORS>(
    pieces: &[Piece; ABREAST], count: usize, down: &[isize; MAX_ROWS], totals: &mut [Totals]
));

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
unsafe fn run<M: Method, const ROWS: usize, const VECTORS: usize>(
    s: M::Simd,
    pieces: &[Piece; ABREAST],
    count: usize,
    down: &[isize; MAX_ROWS],
    totals: &mut [Totals],
) {
    let lanes = M::Simd::LANES;
    // SAFETY: each piece is read for its own steps. Sums that skip some columns go on into the next row's or into the zeros after the
    // last, which have all been written. The totals have room for two vectors from any column on.
    unsafe {
        let (mut rows, mut tiles) = (pieces.map(|piece| piece.rows), [[[s.zero(); VECTORS]; ROWS]; ABREAST]);
        let lead = pieces[0].stride.wrapping_mul((AHEAD / (VECTORS * lanes * M::BYTES)) as isize);
        for step in 0..pieces[0].steps {
            unrolled!(abreast(ROWS, VECTORS), at most 4, |at| if step < pieces[at].steps {
                if const { ROWS > 1 } {
                    prefetch_lines::<1>(rows[at].wrapping_offset(lead), (VECTORS * lanes * M::BYTES).div_ceil(LINE));
                }
                let values: [_; VECTORS] =
                    each!(s, |v| if VECTORS == 2 { M::load_of_two(s, rows[at], v) } else { M::load(s, rows[at]) });
                unrolled!(ROWS, at most 4, |row| {
                    let word = s.load_splat(pieces[at].words.offset(if row > 0 { down[row] } else { 0 }).add(4 * step));
                    // Settling each sum here would move it to another register.
                    tiles[at][row] = each!(s, |v| match M::PAIRS {
                        true => M::multiply(s, word, values[v], tiles[at][row][v]),
                        false => s.mul_add(word, values[v], tiles[at][row][v]),
                    });
                });
                rows[at] = rows[at].wrapping_offset(pieces[at].stride);
            });
        }
        let mut sums = [[[MaybeUninit::uninit(); VECTORS]; ROWS]; ABREAST + 1];
        unrolled!(abreast(ROWS, VECTORS), at most 4, |at| unrolled!(ROWS, at most 4, |row| {
            sums[at][row] = reordered::<M, VECTORS>(s, tiles[at][row], true).map(MaybeUninit::new);
        }));
        sums[abreast(ROWS, VECTORS)][0] = [MaybeUninit::new(s.zero()); VECTORS];
        for (at, &Piece { place: [col, skipped], .. }) in sure(pieces.get(..count)).iter().enumerate() {
            let mut row = 0;
            loop {
                let (sums, own) = (sums.as_ptr().add(at).cast::<f32>(), totals.as_mut_ptr().add(row).cast::<f32>());
                for v in 0..VECTORS {
                    let (sum, total) = (sums.add((row * VECTORS + v) * lanes + skipped), own.add(col + v * lanes));
                    s.store(total.cast(), s.add(s.load(total.cast()), s.load(sum.cast())));
                }
                row = hidden!(reg, row + 1);
                if ROWS == 1 || row == totals.len() {
                    break;
                }
            }
        }
    }
}
