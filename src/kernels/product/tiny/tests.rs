use super::{Places, Tiny};
use crate::dtype::DType;
use crate::kernels::testing::{FLOATS, Frozen, for_cases, pick, size};
use crate::tensor::{Layout, Matrix, MatrixMut, Shape, View};
use fastrand::Rng;

/// Bytes after an output, which must stay as they are.
const MARGIN: usize = 128;

/// An f32 that rounds up to the least normal bf16, unless it is flushed first.
const NEARLY_NORMAL: f32 = f32::from_bits(0x7f_ffff);

fn random(rng: &mut Rng, dtype: DType, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len * dtype.size()];
    let row = MatrixMut::over_mut(&mut bytes, dtype, [1, len], 0).row(0);
    let only = pick(rng, &[None, None, None, None, Some(1024.0), Some(NEARLY_NORMAL.into())]);
    (0..len).for_each(|at| row.set(at, only.unwrap_or_else(|| rng.f64() - 0.5)));
    bytes
}

/// The first product makes the route, and the second has other values at other addresses.
#[test]
fn a_route_gives_any_like_product_the_bits_of_the_general_way() {
    for_cases(1500, |isa, rng| {
        let limits =
            [[12, 40, 24], [9, 3, 3], [3, 600, 200], [30, 70, 70], [130, 70, 130], [2, 70, 1100], [20, 16, 300]];
        let size @ [rows, cols, depth] = pick(rng, &limits).map(|limit| size(rng, limit));
        let (dtype, [is_transposed, is_frozen, has_bias]) = (pick(rng, &FLOATS), [(); 3].map(|()| rng.bool()));
        let stored = [(); 3].map(|()| if rng.bool() { dtype } else { pick(rng, &FLOATS) });
        let (lens, of_out, mut kept) = ([rows * depth, depth * cols, cols], pick(rng, &[dtype, DType::F32]), None);
        for is_first in [true, false] {
            let bytes = [0, 1, 2].map(|at| random(rng, stored[at], lens[at]));
            let [a, b, bias] =
                [0, 1, 2].map(|at| Matrix::over(&bytes[at], stored[at], [1, lens[at]], 0).cast(dtype).row(0));
            let whole = View::over(&bytes[1], stored[1], Layout::row_major(&Shape::of(&[lens[1]])));
            let tensor = is_frozen.then(|| Frozen::new(whole));
            let (frozen, bias) = (tensor.as_ref().and_then(|tensor| tensor.view.frozen()), has_bias.then_some(bias));
            let written = |write: &mut dyn FnMut(&Tiny)| {
                let mut bytes = vec![0xee; rows * cols * of_out.size() + MARGIN];
                let out = MatrixMut::over_mut(&mut bytes, of_out, [1, rows * cols], 0).row(0);
                write(&Tiny { dtype, size, a, b, is_transposed, frozen, bias, out });
                bytes
            };
            let general = written(&mut |tiny| tiny.as_matrices(isa, None).unwrap());
            let routed = written(&mut |tiny| {
                if is_first {
                    return tiny.multiply(isa, &mut kept).unwrap();
                }
                let inputs = [a.address(0), b.address(0), bias.map_or(std::ptr::null_mut(), |bias| bias.address(0))];
                let places = Places { inputs: inputs.map(<*mut u8>::cast_const), frozen };
                // SAFETY: the products differ only in their values and addresses.
                unsafe { kept.as_ref().unwrap().follow(&places, tiny.out.address(0)) }.unwrap();
            });
            assert!(routed == general, "{size:?}");
            assert!(routed.iter().rev().take(MARGIN).all(|&byte| byte == 0xee));
        }
    });
}
