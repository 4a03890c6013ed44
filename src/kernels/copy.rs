//! Casts and copies.
#![forbid(unsafe_code)]

use super::elementwise::for_each_tile;
use super::long_cast::cast;
use super::stores::Stores;
use super::transfer::move_elements;
use crate::dtype::DType;
use crate::simd::Isa;
use crate::tensor::{Matrix, MatrixMut, View, ViewMut};

/// Writes the values of `from` to `to`, rounded once. The shapes are as for [`super::elementwise::map`].
pub fn copy(isa: Isa, from: &View, to: &ViewMut) {
    let wide = from.dtype() == DType::F64 || to.dtype() == DType::F64;
    let stores = Stores::of(isa, from, to);
    for_each_tile([from], to, if wide { 1.0 } else { isa.nanoseconds(0.05) }, &|tiles| {
        tiles.for_each(&mut |[from], to| if wide { with_f64(from, to) } else { cast(isa, from, to, stores) });
    });
}

fn with_f64(from: &Matrix, to: &MatrixMut) {
    if from.dtype() == to.dtype() {
        return move_elements(from, to);
    }
    for row in 0..to.rows().size {
        for col in 0..to.cols().size {
            to.element(row, col).set(0, from.element(row, col).exact(0));
        }
    }
}
