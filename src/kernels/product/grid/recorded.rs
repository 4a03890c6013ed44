//! The calls of kernels that make up a bare grid, kept for other operands of the same sizes.

use super::bare::store_with;
use crate::dtype::DType;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::micro::{Fetching, Micro, Operands};
use crate::kernels::product::sink::Sink;
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::product::upcoming::Upcoming;
use crate::simd::Isa;
use crate::tensor::MatrixMut;

/// A grid has tiles of up to four widths, or of two widths and two heights.
const MOST_CALLS: usize = 4;

#[derive(Clone, Copy)]
pub struct Recorded {
    isa: Isa,
    /// The left operand's rows and its depth, with any padding; and its [spacing](Strip::spacing).
    left: ([usize; 2], (usize, isize)),
    /// The output's dtype and stride.
    out: (DType, isize),
    /// Each has a kernel until the first that lacks one.
    calls: [Option<Call>; MOST_CALLS],
}

/// As [`Operands`], without the addresses.
#[derive(Clone, Copy)]
struct Call {
    kernel: Micro,
    rows: [usize; 2],
    b_step: isize,
    b_next_panel: isize,
    b_next_step: isize,
    readable: usize,
    end: usize,
    next_tile: usize,
    apart: usize,
    cols: usize,
    foreign: Option<DType>,
    is_near: bool,
    /// See [`Sink::short_by`].
    padding: u8,
    /// Bytes from the first panel, and from the start of the output and of the bias.
    offsets: [i32; 3],
}

impl Recorded {
    /// What [`super::store`] would do, unless that is too much to keep. Nothing is read or written.
    #[inline(never)]
    pub fn of(engine: &Engine, (strip, panels): (&Strip, &Panels), out: &MatrixMut) -> Option<Self> {
        let first = panels.place(engine, 0, engine.panel).start;
        let call = |kernel: Micro, operands: &Operands| {
            let (rows, (offset, padding)) = ([operands.rows.start, operands.rows.end], operands.sink.place_in(out));
            let col = (offset - rows[0] as isize * out.row_step()) >> out.dtype().size().ilog2();
            let [b, out, bias] = [(operands.b.addr() - first.addr()) as isize, offset, col * size_of::<f32>() as isize]
                .map(|it| it.try_into().ok());
            let (offsets, padding) = ([b?, out?, bias?], padding as u8);
            Some(Call {
                kernel,
                rows,
                b_step: operands.b_step,
                b_next_panel: operands.b_next_panel,
                b_next_step: operands.b_next_step,
                readable: operands.readable,
                end: operands.end,
                next_tile: operands.next_tile,
                apart: operands.apart,
                cols: operands.cols,
                foreign: operands.foreign,
                is_near: operands.is_near,
                padding,
                offsets,
            })
        };
        let (mut calls, mut is_whole) = ([None; MOST_CALLS], true);
        let mut places = calls.iter_mut();
        store_with(engine, (strip, panels), None, out, &mut |kernel, operands| {
            is_whole &= places.next().zip(call(kernel, operands)).map(|(place, call)| *place = Some(call)).is_some();
        });
        let left = ([strip.rows(), strip.depth()], strip.spacing()?);
        is_whole.then_some(Self { isa: engine.isa, left, out: (out.dtype(), out.rows().stride), calls })
    }

    /// Makes the calls on a left operand, panels, and a bias of f32 or null.
    ///
    /// # Safety
    /// They and `out` are laid out like those that were recorded, and the bias has the output's columns.
    #[inline(always)]
    pub unsafe fn store(&self, [a, b, bias]: [*const u8; 3], out: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.calls {
                [Some(only), None, ..] => self.call(a, b, bias, out, only),
                _ => self.call_each(a, b, bias, out),
            }
        }
    }

    /// # Safety
    /// As for [`Recorded::store`].
    #[inline(never)]
    unsafe fn call_each(&self, a: *const u8, b: *const u8, bias: *const u8, out: *mut u8) {
        // SAFETY: the caller's promise.
        self.calls.iter().map_while(Option::as_ref).for_each(|call| unsafe { self.call(a, b, bias, out, call) });
    }

    /// # Safety
    /// As for [`Recorded::store`], and this is one of its calls.
    #[inline(never)]
    unsafe fn call(&self, a: *const u8, b: *const u8, bias: *const u8, out: *mut u8, call: &Call) {
        // SAFETY: the caller's promise.
        unsafe { self.call_in_line([a, b, bias], out, None, call) }
    }

    /// Stores so many products, whose operands and outputs start so many bytes apart. The tiles of the first `fetched` prefetch `lead`
    /// bytes further on.
    ///
    /// # Safety
    /// Each is as for [`Recorded::store`], without a bias. Only AVX-512 prefetches, and only right operands that are in place.
    #[inline(never)]
    pub unsafe fn store_each(
        &self,
        count: usize,
        (mut starts, steps): ([*const u8; 3], [isize; 3]),
        (lead, fetched): (isize, usize),
    ) {
        let fetching = Fetching { lead: lead as usize, ..Fetching::NEAR };
        for index in 0..count {
            let ([a, b, out], fetching) = (starts, (index < fetched).then_some(&fetching));
            for call in self.calls.iter().map_while(Option::as_ref) {
                // SAFETY: the caller's promise.
                unsafe { self.call_in_line([a, b, std::ptr::null()], out.cast_mut(), fetching, call) };
            }
            starts = [0, 1, 2].map(|which| starts[which].wrapping_offset(steps[which]));
        }
    }

    /// # Safety
    /// As for [`Recorded::call`], and as for [`Recorded::store_each`] if it is `fetching`.
    #[inline(always)]
    unsafe fn call_in_line(
        &self,
        [a, b, bias]: [*const u8; 3],
        out: *mut u8,
        fetching: Option<&Fetching>,
        call: &Call,
    ) {
        let [to_b, to_out, to_bias] = call.offsets.map(|offset| offset as usize);
        let bias = if bias.is_null() { bias } else { bias.wrapping_add(to_bias) };
        let sink = Sink::at(out.wrapping_add(to_out), self.out.0, self.out.1).with_bias(bias.cast());
        // SAFETY: the caller's promise.
        let strip = &unsafe { Strip::at(a, self.left.0, self.left.1.0, self.left.1.1) };
        let mut operands = Operands {
            strip,
            segments: strip.segments(),
            rows: call.rows[0]..call.rows[1],
            b: b.wrapping_add(to_b),
            b_step: call.b_step,
            b_next_panel: call.b_next_panel,
            b_next_step: call.b_next_step,
            readable: call.readable,
            foreign: call.foreign,
            end: call.end,
            next_tile: call.next_tile,
            apart: call.apart,
            cols: call.cols,
            fetching,
            is_near: call.is_near && fetching.is_none(),
            upcoming: &mut Upcoming::idle(),
            sink: sink.short_by(call.padding.into()),
        };
        // SAFETY: this is a call that the grid would make on these operands.
        unsafe { (call.kernel)(self.isa, &mut operands) };
    }
}
