//! How threads divide a single small product, which changes no bit. Each mostly takes one piece, as more would not repay their start.

use super::{Small, Way};
use crate::kernels::product::OWN_LINES;
use crate::kernels::product::engine::TILE_ROWS;
use crate::kernels::product::inner::Side;
use crate::kernels::real;
use crate::parallel::{may_share, tasks_for, threads_for};

/// The least step from piece to piece. Tiles of fewer rows would wait for their chains, or for the right operand.
const LEAST_STEP: usize = 3;
/// The fewest rows that are divided on an engine that pads them.
const FEWEST_PADDED: usize = 24;
/// The most rows for which the usual estimate is high, as it does not count on their operands being in the caches.
const OVERRATED_ROWS: usize = 23;
/// The rows or columns of inner and dot products that a piece is a multiple of, which are whole tiles.
pub const DOTS_UNIT: usize = 4;
/// The rows that take as long as reading the right operand again, and as packing it again.
const RIGHT_ROWS: [usize; 2] = [4, 8];
/// The columns that take as long as reading or staging the left operand again.
const LEFT_COLS: usize = 8;
/// The multiply-adds that take as long as the place where two threads' parts of a row of the output meet: at the end of a cache
/// line, which the CPU prefetches beyond, and within one.
const SEAM: [usize; 2] = [4 << 10, 16 << 10];
/// Nanoseconds that a division must save, by their estimate.
const WORTH_DIVIDING: f32 = 1_800.0;
/// Nanoseconds in a piece of a turned product that is not worth cutting again for balance. No other small product lasts so long.
const SHORTEST: f32 = 20_000.0;

/// Pieces of so many rows, or of so many columns.
#[derive(Clone, Copy)]
pub struct Division {
    pub side: usize,
    pub step: usize,
    /// About how much of the whole product's time each takes.
    share: f32,
}

impl Small {
    /// About how many nanoseconds one product of so many `rows` takes.
    #[inline(always)]
    fn nanoseconds(&self, rows: usize) -> f32 {
        let [depth, cols] = self.form.size;
        if let Way::Turned(_) = self.way {
            // Lower tiles take as long, as they wait for their chains.
            return self.engine.nanoseconds([rows.max(TILE_ROWS), cols, depth]);
        }
        let most = if self.engine.lanes == 16 { 0.75 } else { 1.0 };
        let share = if rows <= OVERRATED_ROWS { (real(rows) / real(rows + 2)).clamp(0.5, most) } else { 1.0 };
        share * self.engine.nanoseconds([rows, cols, depth])
    }

    /// The halves that two threads would take, if any were awake.
    #[inline(always)]
    pub fn halves(&self, rows: usize, frozen: bool) -> Option<Division> {
        let nanoseconds = Some(self.nanoseconds(rows)).filter(|&nanoseconds| may_share(nanoseconds))?;
        self.division(rows, frozen, 2).filter(|division| (1.0 - division.share) * nanoseconds >= WORTH_DIVIDING)
    }

    /// Its pieces and their threads, if it is to be divided now. Those may be `given`.
    #[inline(always)]
    pub fn divided(&self, rows: usize, frozen: bool, given: Option<usize>) -> Option<(Division, usize)> {
        let threads = match given {
            Some(threads) => threads,
            None => match (self.halves(rows, frozen)?, threads_for(self.nanoseconds(rows))) {
                halves @ (_, 2) => return Some(halves),
                (_, threads) => threads,
            },
        };
        if threads > 1 { Some((self.division(rows, frozen, threads)?, threads)) } else { None }
    }

    /// The pieces that end soonest on so many `threads`, if it has several.
    #[inline(never)]
    fn division(&self, rows: usize, frozen: bool, threads: usize) -> Option<Division> {
        let (engine, [depth, cols]) = (&self.engine, self.form.size);
        let units = match self.way {
            Way::Grid | Way::Chunks => {
                let is_tall = rows >= if engine.row_unit > 1 { FEWEST_PADDED } else { 2 * LEAST_STEP - 1 };
                let across = if frozen { OWN_LINES.next_multiple_of(engine.panel) } else { OWN_LINES };
                [is_tall.then_some(engine.row_unit), Some(across)]
            }
            Way::Turned(_) => [None, Some(OWN_LINES)],
            Way::Dots => [None, Some(DOTS_UNIT)],
            Way::Direct(direct) => match direct.passing()? {
                Side::Left => [Some(DOTS_UNIT), None],
                Side::Right => [None, Some(DOTS_UNIT)],
            },
            Way::Streams | Way::Abreast => return None,
        };
        let count =
            if let Way::Turned(_) = self.way { tasks_for(threads, self.nanoseconds(rows), SHORTEST) } else { threads };
        let along = |side: usize, len: usize| {
            let step = len.div_ceil(count).max(LEAST_STEP).next_multiple_of(units[side]?);
            let (again, seams) = match side {
                0 => (RIGHT_ROWS[usize::from(self.repacks)], 0),
                _ => (LEFT_COLS, SEAM[usize::from(!(step | cols).is_multiple_of(OWN_LINES))] / depth),
            };
            (step < len).then(|| Division { side, step, share: real(step + again + seams) / real(len + again) })
        };
        match (along(0, rows), along(1, cols)) {
            (Some(down), Some(across)) if across.share < down.share => Some(across),
            (down, across) => down.or(across),
        }
    }
}
