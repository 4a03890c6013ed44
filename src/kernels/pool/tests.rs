use super::{Window, max_pool2d};
use crate::dtype::DType;
use crate::kernels::testing::{FLOATS, Sample, for_cases, indices, pick, size};
use crate::simd::Isa;
use fastrand::Rng;

fn check(isa: Isa, rng: &mut Rng, shape: [usize; 4], windows: [Window; 2]) {
    let ([given, dtype], ceil_mode, mut values) = ([(); 2].map(|()| pick(rng, &FLOATS)), rng.bool(), rng.fork());
    // Zeros of both signs are often the largest, and NaN is rare enough to leave most windows without.
    let rarity = 4 * windows[0].kernel.min(shape[2]) * windows[1].kernel.min(shape[3]);
    let input = Sample::from_fn(rng, given, &shape, |_| match values.usize(..rarity + 8) {
        0 => f64::NAN,
        1..4 => values.f64(),
        _ => pick(&mut values, &[0.0, -0.0, -1.0]),
    });
    let [height, width] = [0, 1].map(|dim| windows[dim].outputs(shape[2 + dim], ceil_mode));
    let (pooled, stored) = ([shape[0], shape[1], height, width], pick(rng, &[dtype, DType::F32]));
    let mut out = Sample::nans(rng, stored, &pooled);
    max_pool2d(isa, &input.view().cast(dtype), &windows, &out.view_mut()).unwrap();
    let x = input.values_as(dtype);
    for (at, got) in indices(&pooled).zip(out.into_values()) {
        let taps = |dim: usize| {
            let Window { kernel, stride, padding, dilation } = windows[dim];
            let position = move |tap: usize| (at[2 + dim] * stride + tap * dilation).checked_sub(padding);
            (0..kernel).filter_map(position).filter(move |&position| position < shape[2 + dim])
        };
        let value = |row: usize, col: usize| x[((at[0] * shape[1] + at[1]) * shape[2] + row) * shape[3] + col];
        let window = taps(0).flat_map(|row| taps(1).map(move |col| value(row, col)));
        let most = window.fold(f64::NEG_INFINITY, |most, x| if x > most || x.is_nan() { x } else { most });
        assert!(got.to_bits() == most.to_bits() || (got.is_nan() && most.is_nan()), "{got} for {most} at {at:?}");
    }
}

#[test]
fn pooling_is_exact_for_any_strides_and_windows() {
    for_cases(120, |isa, rng| {
        let windows = [(); 2].map(|()| {
            let kernel = rng.usize(1..5);
            Window {
                kernel,
                stride: rng.usize(1..4),
                padding: rng.usize(..=kernel / 2),
                dilation: pick(rng, &[1, 1, 3]),
            }
        });
        let limits = pick(rng, &[[100, 10, 10], [20, 40, 40], [3, 8, 700], [600, 3, 3]]);
        let [height, width] = [0, 1].map(|dim| windows[dim].extent() - 1 + size(rng, limits[1 + dim]));
        let shape = [rng.usize(1..3), size(rng, limits[0]), height, width];
        check(isa, rng, shape, windows);
    });
}

#[test]
fn windows_larger_than_the_stage_are_taken_in_blocks() {
    let window = |kernel, stride, padding, dilation| Window { kernel, stride, padding, dilation };
    for_cases(2, |isa, rng| {
        check(isa, rng, [1, 17, 70, 60], [window(65, 3, 2, 1), window(60, 9, 7, 1)]);
        check(isa, rng, [1, 16, 3, 5000], [window(2, 1, 1, 1), window(3, 2, 1, 2400)]);
        check(isa, rng, [1, 16, 2, 2500], [window(2, 1, 0, 1), window(2300, 100, 50, 1)]);
        check(isa, rng, [2, 3, 1, 1], [window(2, 1, 1, 2); 2]);
    });
}
