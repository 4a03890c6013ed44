//! The tasks of a batch of [`Small`] products, or of a single one.

use super::groups::Groups;
use crate::error::Result;
use crate::kernels::piece;
use crate::kernels::product::batch::{Item, Items};
use crate::kernels::product::small::{Division, Small};
use crate::parallel::{self, Disjoint, Tasks};

/// Finishes the products, in `groups` if they have any. They are cut for so many `threads` if those are given.
#[inline(never)]
pub fn without_plan(small: &Small, groups: Option<&Groups>, items: &Items, threads: Option<usize>) -> Result {
    let bytes = groups.map_or_else(|| small.scratch_bytes(&items.first, items.frozen.is_some()), Groups::scratch_bytes);
    let copy = if items.frozen.is_some() { Some(items.packed_copy(&small.engine, &small.form)?) } else { None };
    let copy = copy.as_ref().map(|copy| copy.bytes());
    let (count, rows, [depth, cols]) = (items.count(), items.first.a.rows().size, items.first.b.size());
    if items.batch.is_none() {
        if let Some((division, threads)) = small.divided(rows, copy.is_some(), threads) {
            return share(small, &items.first, (copy, bytes), division, threads);
        }
        return parallel::with_scratch(bytes, |scratch| {
            small.multiply((&items.first, 0..cols), copy, scratch, &mut None)
        });
    }
    let threads =
        threads.unwrap_or_else(|| parallel::threads_for(count as f32 * small.engine.nanoseconds([rows, cols, depth])));
    // SAFETY: each task writes its own product, and the output overlaps no operand.
    let items = unsafe { Disjoint::new(items) };
    parallel::run_with_scratch(threads, count, bytes, &|tasks: &mut Tasks, scratch: &mut [u8]| {
        let (mut packed, _held) = (None, small.engine.hold());
        while let Some(steps) = tasks.next_run() {
            items.get().for_lines(steps, &mut |line, products| match groups {
                Some(groups) => groups.multiply((line, products), copy, scratch),
                None => {
                    products.for_each(|index| small.multiply((&line.at(index), 0..cols), copy, scratch, &mut packed))
                }
            });
        }
    })
}

/// Each thread has so many `bytes` of scratch space, which is enough for the whole product.
#[inline(never)]
fn share(
    small: &Small,
    item: &Item,
    (copy, bytes): (Option<&[u8]>, usize),
    Division { side, step, .. }: Division,
    threads: usize,
) -> Result {
    let size = item.finish.out.size();
    // SAFETY: each task writes its own outputs, and the output overlaps no operand.
    let item = unsafe { Disjoint::new(*item) };
    parallel::run_with_scratch(threads, size[side].div_ceil(step), bytes, &|tasks: &mut Tasks, scratch: &mut [u8]| {
        let (item, mut packed) = (item.get(), None);
        for task in tasks {
            let mut part = size.map(|len| 0..len);
            part[side] = piece(size[side], step, task);
            let [down, across] = part;
            let part =
                Item { a: item.a.some_rows(down.clone()), finish: item.finish.part(down, across.clone()), ..*item };
            small.multiply((&part, across), copy, scratch, &mut packed);
        }
    })
}
