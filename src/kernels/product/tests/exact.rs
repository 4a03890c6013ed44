//! Sizes that reach each kernel, and each of its edges.

use super::{batch_of_one, dense, reference};
use crate::dtype::DType;
use crate::kernels::product::{Product, multiply};
use crate::kernels::testing::{FLOATS, Frozen, assert_rounded, at, for_cases, indices, pick, size};
use crate::simd::Isa;
use crate::tensor::{View, ViewMut};
use fastrand::Rng;

/// Multiplies small whole numbers, whose sums are exact in any order, by a plain weight and by a frozen one.
fn assert_exact(isa: Isa, rng: &mut Rng, [m, n, k]: [usize; 3]) {
    let (dtype, mut values) = (pick(rng, &FLOATS), rng.fork());
    let stored = [(); 3].map(|()| pick(rng, &[dtype, dtype, DType::F32]));
    let [a, b, bias] =
        [(0, m * k), (1, k * n), (2, n)].map(|(which, len)| dense(stored[which], len, || values.i8(-3..=3).into()));
    let (a, bias) = (View::over(&a, stored[0], batch_of_one(m, k)), View::over(&bias, stored[2], batch_of_one(1, n)));
    let b = match rng.bool() {
        true => View::over(&b, stored[1], batch_of_one(n, k)).transposed(1, 2),
        false => View::over(&b, stored[1], batch_of_one(k, n)),
    };
    let [a, b, bias] = [a, b, bias].map(|view| view.cast(dtype));
    let (frozen, written) = (Frozen::new(b), pick(rng, &[dtype, DType::F32]));
    let sums = reference(&a, &b);
    for b in [&b, &frozen.view] {
        let mut bytes = vec![0xee; m * n * written.size() + 128];
        let out = ViewMut::over_mut(&mut bytes, written, batch_of_one(m, n));
        multiply(isa, &Product { a: &a, b, bias: Some(&bias), activation: None, dtype }, &out).unwrap();
        for (index, sum) in indices(&[1, m, n]).zip(&sums) {
            assert_rounded(at(&out.reading(), &index), sum + at(&bias, &index), 0.0, written);
        }
        assert_eq!(bytes[m * n * written.size()..], [0xee; 128]);
    }
}

/// One or two columns are stored a vector of rows at a time, and short rows of a weight are loaded with their neighbours.
#[test]
fn products_with_a_very_short_side_are_exact() {
    for_cases(200, |isa, rng| {
        let limits = pick(rng, &[[100, 2, 40], [70, 2, 1100], [70, 3, 200], [12, 150, 15], [2, 70, 1100]]);
        let sizes = limits.map(|most| rng.usize(1..=most));
        assert_exact(isa, rng, sizes);
    });
}

/// A plain weight is read directly, and its last rows or its first turn are not whole.
#[test]
fn products_with_few_outputs_are_exact() {
    for_cases(400, |isa, rng| {
        let limits = pick(
            rng,
            &[[4, 17, 70], [4, 17, 1100], [33, 17, 520], [2, 5, 4200], [7, 20, 200], [1, 260, 100], [260, 7, 130]],
        );
        let sizes = limits.map(|most| size(rng, most));
        assert_exact(isa, rng, sizes);
    });
}

/// They need no plan, whether they take a chunk at a time, dot products, or the chains of a narrow weight.
#[test]
fn few_rows_against_a_small_deep_weight_are_exact() {
    for_cases(150, |isa, rng| {
        let (cols, depth) = (pick(rng, &[3, 9, 14, 16, 24, 32, 37]), pick(rng, &[128, 254, 510, 1022, 1600]));
        let sizes = [size(rng, 17), cols - rng.usize(..2), depth + rng.usize(..5)];
        assert_exact(isa, rng, sizes);
    });
}

/// On Zen 5, a plain one is packed a chunk at a time for a strip or two of rows, and otherwise whole. The last rows take low tiles.
#[test]
fn narrow_weights_are_exact_however_they_are_packed() {
    for_cases(200, |isa, rng| {
        let (rows, depth) = pick(rng, &[(20, 1024), (60, 512), (60, 256), (110, 128), (110, 2048), (30, 64)]);
        let sizes = [rng.usize(1..=rows), rng.usize(5..=16), depth + pick(rng, &[0, 0, 1, 2, 7, 8, 24, 40])];
        assert_exact(isa, rng, sizes);
    });
}

/// Its pieces run abreast, and the last of them overlap along the columns and are short along the depth.
#[test]
fn one_row_of_few_columns_is_exact() {
    for_cases(150, |isa, rng| {
        let sizes = [1, rng.usize(4..=66), pick(rng, &[94, 250, 510, 1020, 2046, 4500]) + rng.usize(..6)];
        assert_exact(isa, rng, sizes);
    });
}

/// So do those of a few rows. Three take the kernel for four.
#[test]
fn a_few_rows_of_one_or_two_vectors_are_exact() {
    for_cases(150, |isa, rng| {
        let cols = pick(rng, &[13, 16, 16, 16, 17, 31, 32, 32]);
        let sizes = [rng.usize(2..=4), cols, pick(rng, &[382, 510, 606, 1022, 1540, 2046, 4500]) + rng.usize(..6)];
        assert_exact(isa, rng, sizes);
    });
}

/// With AVX2, that vector shares its tiles with the panel before.
#[test]
fn products_that_end_in_one_vector_are_exact() {
    for_cases(40, |isa, rng| {
        let depth = pick(rng, &[7, 90, 90, 1100]);
        let sizes = [rng.usize(14..50), 16 * rng.usize(1..4) + pick(rng, &[4, 5, 7, 8, 8, 8]), rng.usize(1..=depth)];
        assert_exact(isa, rng, sizes);
    });
}

/// So it does with AVX-512 on some cores. An odd depth ends in half a pair.
#[test]
fn products_that_end_in_one_wide_vector_are_exact() {
    for_cases(30, |isa, rng| {
        let depth = pick(rng, &[60, 130, 510]) + rng.usize(..6);
        let sizes = [rng.usize(16..70), 64 * rng.usize(1..3) + pick(rng, &[3, 9, 15, 16]), depth];
        assert_exact(isa, rng, sizes);
    });
}

/// On Zen 5, four rows share each vector of the fringe. The last tile overlaps the one before, unless it adds to earlier chunks.
#[test]
fn products_that_end_in_a_fringe_are_exact() {
    for_cases(160, |isa, rng| {
        let (rows, depth) = pick(rng, &[(4, 10), (4, 60), (20, 30), (20, 300), (90, 100), (30, 1020)]);
        let sizes = [rows + rng.usize(..24), 16 * rng.usize(1..=8) + rng.usize(1..=8), depth + rng.usize(..9)];
        assert_exact(isa, rng, sizes);
    });
}

/// Tiles of pairs are taller for two vectors, and Zen 5 stages shallow rows for one.
#[test]
fn products_of_one_or_two_wide_vectors_are_exact() {
    for_cases(120, |isa, rng| {
        let rows = pick(rng, &[1, 1, 1100]) + rng.usize(..26);
        let sizes = [rows, pick(rng, &[15, 16, 17, 31, 32, 96]), size(rng, if rows < 30 { 600 } else { 44 })];
        assert_exact(isa, rng, sizes);
    });
}

/// Many rows of pairs take a plain weight in longer chunks.
#[test]
fn many_deep_rows_are_exact() {
    for_cases(8, |isa, rng| {
        let sizes = [rng.usize(94..100), rng.usize(65..84), pick(rng, &[1022, 2046]) + rng.usize(..5)];
        assert_exact(isa, rng, sizes);
    });
}

/// Each tile stages the next. The last rows, and the last terms of each, are not whole.
#[test]
fn many_rows_by_a_few_whole_panels_are_exact() {
    for_cases(60, |isa, rng| {
        let (depth, panels) = pick(rng, &[(24, 8), (60, 8), (160, 4), (400, 4), (1030, 4)]);
        let sizes = [(17_000 / depth).max(48) + rng.usize(..12), 16 * rng.usize(1..=panels), depth + rng.usize(..9)];
        assert_exact(isa, rng, sizes);
    });
}

/// On Zen 5, the last columns then take each half of a longer stage in tiles of their own. The last half is not whole.
#[test]
fn many_rows_by_whole_panels_and_a_part_are_exact() {
    for_cases(50, |isa, rng| {
        let (rows, depth) = pick(rng, &[(400, 32), (200, 64), (100, 150), (48, 400), (48, 1030)]);
        let cols = pick(rng, &[81, 96, 100, 112, 127, 130, 144, 165]);
        let sizes = [rows + rng.usize(..50), cols, depth + rng.usize(..9)];
        assert_exact(isa, rng, sizes);
    });
}

/// Rolling tiles are finished from a buffer, in several pieces: where the last panel is padded, and where a plain `[N, K]` weight
/// takes the place of the rows.
#[test]
fn rolling_tiles_that_pass_through_a_buffer_are_exact() {
    for_cases(40, |isa, rng| {
        let (long, short) = (rng.usize(100..420), 16 * pick(rng, &[1, 1, 2, 3, 8]) - rng.usize(..=3));
        let depth = pick(rng, &[96, 170, 640, 1030]) + rng.usize(..9);
        let sizes = if rng.bool() { [long, short, depth] } else { [short, long, depth] };
        assert_exact(isa, rng, sizes);
    });
}

/// Each panel is packed beside the one before. The last columns, and the last terms of each chunk, are not whole.
#[test]
fn some_tiles_of_rows_against_a_plain_weight_are_exact() {
    for_cases(50, |isa, rng| {
        let (cols, depth) = pick(rng, &[(130, 1020), (530, 250), (300, 112), (2040, 70)]);
        let sizes = [pick(rng, &[12, 16, 19, 25, 61]), cols + rng.usize(..20), depth + rng.usize(..9)];
        assert_exact(isa, rng, sizes);
    });
}

/// Slim tiles leave rows that are whole pages apart to the usual ones, or have them staged.
#[test]
fn narrow_products_of_long_rows_are_exact() {
    for_cases(20, |isa, rng| {
        let sizes = [rng.usize(12..40), pick(rng, &[1, 2, 4, 18]), pick(rng, &[1024, 2048])];
        assert_exact(isa, rng, sizes);
    });
}

/// Streams pass over such a weight up to three times, in bands whose height depends on its stride.
#[test]
fn few_rows_against_a_wide_weight_are_exact() {
    for_cases(16, |isa, rng| {
        let cols = pick(rng, &[300, 512, 1024, 2048]);
        let sizes = [rng.usize(2..20), cols, 66_000 / cols + rng.usize(1..20)];
        assert_exact(isa, rng, sizes);
    });
}

/// On Zen 5, one pass of them casts such a weight.
#[test]
fn nine_to_twelve_rows_against_long_rows_of_a_weight_are_exact() {
    for_cases(60, |isa, rng| {
        let sizes = [rng.usize(9..=12), rng.usize(512..600), 2 * rng.usize(130..150)];
        assert_exact(isa, rng, sizes);
    });
}

/// With AVX2, each band has rows from all over such a weight, and the last few rows and columns are left over.
#[test]
fn few_rows_against_a_deep_weight_are_exact() {
    for_cases(24, |isa, rng| {
        let cols = pick(rng, &[32, 64, 80, 128, 203]);
        let sizes = [rng.usize(1..=4), cols, 66_000 / cols + rng.usize(1..400)];
        assert_exact(isa, rng, sizes);
    });
}

/// Dot products cut such rows, and their last stream of columns may overlap several others.
#[test]
fn some_rows_against_long_ones_are_exact() {
    for_cases(30, |isa, rng| {
        let (cols, depth) = pick(rng, &[(14, 9000), (40, 4200), (70, 2100), (300, 260)]);
        let sizes = [pick(rng, &[1, 3, 7, 9]), cols - rng.usize(..10), depth + rng.usize(..70)];
        assert_exact(isa, rng, sizes);
    });
    // One pass takes longer spans.
    for_cases(6, |isa, rng| {
        let [rows, depth] = pick(rng, &[[1, 32_760], [2, 32_760], [3, 21_830], [4, 16_370]]);
        let sizes = [rows, rng.usize(13..20), depth + rng.usize(..40)];
        assert_exact(isa, rng, sizes);
    });
    // In f32, the last piece is one term.
    for_cases(4, |isa, rng| assert_exact(isa, rng, [9, 14, 7681]));
}

/// With AVX2 they take tall tiles in passes, of which the last may repeat a row.
#[test]
fn a_few_tiles_of_dot_products_are_exact() {
    for_cases(60, |isa, rng| {
        let sizes = [rng.usize(4..=27), rng.usize(30..50), pick(rng, &[560, 1020]) + rng.usize(..40)];
        assert_exact(isa, rng, sizes);
    });
}

/// Zen 5 takes them in one pass, up to a depth that hangs on the dtype.
#[test]
fn seven_or_eight_rows_of_dot_products_are_exact() {
    for_cases(60, |isa, rng| {
        let sizes = [rng.usize(7..=8), rng.usize(30..90), pick(rng, &[250, 505, 1015, 2040]) + rng.usize(..16)];
        assert_exact(isa, rng, sizes);
    });
}

/// Zen 5 takes them without a plan, where that spares casts.
#[test]
fn small_dot_products_in_tall_tiles_are_exact() {
    for_cases(60, |isa, rng| {
        let sizes = [rng.usize(5..=12), rng.usize(60..140), rng.usize(96..=260)];
        assert_exact(isa, rng, sizes);
    });
}

#[test]
fn dot_products_of_ragged_columns_are_exact() {
    for_cases(30, |isa, rng| {
        let sizes = [rng.usize(13..=33), rng.usize(8..=25), rng.usize(250..600)];
        assert_exact(isa, rng, sizes);
    });
}

/// Their rows are finished a strip at a time, and a plain weight is packed for many rows and for very few.
#[test]
fn narrow_products_of_any_height_are_exact() {
    for_cases(60, |isa, rng| {
        let sizes = [
            pick(rng, &[1, 40, 128]) + size(rng, 50) - 1,
            rng.usize(1..=12),
            pick(rng, &[64, 250, 510, 1000]) + rng.usize(..8),
        ];
        assert_exact(isa, rng, sizes);
    });
}
