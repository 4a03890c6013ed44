//! Products that are over in less time than planning them would take. Most are a single grid.
#![forbid(unsafe_code)]

mod division;
mod limits;
mod way;

pub use division::{DOTS_UNIT, Division};
pub use limits::{
    DOTS_DEPTH, FEW_ROWS, STACKED, converts, is_brief, is_surely_grid, packs_ragged, widens, widens_on_stack,
};
pub use way::Way;

use super::batch::{Among, Item};
use super::distance::Distance;
use super::engine::Engine;
use super::finish::Finish;
use super::left::{Left, Staged};
use super::pack::{Form, packed_bytes, packed_for, widened_for};
use super::strip::{Panels, Strip};
use super::upcoming::Upcoming;
use super::{CHUNK, abreast, bands, dots, grid, streams, turned};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::parallel::{carve, room_for};
use crate::process::checks::sure;
use crate::simd::{Isa, Native};
use crate::tensor::{Frozen, MatrixMut};
use std::ops::Range;

/// The address and the columns of a right operand that is packed.
type Kept = (usize, usize);

/// How to compute each product of a batch.
#[derive(Clone, Copy)]
pub struct Small {
    pub engine: Engine,
    /// Of the right operand, packed ahead if it is frozen and otherwise where there is need.
    pub form: Form,
    way: Way,
    /// Whether a grid widens or packs its right operand first, even if the kernels could read it as it is.
    pub repacks: bool,
    /// Whether the grid [is bare](grid::is_bare), and its sums are stored as they are.
    pub is_bare: bool,
    /// See [`super::batch::Among::Far`].
    pub is_far: bool,
}

impl Small {
    /// For products in `dtype` that are laid out like `item`, if they are small. `tensor` is that of a frozen right operand.
    #[inline(always)]
    pub fn of(isa: Isa, dtype: DType, item: &Item, tensor: Option<Frozen>, among: Among) -> Option<Self> {
        Self::by(isa, dtype, Way::of(isa, dtype, [&item.a, &item.b], tensor.is_some(), among)?, item, tensor, among)
    }

    /// The same if they have this way.
    #[inline(never)]
    pub fn by(
        isa: Isa,
        dtype: DType,
        (way, native): (Way, Option<Native>),
        Item { a, b, finish, .. }: &Item,
        tensor: Option<Frozen>,
        among: Among,
    ) -> Option<Self> {
        let frozen = tensor.is_some();
        let (engine, rows, size @ [depth, cols]) = (Engine::with(isa, native), a.rows().size, b.size());
        if matches!(way, Way::Grid | Way::Chunks) && !finish.out.cols().is_contiguous() {
            return None;
        }
        let form = match tensor {
            Some(tensor) if among == Among::None => Form::small(&engine, dtype, [rows, cols, depth], tensor),
            Some(_) => Form::lasting(&engine, dtype, size),
            None => Form { dtype: engine.operand(), size },
        };
        let is_read = || match engine.widens(b.format()) {
            _ if b.cols().stride != 1 => false,
            true => !packs_ragged(&engine, [rows, cols]),
            false => converts(&engine, rows, b, among == Among::Far),
        };
        let repacks = matches!(way, Way::Grid)
            && (widens(&engine, if frozen { form.dtype } else { b.dtype() }, [rows, cols, depth], frozen)
                || (!frozen && !is_read()));
        let is_bare = matches!(way, Way::Grid)
            && finish.bias.is_none()
            && finish.activation.is_none()
            && grid::is_bare(&engine, [rows, cols]);
        let is_bare = is_bare && !grid::repays_shapes(&engine, dtype, [rows, cols, depth], false);
        Some(Self { engine, form, way, repacks, is_bare, is_far: among == Among::Far })
    }

    #[inline(always)]
    pub fn scratch_bytes(&self, Item { a, b, .. }: &Item, frozen: bool) -> usize {
        let (engine, [rows, depth], cols) = (&self.engine, a.size(), b.cols().size);
        match self.way {
            Way::Dots => dots::scratch_bytes(engine, b.format(), [rows, cols, depth]),
            Way::Streams => streams::scratch_bytes(engine, [rows, cols, depth]),
            Way::Abreast | Way::Direct(_) => 0,
            Way::Turned(_) => turned::scratch_bytes(engine, [rows, depth]),
            Way::Chunks => room_for(Staged::bytes(engine, rows, CHUNK)) + room_for(4 * rows * engine.padded_cols(cols)),
            Way::Grid => {
                // With AMX it depends on the address, which differs across a batch.
                let is_read = !engine.is_amx() && Strip::in_place(engine, a, cols).is_some();
                let stage = if is_read { 0 } else { Staged::bytes(engine, rows, depth) };
                let is_ready = !self.repacks && (frozen || Panels::unpacked(engine, b).is_some());
                room_for(stage)
                    + if is_ready { 0 } else { room_for(packed_bytes(engine, engine.operand(), self.form.size)) }
            }
        }
    }

    /// Finishes some `cols` of one product, which are all that its finish has. Only a [division](Self::division) takes fewer than
    /// `b` has. If that is frozen, `copies` has all those of the batch. `packed` says what an earlier product left in `scratch`.
    #[inline(never)]
    pub fn multiply(
        &self,
        (item, cols): (&Item, Range<usize>),
        copies: Option<&[u8]>,
        scratch: &mut [u8],
        packed: &mut Option<Kept>,
    ) {
        let (Item { a, b, finish, .. }, engine) = (item, &self.engine);
        let copy = copies.map(|copies| &copies[item.matrix * self.form.bytes(engine)..]);
        match self.way {
            Way::Dots => dots::multiply(engine, a, (b, cols, Distance::by_size(self.is_far)), finish, scratch),
            Way::Streams => {
                let is_far = self.is_far && bands::fetches_whole_bands(engine, b);
                let distance = Distance::of_streams(engine, is_far, self.is_far);
                streams::multiply(engine, a, (b, cols, distance), finish, scratch);
            }
            Way::Abreast => {
                abreast::multiply(
                    engine,
                    a,
                    abreast::Right { matrix: b, copy: copy.map(|copy| (self.form, copy)) },
                    finish,
                );
            }
            Way::Turned(among) => turned::multiply(engine, (item, cols), among, scratch),
            Way::Direct(direct) => direct.multiply(engine.isa, a, &b.some_cols(cols), finish),
            Way::Grid => self.by_grid((item, cols), copy, scratch, packed),
            Way::Chunks => self.by_chunks((item, cols), copy, scratch),
        }
    }

    #[inline(never)]
    fn by_chunks(
        &self,
        (Item { a, b, finish, .. }, across): (&Item, Range<usize>),
        copy: Option<&[u8]>,
        mut scratch: &mut [u8],
    ) {
        let (Self { engine, form, .. }, [rows, depth], cols) = (self, a.size(), across.len());
        let (width, stage) = (engine.padded_cols(cols), carve(&mut scratch, Staged::bytes(engine, rows, CHUNK)));
        let sums = MatrixMut::over_mut(scratch, DType::F32, [rows, width], width);
        let mut left = Staged::near(engine, *a, cols, stage);
        for span in pieces(depth, CHUNK) {
            let panels = match copy {
                Some(copy) => form.panels(engine, copy, &span, &across),
                None => sure(Panels::in_place(engine, &b.part(span.clone(), across.clone()))),
            };
            let (carry, is_last) = ((span.start > 0).then(|| sums.reading()), span.end == depth);
            let whole = Finish { carry, ..if is_last { *finish } else { Finish::plain(sums) } };
            let place = (&whole, [0, 0], if is_last { cols } else { width });
            grid::multiply(engine, (&left.strip(0..rows, span, false), &panels), place, &mut Upcoming::idle());
        }
    }

    #[inline(never)]
    fn by_grid(
        &self,
        (Item { a, b, finish, .. }, across): (&Item, Range<usize>),
        copy: Option<&[u8]>,
        mut scratch: &mut [u8],
        packed: &mut Option<Kept>,
    ) {
        let (Self { engine, form, .. }, rows, b) = (self, a.rows().size, &b.some_cols(across.clone()));
        let size @ [depth, cols] = b.size();
        let mut is_kept = || packed.replace((b.data().addr(), cols)) == Some((b.data().addr(), cols));
        let mut staged;
        let strip = match Strip::in_place(engine, a, cols) {
            Some(strip) => strip,
            None => {
                // The right operand stays at the start for the next product, whose stage may have another size.
                let start = scratch.len() - room_for(Staged::bytes(engine, rows, depth));
                let stage = scratch.split_off_mut(start..).expect("the stage is a part of the scratch space");
                staged = Staged::near(engine, *a, cols, stage);
                staged.strip(0..rows, 0..depth, false)
            }
        };
        let run = |panels: &Panels, left: usize, cols: usize| {
            if self.is_bare && cols == size[1] && panels.source().is_none() {
                return grid::store(engine, (&strip, panels), None, &finish.out);
            }
            grid::multiply(engine, (&strip, panels), (finish, [0, left], cols), &mut Upcoming::idle());
        };
        if let Some(copy) = copy {
            let copy = &copy[form.offset(engine, &(0..depth), across.start)..];
            if !self.repacks {
                return run(&Panels::packed(engine, copy, form.dtype, size), 0, cols);
            }
            if !is_kept() {
                return run(&widened_for(engine, rows, (copy, form.dtype, size), scratch), 0, cols);
            }
            return run(&Panels::packed(engine, scratch, DType::F32, size), 0, cols);
        }
        let in_place = |b| if self.repacks { None } else { Panels::unpacked(engine, &b) };
        if let Some(panels) = &in_place(*b) {
            return run(panels, 0, cols);
        }
        // Columns that are not whole vectors are read in two parts that overlap, where both write the same bits.
        let first = if cols > engine.panel { cols & !(engine.panel - 1) } else { cols & !(engine.lanes - 1) };
        if first > 0
            && let Some(panels) = &in_place(b.some_cols(0..first))
        {
            let left = cols - engine.padded_cols(cols - first);
            let rest = in_place(b.some_cols(left..cols)).expect("these columns lie as the first do");
            run(panels, 0, first);
            return run(&rest, left, cols - left);
        }
        if !is_kept() {
            return run(&packed_for(engine, rows, b, scratch), 0, cols);
        }
        run(&Panels::packed(engine, scratch, form.dtype, size), 0, cols);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::isas;
    use crate::parallel::with_scratch;
    use crate::tensor::Matrix;

    /// One thread may take pieces of any heights, which need stages of different sizes, and then those of other columns.
    #[test]
    fn a_packed_operand_serves_the_next_rows_but_no_other_columns() {
        const SIZE: [usize; 3] = [50, 32, 64];
        let ([rows, cols, depth], dtype) = (SIZE, DType::Bf16);
        let (a, b) = (vec![1.0; rows * depth], (0..cols * depth).map(|at| (at / depth) as f32).collect::<Vec<_>>());
        let (a, b) = (Matrix::of_f32(&a, [rows, depth]).cast(dtype), Matrix::of_f32(&b, [cols, depth]).cast(dtype));
        for isa in isas() {
            let mut sums = vec![0.0; rows * cols];
            let finish = Finish::plain(MatrixMut::over_f32(&mut sums, [rows, cols]));
            let whole = Item { a, b: b.transposed(), finish, matrix: 0 };
            let (small, mut packed) = (Small::of(isa, dtype, &whole, None, Among::None).unwrap(), None);
            with_scratch(small.scratch_bytes(&whole, false), |scratch| {
                for across in [0..16, 16..cols] {
                    for down in [0..10, 10..46, 46..rows] {
                        let part =
                            Item { a: a.some_rows(down.clone()), finish: finish.part(down, across.clone()), ..whole };
                        small.multiply((&part, across.clone()), None, scratch, &mut packed);
                    }
                }
            })
            .unwrap();
            assert!(sums.iter().enumerate().all(|(at, &sum)| sum == (at % cols * depth) as f32), "{}", isa.name());
        }
    }
}
