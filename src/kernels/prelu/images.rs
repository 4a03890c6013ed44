//! A dense batch of small images with their channels first, as long lines that run on from image to image.

use super::Prelu;
use super::lines::{self, LONGEST_STEP, along_rows, repeat, rows_in_whole_steps};
use super::loops;
use super::slopes::SHORTEST_PERIOD;
use crate::kernels::elementwise::{Lanewise, Room, STAGE, Stages, tasks_for};
use crate::kernels::stores::Stores;
use crate::kernels::transfer::transfer;
use crate::kernels::{piece, pieces_of};
use crate::parallel::{self, Disjoint, Tasks};
use crate::simd::Isa;
use crate::tensor::{Axis, CHANNEL, Matrix, MatrixMut, View, ViewMut};

/// Elements in a plane that is long enough for its slope to be spread in the loops, at any batch size.
const SHORT_PLANE: usize = 32;
/// Elements in an image that is long enough to be a line of its own.
const LARGE_IMAGE: usize = 64 << 10;

/// Whether each image is better a row, with a slope for each element. Writing those out takes as long as several images.
fn are_rows([batch, channels, plane]: [usize; 3]) -> bool {
    channels * plane <= STAGE
        && (2..SHORT_PLANE).contains(&plane)
        && batch >= if plane < SHORTEST_PERIOD { 3 } else { 32 }
}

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
        let is_small = (plane >= SHORTEST_PERIOD || are_rows([batch, channels, plane]))
            && (2..=STAGE / 2).contains(&channels)
            && channels * plane < LARGE_IMAGE;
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
        let (threads, tasks) = tasks_for((rows * plane) as f32 * isa.nanoseconds(Prelu::COST));
        if are_rows([rows / channels, channels, plane]) {
            return self.by_images(isa, stores, [threads, tasks]);
        }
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

    /// See [`are_rows`].
    fn by_images(&self, isa: Isa, stores: Stores, [threads, tasks]: [usize; 2]) {
        let (size @ [channels, plane], mut room) = ([self.slopes.rows().size, self.out.cols().size], Room::<1>::new());
        let (mut stages, batch) = (Stages::new(&mut room), self.out.rows().size / channels);
        let (values, height) = (stages.get_mut(0, channels * plane), batch.div_ceil(tasks));
        transfer(isa, &self.slopes.broadcast(size), &MatrixMut::over_f32(values, size));
        let slopes = Matrix::of_f32(values, [1, channels * plane]).broadcast([batch, channels * plane]);
        // SAFETY: each task writes its own images, and reads only those of an input that is the output.
        let (inputs, out) =
            ([self.input.joining(channels), slopes], unsafe { Disjoint::new(self.out.joining(channels)) });
        parallel::run(threads, batch.div_ceil(height), &|tasks: &mut Tasks| {
            let mut room = Room::<2>::new();
            let mut stages = Stages::new(&mut room);
            for down in tasks.map(|task| piece(batch, height, task)) {
                let inputs = inputs.map(|input| input.some_rows(down.clone()));
                lines::apply(isa, &inputs, &out.get().some_rows(down), stores, &mut stages);
            }
        });
    }
}
