//! Brings one tile into a form that the vector loop takes.
//!
//! Short rows are joined into one line. An input that the loop cannot read where it lies is staged as f32, a
//! broadcast one without its repeats, and is not staged again if it has not moved since the last time.
#![forbid(unsafe_code)]

use super::stages::{Room, STAGE, Stages};
use super::sweep::{self, Crossings, Kind, SHORTEST_STRETCH, Sweep, TURN, WIDE};
use super::{Lanewise, MOST_INPUTS};
use crate::dtype::DType;
use crate::kernels::pieces;
use crate::kernels::transfer::transfer;
use crate::simd::{Isa, MAX_LANES, hidden_address};
use crate::tensor::{Axis, Format, Matrix, MatrixMut};

/// The longest row that is repeated in a stage.
const LONGEST_REPEAT: usize = (STAGE - TURN) / 2;
/// Rows shorter than this are joined even if that means staging them.
const SHORT_ROW: usize = 32;

/// What is done with an input.
#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    InPlace,
    /// One row stands for all.
    StagedRow,
    StagedColumn,
    Staged,
}

/// How a tile is swept.
struct Plan {
    joins: bool,
    /// Those beyond the inputs are in place.
    treatments: [Treatment; MOST_INPUTS],
    format: Format,
    stages_out: bool,
}

/// Picks the formats of the loop, and the treatment of each input. See [`Lanewise::WHOLE`].
#[inline(never)]
fn plan(inputs: &[Matrix], whole: usize, out: &MatrixMut, has_loop: &dyn Fn(Format, DType) -> bool) -> Plan {
    let [rows, cols] = out.size();
    let is_dense = |rows: Axis, cols: Axis| rows.merge(cols).is_some_and(Axis::is_contiguous);
    let hinders = |input: &Matrix| match input.rows().stride {
        0 => cols > LONGEST_REPEAT,
        _ => input.cols().stride == 1 && !is_dense(input.rows(), input.cols()) && cols >= SHORT_ROW,
    };
    let stages_out = !out.cols().is_contiguous() || !has_loop(Format::plain(out.dtype()), out.dtype());
    let joins = rows > 1 && (stages_out || is_dense(out.rows(), out.cols())) && !inputs.iter().any(hinders);
    let is_readable =
        |input: &Matrix| if joins { is_dense(input.rows(), input.cols()) } else { input.cols().is_contiguous() };
    let stored = if stages_out { DType::F32 } else { out.dtype() };
    let format = (inputs.iter().filter(|input| is_readable(input)).map(Matrix::format))
        .find(|&format| format != WIDE && has_loop(format, stored))
        .unwrap_or(Format::plain(stored));
    // The loop for one input has no branch on its kind, so a staged one must be in the loop's format.
    let is_single = inputs.len() == 1;
    let alone = is_single && !(is_readable(&inputs[0]) && inputs[0].format() == format);
    let mut treatments = [Treatment::InPlace; _];
    for (index, (treatment, input)) in treatments.iter_mut().zip(inputs).enumerate() {
        let may_stretch = index >= whole && (!joins || (cols >= SHORTEST_STRETCH && input.rows().stride != 0));
        *treatment = match () {
            () if is_readable(input) && [format, WIDE].contains(&input.format()) => Treatment::InPlace,
            () if !is_single && input.cols().stride == 0 && may_stretch => Treatment::StagedColumn,
            () if !is_single && input.rows().stride == 0 => Treatment::StagedRow,
            () => Treatment::Staged,
        };
    }
    let format = if alone { WIDE } else { format };
    Plan { joins, treatments, format, stages_out: stages_out || !has_loop(format, stored) }
}

/// One thread's state for one operation.
pub struct Mapper<'a> {
    isa: Isa,
    stages: Stages<'a>,
    /// The address and the axes of what each stage holds.
    staged: [Option<(usize, [Axis; 2])>; MOST_INPUTS],
    out: Stages<'a>,
    /// With the period that they are for.
    crossings: Option<(usize, Crossings)>,
}

impl Mapper<'_> {
    /// For functions of `N` inputs.
    #[inline(always)]
    pub fn with<const N: usize>(isa: Isa, work: impl FnOnce(&mut Mapper)) {
        let mut inputs = Room::<N>::new();
        let mut out = Room::<1>::new();
        let (stages, out) = (Stages::new(&mut inputs), Stages::new(&mut out));
        work(&mut Mapper { isa, stages, staged: [None; _], out, crossings: None });
    }

    pub fn apply<const N: usize, Op: Lanewise<N>>(&mut self, op: &Op, inputs: &[Matrix; N], out: &MatrixMut) {
        let (isa, mut swapped) = (self.isa, *inputs);
        swapped.reverse();
        let inputs = if Op::COMMUTES && inputs[0].cols().stride == 0 { &swapped } else { inputs };
        let plan = plan(inputs, Op::WHOLE, out, &|format, out| sweep::has_loop::<N, Op>(isa, format, out));
        self.by_parts(&plan, inputs, out, &|sweep| sweep::run(isa, op, sweep));
    }

    /// Cuts the tile into parts that fit the stages.
    #[inline(never)]
    fn by_parts(&mut self, plan: &Plan, inputs: &[Matrix], out: &MatrixMut, run: &dyn Fn(&Sweep)) {
        let ([rows, cols], has) = (out.size(), |treatment| plan.treatments.contains(&treatment));
        let stages_all = plan.stages_out || has(Treatment::Staged);
        let width = if stages_all || has(Treatment::StagedRow) { cols.min(STAGE) } else { cols };
        let height = match () {
            // Whole vectors in each part, where there is room for enough rows.
            () if stages_all && STAGE / width >= MAX_LANES => ((STAGE / width) & !(MAX_LANES - 1)).min(STAGE - TURN),
            () if stages_all => STAGE / width,
            () if has(Treatment::StagedColumn) => STAGE - TURN,
            () => rows,
        };
        for across in pieces(cols, width) {
            for down in pieces(rows, height) {
                let mut parts = [inputs[0]; MOST_INPUTS];
                let parts = &mut parts[..inputs.len()];
                for (part, input) in parts.iter_mut().zip(inputs) {
                    *part = input.part(down.clone(), across.clone());
                }
                self.part(plan, parts, &out.part(down, across.clone()), run);
            }
        }
    }

    fn part(&mut self, plan: &Plan, inputs: &[Matrix], out: &MatrixMut, run: &dyn Fn(&Sweep)) {
        let (isa, size @ [rows, period]) = (self.isa, out.size());
        // Unrolled, these loops would be most of the code here.
        let each = (0..inputs.len()).map(hidden_address);
        for i in each.clone() {
            let input = &inputs[i];
            let from = match plan.treatments[i] {
                Treatment::InPlace => continue,
                Treatment::Staged => *input,
                Treatment::StagedColumn => input.some_cols(0..1),
                Treatment::StagedRow if plan.joins => {
                    input.some_rows(0..1).broadcast([1 + TURN.div_ceil(period), period])
                }
                Treatment::StagedRow => input.some_rows(0..1),
            };
            let key = Some((from.data().addr(), [from.rows(), from.cols()]));
            if std::mem::replace(&mut self.staged[i], key) != key {
                let values = self.stages.get_mut(i, STAGE.min(from.rows().size * from.cols().size + TURN));
                transfer(isa, &from, &MatrixMut::over_f32(values, from.size()));
            }
        }
        let mut sources = [(Kind::WIDE, inputs[0]); MOST_INPUTS];
        for i in each {
            let (input, values) = (&inputs[i], self.stages.get(i));
            let in_each_line = || {
                Matrix::of_f32(values, [1, values.len()]).broadcast([if plan.joins { 1 } else { rows }, values.len()])
            };
            sources[i] = match plan.treatments[i] {
                Treatment::InPlace if input.format() == WIDE => (Kind::WIDE, joined(plan.joins, input)),
                Treatment::InPlace => (Kind::DIRECT, joined(plan.joins, input)),
                Treatment::Staged => (Kind::WIDE, joined(plan.joins, &Matrix::of_f32(values, size))),
                Treatment::StagedColumn => (Kind::STRETCHED, in_each_line()),
                Treatment::StagedRow => (if plan.joins { Kind::REPEATED } else { Kind::WIDE }, in_each_line()),
            };
        }
        let crosses = plan.joins && plan.treatments.contains(&Treatment::StagedColumn);
        if crosses && self.crossings.as_ref().is_none_or(|(known, _)| *known != period) {
            self.crossings = Some((period, sweep::crossings(period)));
        }
        let crossings = self.crossings.as_ref().map_or(&[0.0; _], |(_, table)| table);
        let target = if plan.stages_out { MatrixMut::over_f32(self.out.get_mut(0, rows * period), size) } else { *out };
        run(&Sweep::new(&sources[..inputs.len()], plan.format, &joined(plan.joins, &target), (period, crossings)));
        if plan.stages_out {
            transfer(isa, &target.reading(), out);
        }
    }
}

#[inline(always)]
fn joined<'a, A: Copy>(joins: bool, matrix: &Matrix<'a, A>) -> Matrix<'a, A> {
    if joins { matrix.flattened().expect("a joined operand is dense") } else { *matrix }
}
