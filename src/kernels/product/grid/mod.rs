//! Cuts the product of a strip and some panels into tiles, and runs the micro kernels on them.

mod bare;
mod buffers;
mod edges;
#[cfg(target_arch = "x86_64")]
mod fringed;
#[cfg(target_arch = "x86_64")]
mod lead;
mod paced;
pub mod recorded;
pub mod relay;
pub mod rolling;
#[cfg(target_arch = "x86_64")]
mod tails;
#[cfg(target_arch = "x86_64")]
mod tall;

pub use bare::store;
pub use edges::{is_bare, repays_shapes};

use super::engine::{Engine, SLIM_COLS, TILE_ROWS};
use super::finish::Finish;
use super::micro::{Fetching, Kernels, Micro, Operands};
use super::sink::Sink;
use super::strip::{Panels, Place, Strip};
use super::upcoming::Upcoming;
use crate::dtype::DType;
use crate::kernels::elementwise::{self, STAGE, Stages};
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::process::checks::require;
use crate::simd::{Native, cpu, with_token};
use crate::tensor::{Format, Matrix, MatrixMut};
use bare::Caller;
use std::ops::Range;

/// Finishes the product of `strip` and `panels` as the part of `finish` from `corner` that is `cols` wide.
#[inline(never)]
pub fn multiply(
    engine: &Engine,
    (strip, panels): (&Strip, &Panels),
    (finish, [top, left], cols): (&Finish, [usize; 2], usize),
    upcoming: &mut Upcoming,
) {
    // Slim tiles go by the columns of the panels, so the output must have those.
    require(panels.matches(engine, strip, cols) && panels.cols_from(engine, 0) <= cols);
    let _held = engine.hold();
    let (mut grid, down) = (Grid::<false>::new(engine, (strip, panels), upcoming), top..top + strip.rows());
    let finishes = engine.finishes_tiles() && engine.isa.specialises();
    let simple = finishes && finish.is_simple();
    // A few rows are faster in tiles that are wider than a panel.
    let is_biased_down = finishes
        && !simple
        && !engine.is_amx()
        && finish.has_only_row_biases()
        && engine.widest(down.len()) == engine.panel;
    let direct = match () {
        () if !simple && !is_biased_down => 0,
        () if cols & (engine.lanes - 1) == 0 || engine.masks() || engine.is_amx() => cols,
        () => cols & !(engine.panel - 1),
    };
    // These come first, as they may be stored over the start of the next row.
    if direct < cols {
        let rest = finish.part(down.clone(), left + direct..left + cols);
        if simple && rest.out.rows().stride == cols as isize {
            let across = left + direct..left + engine.padded_cols(cols);
            grid.overlapping(
                direct,
                &rest,
                finish.carry.as_ref().map(|carry| carry.part(down.clone(), across)).as_ref(),
            );
        } else {
            grid.buffered(direct, &rest);
        }
    }
    if direct > 0 {
        let out = finish.out.part(down.clone(), left..left + direct);
        let carry = finish.carry.as_ref().map(|carry| carry.part(down.clone(), left..left + direct));
        grid.check_dtype(out.dtype());
        let sink = Sink::of(&out).with_carry(carry.as_ref()).in_task_of(finish.out.size());
        match &finish.bias {
            // SAFETY: the sink was made of these rows and columns.
            None => unsafe { grid.run_apart(0..direct, sink) },
            // SAFETY: as above, and it has no carry.
            Some(bias) if is_biased_down => unsafe {
                grid.run_with_row_biases(sink, &bias.part(down, left..left + direct))
            },
            // SAFETY: as above.
            Some(bias) => unsafe { grid.run_with_bias(sink, &bias.part(0..1, left..left + direct)) },
        }
    }
}

/// A strip and panels that match. If it is [`BARE`](bare), it has the usual tiles and fringed ones alone.
struct Grid<'a, const BARE: bool> {
    engine: &'a Engine,
    strip: &'a Strip<'a>,
    panels: &'a Panels<'a>,
    upcoming: &'a mut Upcoming,
    /// Only a bare one has any.
    caller: Option<Caller<'a>>,
}

impl<'a, const BARE: bool> Grid<'a, BARE> {
    #[inline(always)]
    fn new(engine: &'a Engine, (strip, panels): (&'a Strip, &'a Panels), upcoming: &'a mut Upcoming) -> Self {
        Self { engine, strip, panels, upcoming, caller: None }
    }

    /// A kernel for one 16-bit dtype does not store the other.
    #[inline(always)]
    fn check_dtype(&self, out: DType) {
        let own = self.panels.dtype();
        require(out != DType::F64 && (own == DType::F32 || out == DType::F32 || out == own));
    }

    /// A row of biases for a [`Sink`]: as f32 in `stages`, and on to a whole vector.
    #[inline(always)]
    fn widened(&self, bias: &Matrix, stages: &mut Stages) -> *const f32 {
        let staged = stages.get_mut(0, self.engine.padded_cols(bias.cols().size));
        transfer(self.engine.isa, bias, &MatrixMut::over_f32(staged, bias.size()));
        staged.as_ptr()
    }

    /// The same of the bias of `finish`, or null if there is none.
    #[inline(always)]
    fn widened_bias(&self, finish: &Finish, stages: &mut Stages) -> *const f32 {
        finish.bias.as_ref().map_or(std::ptr::null(), |bias| self.widened(&bias.some_rows(0..1), stages))
    }

    /// How wide the next tile is, with so many columns to go.
    #[inline(always)]
    fn width(&self, left_over: usize) -> usize {
        let (engine, rows) = (self.engine, self.strip.rows());
        match (engine.widest(rows), engine.widest(2)) {
            (widest, _) if left_over >= widest => widest,
            (_, wide) if rows == 1 && left_over >= wide && engine.isa.specialises() => wide,
            _ => engine.panel.min(engine.padded_cols(left_over)),
        }
    }

    /// Gives all the rows of some columns, which start at a panel, to `sink`.
    ///
    /// # Safety
    /// The engine is AMX, or it [masks](Engine::masks), or it is [`Engine::in_vectors`] and the columns are whole vectors.
    /// The sink takes all the rows, from the first of `cols` to the last.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut))]
    unsafe fn run(&mut self, mut cols: Range<usize>, sink: Sink) {
        if !BARE && self.engine.is_amx() {
            // SAFETY: the caller's promise.
            return unsafe { self.amx_tiles(0..self.strip.rows(), cols, sink) };
        }
        let mut col = cols.start;
        #[cfg(target_arch = "x86_64")]
        let tail = {
            let padded = self.engine.padded_cols(cols.end);
            let start = padded.wrapping_sub(self.engine.panel + self.engine.lanes);
            let (sink, rows) = (sink.short_by(padded - cols.end), 0..self.strip.rows());
            let has_tail = cols.len() > self.engine.panel && start & (self.engine.panel - 1) == 0;
            // SAFETY: the caller's promise.
            let is_fringed = has_tail
                && self.engine.hides_loads()
                && unsafe { self.fringed_tiles(rows, start / self.engine.panel, sink.moved(0, start - cols.start)) };
            let kernel = if !BARE && has_tail && !is_fringed { self.tail_at(start) } else { None };
            if is_fringed || kernel.is_some() {
                cols.end = start;
            }
            kernel.map(|kernel| (kernel, sink))
        };
        while col < cols.end {
            let width = self.width(self.engine.padded_cols(cols.end - col));
            // A tile that ends in a part of a vector comes alone.
            let count = if width < self.engine.panel { 1 } else { ((cols.end - col) >> width.ilog2()).max(1) };
            let sink = sink.moved(0, col - cols.start).short_by(width.saturating_sub(cols.end - col));
            let first = col >> self.engine.panel.ilog2();
            // SAFETY: the caller's promise.
            unsafe { self.tiles(0..self.strip.rows(), (first, width, count), sink) };
            col += count * width;
        }
        #[cfg(target_arch = "x86_64")]
        if let Some((kernel, sink)) = tail {
            // SAFETY: the caller's promise.
            unsafe { self.tail_tiles(kernel, cols.end / self.engine.panel, sink.moved(0, cols.end - cols.start)) };
        }
    }

    /// [`Grid::run`], compiled once.
    ///
    /// # Safety
    /// As for that.
    #[inline(never)]
    unsafe fn run_apart(&mut self, cols: Range<usize>, sink: Sink) {
        // SAFETY: the caller's promise.
        unsafe { self.run(cols, sink) }
    }

    /// Runs the kernels on some rows of `count` tiles of `width` columns, from the panel `first` on.
    ///
    /// # Safety
    /// The engine is not AMX. The strip and the panels have those rows and columns, and the sink takes them. Unless it is
    /// [`Engine::in_vectors`], they are one tile, and the sink has room for the rows that its kernel writes.
    #[inline(always)]
    unsafe fn tiles(&mut self, rows: Range<usize>, (first, width, count): (usize, usize, usize), sink: Sink) {
        // SAFETY: the caller's promise.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if (self.engine.lanes..width).contains(&self.panels.cols_from(self.engine, first))
                && self.engine.hides_loads()
                && self.fringed_tiles(rows.clone(), first, sink)
            {
                return;
            }
            if const { BARE } {
                self.usual_tiles(rows, (self.panels.place(self.engine, first, width), width, count), sink);
            } else {
                self.any_tiles(rows, (first, width, count), sink);
            }
        }
    }

    /// # Safety
    /// As for [`Grid::tiles`].
    #[inline(never)]
    unsafe fn any_tiles(
        &mut self,
        mut rows: Range<usize>,
        (first, mut width, count): (usize, usize, usize),
        mut sink: Sink,
    ) {
        #[cfg(target_arch = "x86_64")]
        if const { crate::simd::avx512::IS_BUILT }
            && let Some(source) = self.panels.source().filter(|_| rows.start == 0 && width >= self.engine.panel)
        {
            require(width == self.engine.panel);
            // SAFETY: the caller's promise.
            return unsafe { self.led_tiles(rows.end, source, [first, count], sink) };
        }
        let place = self.panels.place(self.engine, first, width);
        if place.foreign.is_some() {
            // SAFETY: the caller's promise.
            return unsafe { self.usual_tiles_apart(rows, (place, width, count), sink) };
        }
        if self.is_paced(&rows, width) {
            // SAFETY: the caller's promise.
            return unsafe { self.paced_tiles(rows, (place, count), sink) };
        }
        let may_be_slim = self.panels.cols_from(self.engine, first) < width
            || (self.engine.lanes == SLIM_COLS && self.panels.cols_from(self.engine, 0) == SLIM_COLS);
        if cfg!(target_arch = "x86_64") && rows.len() >= TILE_ROWS && may_be_slim {
            // SAFETY: the caller's promise.
            let [done, left] = unsafe { self.slim_tiles(rows.clone(), first, width, sink) };
            sink = if left < width { sink.short_by(0) } else { sink.moved(done, 0) };
            (rows.start, width) = (rows.start + done, left);
        }
        #[cfg(target_arch = "x86_64")]
        if edges::may_be_tall(self.engine, self.panels.dtype(), [rows.len(), width]) {
            // SAFETY: as above.
            let done = unsafe { self.tall_tiles(rows.clone(), (place, width, count), sink) };
            (rows.start, sink) = (rows.start + done, sink.moved(done, 0));
        }
        // SAFETY: as above.
        unsafe { self.usual_tiles_apart(rows, (place, width, count), sink) };
    }

    /// # Safety
    /// As for [`Grid::tiles`], of the columns from this [place](Panels::place) on.
    #[inline(always)]
    unsafe fn usual_tiles(&mut self, rows: Range<usize>, (place, width, count): (Place, usize, usize), mut sink: Sink) {
        require(rows.is_empty() || self.strip.foreign().is_none());
        let (engine, most) = (self.engine, self.engine.tile_rows_for(width));
        // Packed panels that are far apart make long streams, which the CPU's prefetchers follow best.
        let (next_tile, apart) = match width > engine.panel {
            true if self.panels.is_packed() => (1, count),
            true => (width >> engine.panel.ilog2(), 1),
            false => (1, 1),
        };
        // The tiles share the rows evenly, so that none is too low to keep the multipliers busy.
        let (mut height, mut tall) = (rows.len(), 1);
        if height > 2 * most {
            let tiles = (height as u32).div_ceil(most as u32);
            height = (height as u32).div_ceil(tiles) as usize;
            tall = rows.len() - tiles as usize * (height - 1);
        } else if height > most {
            (height, tall) = (height.div_ceil(2), 2 - height % 2);
        }
        let (mut run, mut caller) = (rows.start..rows.start + tall * height, self.caller.take_if(|_| BARE));
        while !run.is_empty() {
            let kernel = select(engine, self.panels.dtype(), height, width >> engine.lanes.ilog2());
            let mut operands = self.operands(run.clone(), (place, width), sink);
            (operands.end, operands.next_tile, operands.apart) = (count * next_tile, next_tile, apart);
            match &mut caller {
                Some(caller) if BARE => caller(kernel, &mut operands),
                // SAFETY: the strip and the panels were checked to be readable over the same depth, and these tiles are
                // parts of both. The engine exists only with its instructions, and the caller vouches for the sink.
                _ => unsafe { kernel(engine.isa, &mut operands) },
            }
            (sink, run, height) = (sink.moved(run.len(), 0), run.end..rows.end, height - 1);
        }
        if BARE {
            self.caller = caller;
        }
    }

    /// [`Operands::fetching`] and [`Operands::is_near`].
    #[inline(never)]
    fn prefetches(&self) -> (Option<&'static Fetching>, bool) {
        let waits = || self.engine.native.is_none() && self.panels.outgrow_cache(self.engine, self.strip.rows());
        let fetching = match (self.engine.lanes, self.upcoming.is_in_panels()) {
            (16, true) => Some(&paced::ONE_PASS),
            (16, false) if self.strip.rows() > 2 && waits() && cpu::gains_from_fetching_panels() => {
                Some(&Fetching::NEAR)
            }
            (_, is_asked) => is_asked.then_some(&Fetching::NEAR),
        };
        (fetching, self.is_near())
    }

    /// A low tile of a taller strip comes after the others.
    #[inline(always)]
    fn is_near(&self) -> bool {
        self.engine.lanes == 16 && (self.strip.rows() >= TILE_ROWS || self.panels.stay_near(self.engine))
    }

    /// For a kernel that takes so many columns at once, from this place on.
    #[inline(always)]
    fn operands(&mut self, rows: Range<usize>, cols: (Place, usize), sink: Sink) -> Operands<'_> {
        let (fetching, is_near) = if const { BARE } { (None, self.is_near()) } else { self.prefetches() };
        Operands { fetching, is_near, ..Operands::of(self.strip, rows, cols, self.upcoming, sink) }
    }

    /// # Safety
    /// The engine is AMX, and is held. The rows start at a tile and the columns at a panel, the strip and the panels have
    /// them, and the sink takes them.
    #[inline(never)]
    unsafe fn amx_tiles(&mut self, rows: Range<usize>, cols: Range<usize>, sink: Sink) {
        let engine = self.engine;
        let place = self.panels.place(engine, cols.start >> engine.panel.ilog2(), engine.panel);
        let mut operands = self.operands(rows, (place, cols.len()), sink);
        // SAFETY: as in `usual_tiles`. Such an engine's strips and panels are made as its kernel needs them.
        unsafe { select(engine, DType::Bf16, 0, 0)(engine.isa, &mut operands) };
    }

    /// # Safety
    /// As for [`Grid::run`], on as many columns as `bias` has.
    #[inline(never)]
    unsafe fn run_with_bias(&mut self, sink: Sink, bias: &Matrix) {
        let cols = bias.cols().size;
        let is_ready = bias.format() == Format::plain(DType::F32) && bias.cols().stride == 1;
        let mut room = elementwise::Room::<1>::new();
        let mut stages = Stages::new(&mut room);
        for across in pieces(cols, if is_ready { cols } else { STAGE }) {
            let wide = match is_ready {
                true => bias.data().cast_const().cast(),
                false => self.widened(&bias.some_cols(across.clone()), &mut stages),
            };
            // SAFETY: the caller's promise, and the bias has those columns.
            unsafe { self.run_apart(across.clone(), sink.moved(0, across.start).with_bias(wide)) };
        }
    }
}

#[inline(always)]
fn select(engine: &Engine, dtype: DType, rows: usize, vectors: usize) -> Micro {
    let kernels = match engine.native {
        None => with_token!(engine.isa, |s| Kernels::widening(s, dtype)),
        #[cfg(target_arch = "x86_64")]
        Some(Native::Pairs) if const { crate::simd::avx512::IS_BUILT } => Kernels::of::<super::method::Pairs<false>>(),
        #[cfg(target_arch = "x86_64")]
        Some(Native::Tiles) if const { crate::simd::avx512::IS_BUILT } => return super::micro::amx::kernel,
        #[cfg(target_arch = "x86_64")]
        Some(Native::Pairs | Native::Tiles) => unreachable!(),
        #[cfg(target_arch = "aarch64")]
        Some(Native::Quads) => return super::micro::quads::select(rows, vectors),
    };
    kernels.get(rows, vectors)
}
