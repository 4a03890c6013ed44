//! About how many cycles a product takes by tiles, and by dot products.

use super::{Plan, Problem, Way};
use crate::dtype::DType;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::{CHUNK, bands, dots};
use crate::kernels::real;
use crate::tensor::{Axis, Format};

/// Bytes of output that outgrow the second-level cache.
const LARGE_OUTPUT: usize = 1 << 20;
/// 16-bit elements of a left operand that stay there.
const NEAR_ROWS: usize = 256 << 10;
/// Columns of what fringed tiles save that a plan does not count, with the left operand in place and staged. The ways that they vie
/// with are faster than their models.
const FRINGE_DOUBT: [f32; 2] = [3.5, 6.0];

/// About how many cycles it takes to copy a vector's worth of a matrix into rows that run along `along`. A transposition
/// moves `together` elements as one.
#[inline(never)]
fn copying(engine: &Engine, format: Format, [along, across]: [Axis; 2], together: usize) -> f32 {
    let per_vector = match (along.is_contiguous(), across.stride == 1) {
        (true, _) => 2.0,
        (false, true) => {
            let square = match (engine.lanes, format.dtype) {
                (8, DType::F32) => 4.5,
                (8, _) => 2.5,
                (_, DType::Bf16) if engine.group > 1 => 4.0,
                _ => 6.0,
            };
            let lines = across.size.div_ceil(together);
            // With a side shorter than a vector, squares are masked. Their loads, and each of their stores, take longer.
            let masked = 1.5 + 1.5 * real(lines.min(engine.lanes)) / real(engine.lanes);
            let square = if along.size.min(lines) < engine.lanes { masked * square } else { square };
            square * real(engine.padded_cols(lines)) / real(lines.max(1))
        }
        (false, false) => 2.0 * real(engine.lanes),
    };
    per_vector + if format.is_plain() { 0.0 } else { 1.5 }
}

impl Problem<'_> {
    /// The plan with tiles on `engine`. `cached` says that the right operand may be packed ahead.
    pub(super) fn by_tiles(&self, engine: Engine, swapped: bool, cached: bool) -> Plan {
        let ([rows, cols, depth], Self { a, b, .. }) = (self.size(), self);
        let (padded, per_lane) = (engine.padded_cols(cols), 1.0 / real(engine.lanes));
        let (vectors, steps) = (real(padded) * per_lane, real(engine.padded_depth(depth)));
        let way = self.way_of_tiles(&engine, cached);
        let right = match (way, engine.native, b.format().is_plain()) {
            (Way::Widening, ..) => 1.0,
            (Way::Packing, ..) => copying(&engine, b.format(), [b.cols(), b.rows()], engine.group.min(2)),
            (Way::Relay, _, true) => 0.5,
            (Way::Relay, _, false) => 1.5,
            (Way::Streams, Some(_), _) => 0.5 * real(bands::passes(&engine, b, rows)),
            (Way::Streams, None, false) => 1.5 * real(bands::passes(&engine, b, rows)),
            _ => 0.0,
        };
        let is_slim = self.is_slim(&engine, way);
        let left = match () {
            () if self.reads_a_in_place(&engine) => 0.0,
            // A slim tile widens beside its multiply-adds, but has no such room for rounding.
            () if is_slim && a.cols().is_contiguous() && engine.widens(a.format()) => {
                if engine.lanes == 16 {
                    0.75
                } else {
                    0.0
                }
            }
            // A cast is not all hidden, nor is the wait for rows that come a chunk at a time.
            () if self.rolls(&engine) => {
                if a.format().is_plain() && (depth <= 2 * CHUNK || rows.saturating_mul(depth) <= NEAR_ROWS) {
                    0.4
                } else {
                    1.6
                }
            }
            () => copying(&engine, a.format(), [a.cols(), a.rows()], 1),
        };
        let store = if self.out[1].is_contiguous() {
            2.0
        } else {
            // The sums pass through a buffer. An output that outgrows the cache is slow to write a few lines of each column
            // at a time.
            let far = (rows * cols).saturating_mul(self.dtype.size()) > LARGE_OUTPUT;
            7.0 + copying(&engine, Format::plain(DType::F32), [self.out[1], self.out[0]], 1)
                * if far { 2.5 } else { 1.0 }
        };
        let ends_narrow = padded % engine.panel == engine.lanes && padded > cols && self.reads_a_in_place(&engine);
        let apart = a.row_step();
        let multiply = engine.cycles
            * match () {
                () if is_slim => real(engine.slim_cost(cols)) / real(padded),
                () if padded == engine.lanes => engine.narrow_cost(),
                // The last vector then takes twice as long. Its tile reads a row of the right operand beside its own.
                () if ends_narrow && engine.thrashes(engine.narrow_rows + 1, apart) => (vectors + 1.0) / vectors,
                // A transposed product has its bias along the rows, which takes longer than a fringe saves.
                () if way == Way::Streams || swapped => 1.0,
                () => 1.0 - self.saved_by_fringe(&engine) / real(padded),
            };
        let rest = real(engine.padded_rows(rows)) * vectors * (steps * multiply + store);
        Plan { engine, way, swapped, cycles: [left * real(rows) * steps * per_lane, right * vectors * steps, rest] }
    }

    /// The columns' worth of time that a plan counts on fringed tiles to save. Those of pairs leave a cast to rolling ones.
    #[inline(always)]
    fn saved_by_fringe(&self, engine: &Engine) -> f32 {
        let ([rows, cols, _], is_staged) = (self.size(), !self.reads_a_in_place(engine));
        if cols > 2 * engine.panel || (is_staged && engine.native.is_some()) {
            return 0.0;
        }
        (engine.saved_by_fringe(self.dtype, [rows, cols]) - FRINGE_DOUBT[usize::from(is_staged)]).max(0.0)
    }

    pub(super) fn by_dots(&self, engine: Engine, swapped: bool) -> Option<Plan> {
        let ([rows, cols, depth], b) = (self.size(), &self.b);
        dots::can_take(&engine, rows, b).then(|| {
            let vectors = real(engine.padded_cols(depth)) / real(engine.lanes);
            let left = copying(&engine, self.a.format(), [self.a.cols(), self.a.rows()], 1) * real(rows) * vectors;
            let (loads, lanes) = self.dots_costs(&engine, swapped);
            let rest = real(cols.max(6)) * (vectors * (real(rows) * engine.cycles + loads) + lanes * real(rows));
            Plan { engine, way: Way::Dots, swapped, cycles: [left, 0.0, rest] }
        })
    }

    /// About how many cycles [`dots`] spends on a vector of the right operand beside its multiply-adds, and on the lanes of a sum.
    #[inline(always)]
    fn dots_costs(&self, engine: &Engine, swapped: bool) -> (f32, f32) {
        let ([rows, _, depth], format, is_avx2) = (self.size(), self.b.format(), engine.lanes == 8);
        let is_tall = is_avx2 && dots::micro::is_tall(format, [rows, depth]);
        let (passes, each) = match (engine.native, format.dtype, format.rounding) {
            _ if format.is_recast() => return (2.0 + 0.1 * real(rows), 5.0),
            (_, DType::F16, _) if is_avx2 => return (0.055 * real(rows), 4.0),
            (_, dtype, DType::F32) if is_avx2 && (dtype == DType::Bf16 || !self.is_far()) => {
                return (0.1 * real(rows), 4.0);
            }
            // The tiles that it vies with are slower than their own model, on long rows and where they are one vector wide.
            _ if is_tall && (depth > 2 * CHUNK || rows <= engine.lanes) => (rows.div_ceil(dots::micro::TALL), 2.0),
            (.., rounding) if is_tall => {
                (rows.div_ceil(dots::micro::TALL), if rounding == DType::F16 { 2.7 } else { 2.3 })
            }
            (Some(_), ..) => (rows.div_ceil(4), if format.is_plain() { 0.3 } else { 1.4 }),
            (None, ..) => (rows.div_ceil(4), if format.is_plain() { 0.5 } else { 2.0 }),
        };
        (real(passes) * if engine.hides_loads() && !swapped { 0.3 } else { 1.0 } * each, 5.0)
    }
}
