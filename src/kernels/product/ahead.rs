//! How far ahead a few rows prefetch the right operands of a batch.
//!
//! A decoder's keys and values come from memory however few they are, as its weights have driven them out. What follows those of one
//! head is usually the unused part of a cache, so the prefetches go on to a later head.
#![forbid(unsafe_code)]

use crate::tensor::Stack;

/// Bytes ahead, which serve a single weight from memory too.
pub const AHEAD: usize = 8 << 10;

#[derive(Clone, Copy)]
pub struct Lead {
    /// So many rows ahead in the same matrix, and their bytes.
    pub rows: usize,
    pub along: isize,
    /// Bytes to the same place in a later matrix, and how many matrices of the stack have such a one. Prefetching a page that is not
    /// there takes as long as reading several lines.
    pub across: isize,
    pub followed: usize,
}

impl Lead {
    /// For matrices whose rows have adjacent columns, and are read a `unit` at a time. That is a power of two.
    #[inline(never)]
    pub fn of(stack: &Stack, unit: usize) -> Self {
        let first = stack.first();
        let rows = (AHEAD / (first.cols().size * first.dtype().size())).max(unit) & !(unit - 1);
        let matrices = (rows / first.rows().size).max(1);
        Self {
            rows,
            along: first.row_step().wrapping_mul(rows as isize),
            across: stack.step().wrapping_mul(matrices as isize),
            followed: stack.len().saturating_sub(matrices),
        }
    }
}
