//! A dense batch of small images with their channels first, as long lines that run on from image to image.

use super::Prelu;
use super::lines::{LONGEST_STEP, along_rows, repeat, rows_in_whole_steps};
use super::loops::{self, SHORTEST_PERIOD};
use crate::kernels::elementwise::{Lanewise, Room, STAGE, Stages, tasks_for};
use crate::kernels::stores::Stores;
use crate::kernels::transfer::transfer;
use crate::kernels::{piece, pieces_of};
use crate::parallel::{self, Disjoint, Tasks};
use crate::simd::Isa;
use crate::tensor::{Axis, CHANNEL, Matrix, MatrixMut, View, ViewMut};

/// Elements in an image that is long enough to be a line of its own.
const LARGE_IMAGE: usize = 64 << 10;

/// A row for each plane, and a column of slopes that repeats down them.
pub struct Images<'a> {
    input: Matrix<'a>,
    slopes: Matrix<'a>,
    out: MatrixMut<'a>,
}

impl<'a> Images<'a> {
    /// The operands, if they are such a batch.
    pub fn of(isa: Isa, [input, slopes]: [&View<'a>; 2], out: &ViewMut<'a>) -> Option<Self> {
        let [batch @ (2..), channels, ref plane @ ..] = **out.shape() else { return None };
        let (plane, slope) = (plane.iter().product::<usize>(), slopes.axis(CHANNEL));
        let is_small =
            plane >= SHORTEST_PERIOD && (2..=STAGE / 2).contains(&channels) && channels * plane < LARGE_IMAGE;
        let is_dense = || input.shape() == out.shape() && input.layout().is_row_major() && out.layout().is_row_major();
        let is_spread = || slope.size == channels && slopes.shape().elements() == channels;
        (is_small && is_dense() && is_spread() && loops::exists(isa, input.format(), out.dtype())).then(|| {
            let (rows, cols) = (Axis::new(batch * channels, plane as isize), Axis::new(plane, 1));
            let slopes = slopes.matrix(0, slope, Axis::UNIT);
            Self { input: input.matrix(0, rows, cols), slopes, out: out.matrix(0, rows, cols) }
        })
    }

    pub fn apply(&self, isa: Isa, stores: Stores) {
        let ([rows, plane], channels) = (self.out.size(), self.slopes.rows().size);
        let (threads, tasks) = tasks_for((rows * plane) as f32 * Prelu::COST);
        // Whole steps in each piece keep the next aligned. That is not worth an uneven share of a few large planes.
        let unit = rows_in_whole_steps(plane, LONGEST_STEP);
        let share = rows.div_ceil(tasks);
        let height = if share >= 4 * unit { share.next_multiple_of(unit) } else { share };
        let longest = height.min((STAGE - channels) / LONGEST_STEP * LONGEST_STEP - LONGEST_STEP);
        // SAFETY: each task writes its own rows, and reads only those of an input that is the output.
        let images = unsafe { Disjoint::new(self) };
        parallel::run(threads, rows.div_ceil(height), &|tasks: &mut Tasks| {
            let (Self { input, slopes, out }, mut room) = (images.get(), Room::<1>::new());
            let mut stages = Stages::new(&mut room);
            let values = stages.get_mut(0, channels + longest + LONGEST_STEP);
            transfer(isa, slopes, &MatrixMut::over_f32(values, [channels, 1]));
            repeat(values, channels);
            for own in tasks.map(|task| piece(rows, height, task)) {
                for down in pieces_of(own, longest) {
                    let values = &values[down.start % channels..][..down.len() + LONGEST_STEP];
                    along_rows(isa, &input.some_rows(down.clone()), values, &out.some_rows(down), stores);
                }
            }
        });
    }
}
