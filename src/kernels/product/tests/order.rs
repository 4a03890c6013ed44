//! What the bits of a sum may depend on.

use super::{batch_of_one, dense, product, sizes};
use crate::dtype::DType;
use crate::kernels::pieces_of;
use crate::kernels::product::matmul::multiply_on;
use crate::kernels::product::{Activation, Product, multiply};
use crate::kernels::testing::{FLOATS, Frozen, Sample, at, for_cases, indices, is_emulated, isas, pick, size};
use crate::simd::Isa;
use crate::tensor::{Layout, Shape, View, ViewMut};
use fastrand::Rng;
use std::ops::Range;

/// The sum of `k` terms against a frozen weight of `n` columns, in the order that docs/numerics.md gives.
fn documented_sum([n, k]: [usize; 2], add_term: impl Fn(f32, usize) -> f32) -> f32 {
    let (count, chunk) = match (n, k) {
        (1, 32..=32_768) => (32, 32_768),
        (..=4, 32..=32_768) => (16, 32_768),
        (..=12, 64..=32_768) => (4, 256),
        _ => (1, 512),
    };
    let groups: Vec<_> = std::iter::once(0..k % count).chain(pieces_of(k % count..k, count)).collect();
    let total = |groups: &[Range<usize>]| {
        let mut chains = vec![0.0; count];
        for group in groups {
            chains.iter_mut().zip(group.clone()).for_each(|(chain, term)| *chain = add_term(*chain, term));
        }
        while chains.len() > 1 {
            let half = chains.len() / 2;
            let pair = |at: usize| if count == 4 { [2 * at, 2 * at + 1] } else { [at, at + half] };
            chains = (0..half).map(pair).map(|[first, second]| chains[first] + chains[second]).collect();
        }
        chains[0]
    };
    groups[usize::from(groups[0].is_empty())..].chunks(chunk / count).map(total).sum()
}

fn assert_documented_order(isa: Isa, rng: &mut Rng, [m, n, k]: [usize; 3]) {
    let dtype = pick(rng, &FLOATS);
    let samples = [[1, m, k], [1, k, n]].map(|shape| {
        let stored = pick(rng, &[dtype, DType::F32]);
        Sample::random(rng, stored, &shape)
    });
    let (a, b) = (samples[0].view().cast(dtype), Frozen::new(samples[1].view().cast(dtype)));
    let got = product(isa.without_native(), rng, [&a, &b.view], None, dtype, DType::F32);
    let [a, b] = samples.each_ref().map(|sample| sample.values_as(dtype));
    for (index, got) in indices(&[m, n]).zip(got) {
        let add_term = |sum: f32, i: usize| {
            let (a, b) = (a[index[0] * k + i] as f32, b[i * n + index[1]] as f32);
            if isa.name() == "portable" { a * b + sum } else { a.mul_add(b, sum) }
        };
        assert_eq!(got, f64::from(documented_sum([n, k], add_term)), "{m} x {n} x {k} in {dtype}");
    }
}

fn assert_row_stands_alone(isa: Isa, rng: &mut Rng, [m, n, k]: [usize; 3], dtype: DType) {
    let (mut values, row) = (rng.fork(), rng.usize(..m));
    let value = |index: &[usize]| if index[1] == row { values.f64() - 0.5 } else { f64::NAN };
    let stored = pick(rng, &[dtype, DType::F32]);
    let (a, b) = (Sample::from_fn(rng, stored, &[1, m, k], value), Sample::random(rng, dtype, &[1, k, n]));
    let alone = Sample::from_fn(rng, dtype, &[1, 1, k], |index| at(&a.view(), &[0, row, index[2]]));
    let other_b = Sample::from_fn(rng, DType::F32, &[1, k, n], |index| at(&b.view(), index));
    let (b, other_b) = (Frozen::new(b.view()), Frozen::new(other_b.view().cast(dtype)));
    let among = product(isa, rng, [&a.view().cast(dtype), &b.view], None, dtype, DType::F32);
    assert_eq!(among[row * n..][..n], product(isa, rng, [&alone.view(), &other_b.view], None, dtype, DType::F32));
}

/// Sizes around the tall tiles and the tails, and around the narrow tiles that shuffle.
#[test]
fn tiles_of_every_shape_keep_the_order() {
    for_cases(100, |isa, rng| {
        let rows = if rng.bool() { rng.usize(5..24) } else { rng.usize(24..110) };
        let cols =
            if rng.bool() { rng.usize(13..=48) } else { pick(rng, &[64, 128]) + pick(rng, &[0, 0, 9, 13, 16, 32]) };
        // Deep enough to leave the way of a tiny product, and sometimes for a second chunk.
        let depth = (600_000 / (rows * cols)).min(600) + rng.usize(..4);
        assert_documented_order(isa, rng, [rows, cols, depth]);
    });
}

/// The first product of a small weight may decide the dtype of its copy.
#[test]
fn a_frozen_weight_gives_the_same_bits_whichever_product_came_first() {
    for_cases(60, |isa, rng| {
        let (dtype, [m, n, k]) = (pick(rng, &FLOATS), [rng.usize(4..40), rng.usize(13..100), rng.usize(1..80)]);
        let [many, one, b] = [[1, m, k], [1, 1, k], [1, k, n]].map(|shape| Sample::random(rng, DType::F32, &shape));
        let mut in_turn = |inputs: [&Sample; 2]| {
            let b = Frozen::new(b.view().cast(dtype));
            inputs.map(|a| product(isa, rng, [&a.view().cast(dtype), &b.view], None, dtype, DType::F32))
        };
        let ([many_first, one_later], [one_first, many_later]) = (in_turn([&many, &one]), in_turn([&one, &many]));
        assert!(many_first == many_later && one_first == one_later, "{m} x {n} x {k} in {dtype}");
    });
}

/// This is what makes `avx2`, `avx512` and `neon` agree.
#[test]
fn a_frozen_product_is_chains_of_fused_multiply_adds() {
    for_cases(60, |isa, rng| {
        let sizes = sizes(rng);
        assert_documented_order(isa, rng, sizes);
    });
}

#[test]
fn a_narrow_frozen_weight_has_its_own_order() {
    let rng = &mut Rng::with_seed(1);
    for (isa, n) in isas().into_iter().flat_map(|isa| (1..=13).map(move |n| (isa, n))) {
        for k in [31 + n % 2, 32 + n, 63, 64, rng.usize(65..256), 256, 257 + rng.usize(..8), rng.usize(512..800)] {
            let m = size(rng, if k < 256 { 110 } else { 14 });
            assert_documented_order(isa, rng, [m, n, k]);
        }
        if n <= 4 {
            assert_documented_order(isa, rng, [1, n, 32_768 + n % 2]);
        }
    }
}

/// Up to four rows run their chunks abreast, where more take them in turn.
#[test]
fn a_few_rows_of_few_columns_keep_the_order() {
    for_cases(160, |isa, rng| {
        let (rows, widest) = if rng.bool() { (1, 66) } else { (rng.usize(2..=4), pick(rng, &[16, 33])) };
        let sizes = [rows, rng.usize(13..=widest), pick(rng, &[200, 512, 700, 1024, 2048, 3000]) + rng.usize(..3)];
        assert_documented_order(isa, rng, sizes);
        let dtype = pick(rng, &[DType::Bf16, DType::Bf16, DType::F16, DType::F32]);
        let others = pick(rng, &[2, 3, 4, 5, 5]);
        assert_row_stands_alone(isa, rng, [others, sizes[1], sizes[2]], dtype);
    });
}

/// So do one or two rows against a narrow weight, a span of the depth at a time.
#[test]
fn a_row_alone_keeps_the_narrow_order() {
    for_cases(120, |isa, rng| {
        let sizes =
            [rng.usize(1..=2), rng.usize(1..=12), pick(rng, &[64, 250, 506, 1018, 1280, 4090]) + rng.usize(..12)];
        assert_documented_order(isa, rng, sizes);
    });
}

/// With `vdpbf16ps`, one row, tiles, and tiles that cast their rows each have kernels of their own.
#[test]
fn a_narrow_bf16_weight_gives_a_row_the_same_bits_in_any_batch() {
    for_cases(80, |isa, rng| {
        let n = rng.usize(1..=17);
        let [m, k] = [size(rng, 20), pick(rng, &[16 * n.max(8) - 2, 510, 1020, 8190 / n]) + rng.usize(..20)];
        assert_row_stands_alone(isa, rng, [m, n, k], DType::Bf16);
    });
}

#[test]
fn with_a_frozen_weight_a_row_does_not_depend_on_the_others() {
    for_cases(60, |isa, rng| {
        let (sizes, dtype) = (sizes(rng), pick(rng, &[DType::Bf16, DType::Bf16, DType::F16, DType::F32]));
        assert_row_stands_alone(isa, rng, sizes, dtype);
    });
}

/// One pass over such a weight has loops of its own, which prefetch.
#[test]
fn few_rows_against_a_weight_in_memory_have_the_bits_of_more() {
    if is_emulated() {
        return;
    }
    let ([m, n, k], rng) = ([7, 2101, 3035], &mut Rng::with_seed(1));
    for dtype in FLOATS {
        let [a, b] = [m * k, k * n].map(|len| dense(dtype, len, || rng.f64() - 0.5));
        let b = Frozen::new(View::over(&b, dtype, batch_of_one(k, n)));
        for isa in isas() {
            let mut first = |rows| {
                product(isa, rng, [&View::over(&a, dtype, batch_of_one(rows, k)), &b.view], None, dtype, DType::F32)
            };
            let all = first(m);
            for rows in 1..m {
                assert!(first(rows) == all[..rows * n], "{rows} rows in {dtype} on {}", isa.name());
            }
        }
    }
}

/// A plain weight's order follows from the plan, which must therefore not heed the activation.
#[test]
fn a_fused_activation_keeps_the_order_of_the_sums() {
    for_cases(60, |isa, rng| {
        let (dtype, limits) = (pick(rng, &FLOATS), pick(rng, &[[60, 400, 600], [12, 300, 1100], [200, 70, 1100]]));
        let [m, n, k] = limits.map(|most: usize| rng.usize(most / 4..=most));
        let stored = pick(rng, &[dtype, DType::F32]);
        let [a, b] = [m * k, k * n].map(|len| dense(stored, len, || rng.f64() - 0.5));
        let (a, slope) = (View::over(&a, stored, batch_of_one(m, k)).cast(dtype), dense(DType::F32, 1, || 1.0));
        let b = match rng.bool() {
            true => View::over(&b, stored, batch_of_one(n, k)).transposed(1, 2),
            false => View::over(&b, stored, batch_of_one(k, n)),
        };
        let identity =
            Activation { slope: &View::over(&slope, DType::F32, batch_of_one(1, 1)), roundings: [DType::F32; 2] };
        let [fused, bare] = [Some(identity), None].map(|activation| {
            let mut bytes = vec![0xff; 4 * m * n];
            let out = ViewMut::over_mut(&mut bytes, DType::F32, batch_of_one(m, n));
            multiply_on(isa, &Product { a: &a, b: &b.cast(dtype), bias: None, activation, dtype }, &out, None).unwrap();
            bytes
        });
        assert!(fused == bare, "{m} x {n} x {k} in {dtype} on {}", isa.name());
    });
}

/// Threads cut the columns and the rows down to single panels and tiles, whatever the cores of this machine.
#[test]
fn any_cut_gives_the_same_bits() {
    let same_on =
        |isa: Isa, rng: &mut Rng, [m, n, k]: [usize; 3], dtype: DType, [stored, right]: [DType; 2], is_linear| {
            let [a, b] = [(m * k, stored), (n * k, right)].map(|(len, dtype)| dense(dtype, len, || rng.f64() - 0.5));
            let layout = |rows: usize, cols: usize| Layout::row_major(&Shape::of(&[rows, cols]));
            let a = View::over(&a, stored, layout(m, k)).cast(dtype);
            let b = if is_linear {
                View::over(&b, right, layout(n, k)).transposed(0, 1)
            } else {
                View::over(&b, right, layout(k, n))
            };
            let (b, frozen) = (b.cast(dtype), Frozen::new(b.cast(dtype)));
            for b in [&b, &frozen.view] {
                let [alone, shared @ ..] = [1, 2, 4, rng.usize(3..=16)].map(|threads| {
                    let mut bytes = vec![0xff; 4 * m * n];
                    let out = ViewMut::over_mut(&mut bytes, DType::F32, layout(m, n));
                    multiply_on(isa, &Product { a: &a, b, bias: None, activation: None, dtype }, &out, Some(threads))
                        .unwrap();
                    bytes
                });
                assert!(shared.iter().all(|bytes| *bytes == alone), "{m} x {n} x {k} in {dtype} on {}", isa.name());
            }
        };
    for_cases(100, |isa, rng| {
        let (dtype, is_linear) = (pick(rng, &FLOATS), rng.bool());
        let sizes = pick(rng, &[[12, 300, 2100], [200, 70, 1100], [700, 13, 600], [60, 400, 400]])
            .map(|limit| size(rng, limit));
        let stored = [(); 2].map(|()| pick(rng, &[dtype, DType::F32]));
        same_on(isa, rng, sizes, dtype, stored, is_linear);
    });
    // A few rows, whose tasks are narrower or shallower than the weight; and small products, whose last rows are fewer than the others.
    for_cases(90, |isa, rng| {
        let (dtype, is_linear) = (pick(rng, &FLOATS), rng.bool());
        let sizes = pick(rng, &[[1, 600, 600], [4, 600, 1200], [100, 64, 80]])
            .map(|most: usize| rng.usize(most.div_ceil(4)..=most));
        let stored = [(); 2].map(|()| pick(rng, &[dtype, DType::F32]));
        same_on(isa, rng, sizes, dtype, stored, is_linear);
    });
    // Few rows of a small product, which is divided along either side in any of its ways.
    for_cases(200, |isa, rng| {
        let (dtype, is_linear) = (pick(rng, &FLOATS), rng.bool());
        let sizes = pick(rng, &[[24, 400, 100], [16, 100, 400], [12, 40, 1100], [4, 200, 700], [60, 6, 400]]);
        let sizes = sizes.map(|most: usize| rng.usize(most / 4..=most));
        let stored = [(); 2].map(|()| pick(rng, &[dtype, DType::F32]));
        same_on(isa, rng, sizes, dtype, stored, is_linear);
    });
    // A narrow weight, which more threads pack as they go.
    for_cases(40, |isa, rng| {
        let (dtype, is_linear) = (pick(rng, &FLOATS), rng.bool());
        let (sizes, stored) =
            ([size(rng, 200), rng.usize(5..=16), rng.usize(64..1100)], pick(rng, &[dtype, DType::F32]));
        same_on(isa, rng, sizes, dtype, [stored; 2], is_linear);
    });
    // Rows that are held, whose last task has less than a unit of the columns.
    for_cases(20, |isa, rng| {
        let (dtype, cols) = (pick(rng, &FLOATS), 64 * rng.usize(4..8) + rng.usize(1..32));
        let (sizes, stored) = ([rng.usize(1..=4), cols, 1000], [(); 2].map(|()| pick(rng, &[dtype, DType::F32])));
        same_on(isa, rng, sizes, dtype, stored, false);
    });
    // One or two rows, whose tasks are spans of the depth; and three or four, whose bands may be spaced along it.
    for rows in [1..=2, 3..=4] {
        for_cases(30, |isa, rng| {
            let (dtype, cols) = (pick(rng, &FLOATS), rng.usize(65..400));
            let sizes = [rng.usize(rows.clone()), cols, 66_000 / cols + rng.usize(90..1500)];
            let stored = [(); 2].map(|()| pick(rng, &[dtype, DType::F32]));
            same_on(isa, rng, sizes, dtype, stored, false);
        });
    }
    // More rows against a deep, narrow weight: spans of streams, a few dot products, or halves of panels.
    for_cases(40, |isa, rng| {
        let (dtype, is_linear) = (pick(rng, &FLOATS), rng.bool());
        let sizes = [rng.usize(5..=32), rng.usize(17..200), rng.usize(600..2600)];
        let stored = [(); 2].map(|()| pick(rng, &[dtype, DType::F32]));
        same_on(isa, rng, sizes, dtype, stored, is_linear);
    });
    let rng = &mut Rng::with_seed(1);
    for isa in isas() {
        // Tasks that are narrower than a stream's unit, and a last one whose slim tiles leave more rows than a strip.
        same_on(isa, rng, [2, 32, 2048], DType::Bf16, [DType::F32; 2], false);
        same_on(isa, rng, [140, 36, 1024], DType::Bf16, [DType::F32; 2], true);
    }
}

/// It may decide whether the weight is copied.
#[test]
fn the_address_of_a_plain_weight_changes_no_bit() {
    for_cases(30, |isa, rng| {
        let ([m, k], n) = ([rng.usize(14..50), rng.usize(60..1100)], 16 * rng.usize(1..20));
        let [a, b] = [m * k, k * n].map(|len| dense(DType::F32, len, || rng.f64() - 0.5));
        let (a, mut room) = (View::over(&a, DType::F32, batch_of_one(m, k)), vec![0; b.len() + 128]);
        let [aligned, shifted] = [0, rng.usize(1..64)].map(|shift| {
            let start = room.as_ptr().addr().wrapping_neg() % 64 + shift;
            room[start..][..b.len()].copy_from_slice(&b);
            let (b, mut bytes) = (View::over(&room[start..], DType::F32, batch_of_one(k, n)), vec![0xff; 4 * m * n]);
            let product = Product { a: &a, b: &b, bias: None, activation: None, dtype: DType::F32 };
            multiply(isa, &product, &ViewMut::over_mut(&mut bytes, DType::F32, batch_of_one(m, n))).unwrap();
            bytes
        });
        assert!(aligned == shifted, "{m} x {n} x {k}");
    });
}
