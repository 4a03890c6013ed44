//! Tiles that cannot go straight to the output, and pass through a buffer on the stack.

use super::Grid;
use crate::dtype::DType;
use crate::kernels::elementwise::{self, Stages};
use crate::kernels::product::finish::Finish;
use crate::kernels::product::sink::Sink;
use crate::kernels::transfer::transfer;
use crate::kernels::{pieces, pieces_of};
use crate::process::checks::require;
use crate::simd::Isa;
use crate::tensor::{Matrix, MatrixMut};
use std::mem::MaybeUninit;

/// Sums that are finished together: some tiles' worth, within the first-level cache.
pub const SUMS: usize = 3072;
/// Rows that are whole tiles, slim ones too, and that fit the buffer beside the widest panel.
const WHOLE_TILES: usize = 48;

#[repr(align(64))]
pub struct Room([MaybeUninit<f32>; SUMS]);

impl Room {
    #[inline(always)]
    pub fn new() -> Self {
        Self([MaybeUninit::uninit(); _])
    }

    #[inline(always)]
    pub fn start(&mut self) -> *mut f32 {
        self.0.as_mut_ptr().cast()
    }

    /// A `column`, with each of its values so many `times` in a row, which are at least eight.
    #[inline(never)]
    pub fn spread(&mut self, isa: Isa, column: &Matrix, times: usize) -> Matrix<'_> {
        let (mut values, rows) = ([0.0; SUMS / 8], column.rows().size);
        transfer(isa, column, &MatrixMut::over_f32(&mut values, [rows, 1]));
        let room = &mut self.0[..rows * times];
        room.chunks_exact_mut(times).zip(values).for_each(|(row, value)| row.fill(MaybeUninit::new(value)));
        // SAFETY: each row was just filled.
        Matrix::of_f32(unsafe { room.assume_init_ref() }, [rows, times])
    }
}

impl Grid<'_, false> {
    /// Finishes the last columns, from `col` on, of rows that follow each other. They are short of a panel, and the engine has
    /// no masks. Each row is stored as whole vectors, over the start of the next; the last few in a buffer, from which they are
    /// copied. `carry` is the finish's, with the rest of its last vector.
    #[inline(never)]
    pub(super) fn overlapping(&mut self, col: usize, finish: &Finish, carry: Option<&Matrix>) {
        let ([rows, cols], dtype) = (finish.out.size(), finish.out.dtype());
        let (mut room, mut bias_room) = (Room::new(), elementwise::Room::<1>::new());
        let (start, width) = (room.start().cast::<u8>(), self.engine.padded_cols(cols));
        let mut stages = Stages::new(&mut bias_room);
        let bias = self.widened_bias(finish, &mut stages);
        let sink = Sink::at(start, dtype, cols as isize).with_bias(bias);
        self.check_dtype(dtype);
        require(width <= self.engine.panel && finish.out.rows().stride == (col + cols) as isize);
        let tile = (col >> self.engine.panel.ilog2(), width, 1);
        // The first rows go straight to the output, as long as there are others for their ends to fall on.
        let (height, out) = (self.engine.usual_rows(cols), &finish.out);
        let direct = match rows < if col == 0 { 4 } else { 2 } * height {
            true => 0,
            false => rows.saturating_sub(width.div_ceil(col + cols)) / height * height,
        };
        if direct > 0 {
            let carry = carry.map(|carry| carry.part(0..direct, 0..width));
            // SAFETY: the output's rows follow each other, and those after these are at least `width` elements.
            unsafe { self.tiles(0..direct, tile, Sink::of(out).with_bias(bias).with_carry(carry.as_ref())) };
        }
        for down in pieces_of(direct..rows, SUMS >> width.next_power_of_two().ilog2()) {
            let sink = sink.with_carry(carry.map(|carry| carry.part(down.clone(), 0..width)).as_ref());
            // SAFETY: there is room for that many whole rows, which the carry has too, and a bias for a whole row.
            unsafe { self.tiles(down.clone(), tile, sink) };
            // SAFETY: the kernels have written that many bytes.
            let bytes = unsafe { std::slice::from_raw_parts(start, down.len() * cols * dtype.size()) };
            let out = finish.out.some_rows(down);
            let out = out.flattened().filter(|_| col == 0).unwrap_or(out);
            let sums = Matrix::over(bytes, dtype, out.size(), cols);
            (0..out.rows().size).for_each(|row| out.row(row).copy_from(&sums.row(row)));
        }
    }

    /// As [`Grid::run`] on as many columns as `bias` has, which is one value for each row. Those are spread across a panel in the
    /// buffer, which the tiles of every panel take as their carry.
    ///
    /// # Safety
    /// As for that, but the engine is not AMX. The sink has no carry.
    #[inline(never)]
    pub(super) unsafe fn run_with_row_biases(&mut self, sink: Sink, bias: &Matrix) {
        let (mut room, engine, [rows, cols]) = (Room::new(), self.engine, bias.size());
        let widest = engine.panel.min(engine.padded_cols(cols));
        for down in pieces(rows, SUMS / WHOLE_TILES / widest * WHOLE_TILES) {
            let spread = room.spread(engine.isa, &bias.part(down.clone(), 0..1), widest);
            for (panel, across) in pieces(cols, engine.panel).enumerate() {
                let width = engine.padded_cols(across.len());
                let sink = sink.moved(down.start, across.start).short_by(width - across.len());
                // SAFETY: the caller's promise, and the carry has these rows of the widest tile.
                unsafe { self.tiles(down.clone(), (panel, width, 1), sink.with_carry(Some(&spread))) };
            }
        }
    }

    /// Finishes the columns from `col` on in any way, from sums in memory.
    #[inline(never)]
    pub(super) fn buffered(&mut self, mut col: usize, finish: &Finish) {
        let (mut room, engine, [rows, cols]) = (Room::new(), self.engine, finish.out.size());
        let (sums, left, mut panel) = (room.start(), col, col / engine.panel);
        let takes_many = engine.finishes_tiles();
        while col < left + cols {
            let (left_over, width) = (left + cols - col, self.width(left + cols - col));
            // Few rows leave room for several tiles across.
            let fit = if takes_many && width >= engine.panel { left_over.min(SUMS / rows) >> width.ilog2() } else { 1 };
            let (count, most) = (fit.max(1), engine.tile_rows_for(width));
            let (stride, across) = (count * width, col - left..cols.min(col - left + count * width));
            let batch = if takes_many && rows * stride <= SUMS { rows } else { SUMS / (width * most) * most };
            for down in pieces(rows, batch) {
                for part in pieces(down.len(), if takes_many { batch } else { most }) {
                    let sink = Sink::at(sums.cast(), DType::F32, stride as isize).moved(part.start, 0);
                    let part = down.start + part.start..down.start + part.end;
                    match engine.is_amx() {
                        // SAFETY: there is room for these rows, and for the rest of a tile that ends among them.
                        false => unsafe { self.tiles(part, (panel, width, count), sink) },
                        // SAFETY: as above.
                        true => unsafe { self.amx_tiles(part, col..col + stride, sink) },
                    }
                }
                // SAFETY: the kernels have written that many sums.
                let sums = unsafe { std::slice::from_raw_parts_mut(sums, down.len() * stride) };
                let size = [down.len(), stride];
                finish.part(down, across.clone()).all(engine.isa, &MatrixMut::over_f32(sums, size));
            }
            (col, panel) =
                (col + stride, panel + if stride > engine.panel { stride >> engine.panel.ilog2() } else { 1 });
        }
    }
}
