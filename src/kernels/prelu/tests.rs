use super::{lines, prelu};
use crate::dtype::DType;
use crate::kernels::elementwise::{Room, Stages};
use crate::kernels::stores::Stores;
use crate::kernels::testing::{FLOATS, Sample, at, for_cases, indices, is_emulated, isas, pick, size};
use crate::kernels::transfer::transfer;
use crate::tensor::{Layout, Matrix, MatrixMut, Shape, View, ViewMut};

fn expected(x: f32, slope: f32, dtype: DType, stored: DType) -> f32 {
    let [x, slope] = [x, slope].map(|value| dtype.round(value));
    stored.round(if x > 0.0 { x } else { slope * x })
}

fn is_same(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

#[test]
fn it_is_exact_for_any_strides_and_broadcast() {
    for_cases(600, |isa, rng| {
        let (rank, [x, w, dtype]) = (rng.usize(..5), [(); 3].map(|()| pick(rng, &FLOATS)));
        let limits =
            pick(rng, &[[20_000, 5, 2, 2], [300, 300, 2, 2], [3, 5000, 3, 2], [40, 40, 40, 3], [3000, 40, 1, 1]]);
        let shape: Vec<_> = limits[..rank].iter().map(|&limit| size(rng, limit)).collect();
        let w_shape: Vec<_> = shape.iter().map(|&size| if rng.bool() { size } else { 1 }).collect();
        let (x, w, stored) =
            (Sample::random(rng, x, &shape), Sample::random(rng, w, &w_shape), pick(rng, &[dtype, DType::F32]));
        let (inputs, mut out) = ([x.view().cast(dtype), w.view().cast(dtype)], Sample::nans(rng, stored, &shape));
        prelu(isa, inputs.each_ref(), &out.view_mut());
        for (index, got) in indices(&shape).zip(out.into_values()) {
            let [x, w] = inputs.each_ref().map(|input| at(input, &index) as f32);
            assert_eq!(got, f64::from(expected(x, w, dtype, stored)));
        }
    });
}

/// Tiny planes have their slopes written out, and larger ones look them up.
#[test]
fn a_dense_batch_of_small_images_is_exact() {
    for_cases(150, |isa, rng| {
        let (dtype, limits) = (pick(rng, &FLOATS), pick(rng, &[[6, 600, 7], [70, 70, 36], [3000, 12, 9]]));
        let shape @ [_, channels, plane] = limits.map(|most| rng.usize(2..=most));
        let values: Vec<f32> = (0..shape.iter().product()).map(|_| rng.f32() - 0.5).collect();
        let (slopes, layout) =
            (Sample::random(rng, DType::F32, &[1, channels, 1]), Layout::row_major(&Shape::of(&shape)));
        let mut bytes = vec![0xff; values.len() * dtype.size()];
        let input = View::over(bytemuck::cast_slice(&values), DType::F32, layout);
        prelu(isa, [&input.cast(dtype), &slopes.view().cast(dtype)], &ViewMut::over_mut(&mut bytes, dtype, layout));
        let (got, slopes) = (Matrix::over(&bytes, dtype, [1, values.len()], 0).row(0), slopes.values_as(dtype));
        for (at, &x) in values.iter().enumerate() {
            assert_eq!(got.exact(at), f64::from(expected(x, slopes[at / plane % channels] as f32, dtype, dtype)));
        }
    });
}

/// Each plane has its own cycle of places, which a long line goes round several times.
#[test]
fn every_short_plane_meets_its_own_slope() {
    for (isa, dtype) in
        isas().into_iter().filter(|isa| isa.specialises()).flat_map(|isa| FLOATS.map(|dtype| (isa, dtype)))
    {
        for size @ [rows, plane] in (8..=64).map(|plane| [if is_emulated() { 2100 / plane + 1 } else { 261 }, plane]) {
            let (slopes, mut bytes) =
                ((0..rows).map(|row| (row % 251) as f32).collect::<Vec<_>>(), vec![0; 4 * rows * plane]);
            let (input, out) = (vec![-1.0; rows * plane], MatrixMut::over_mut(&mut bytes, dtype, size, plane));
            let inputs = [Matrix::of_f32(&input, size), Matrix::of_f32(&slopes, [rows, 1]).broadcast(size)];
            lines::apply(
                isa,
                &inputs.map(|it| it.cast(dtype)),
                &out,
                Stores::Plain,
                &mut Stages::new(&mut Room::<2>::new()),
            );
            for at in 0..rows * plane {
                assert_eq!(
                    out.row(at / plane).exact(at % plane),
                    -f64::from(slopes[at / plane]),
                    "{at} in planes of {plane}"
                );
            }
        }
    }
}

/// Lines of any length, down to those that only a thread's last tile has.
#[test]
fn lines_are_exact_in_place() {
    for_cases(400, |isa, rng| {
        let (dtype, [most_rows, most_cols]) =
            (pick(rng, &FLOATS), pick(rng, &[[3, 40], [2500, 40], [70, 300], [3, 4500], [300, 70]]));
        let size @ [rows, cols] = [size(rng, most_rows), size(rng, most_cols)];
        let by_rows = rng.bool();
        let slopes: Vec<f32> = (0..if by_rows { rows } else { cols }).map(|_| rng.f32() - 0.5).collect();
        let values: Vec<f32> = (0..rows * cols).map(|_| rng.f32() - 0.5).collect();
        let mut bytes = vec![0; rows * cols * dtype.size()];
        let out = MatrixMut::over_mut(&mut bytes, dtype, size, cols);
        values.iter().enumerate().for_each(|(at, &value)| out.row(at / cols).set(at % cols, value.into()));
        let spread = Matrix::of_f32(&slopes, if by_rows { [rows, 1] } else { [1, cols] }).cast(dtype).broadcast(size);
        if isa.specialises() {
            let stores = pick(rng, &[Stores::Plain, Stores::Far, Stores::Fetched, Stores::Streamed]);
            lines::apply(isa, &[out.reading(), spread], &out, stores, &mut Stages::new(&mut Room::<2>::new()));
            for (at, &x) in values.iter().enumerate() {
                let slope = slopes[if by_rows { at / cols } else { at % cols }];
                assert_eq!(out.row(at / cols).exact(at % cols), f64::from(expected(x, slope, dtype, dtype)));
            }
        }
    });
}

#[test]
fn every_16_bit_value_meets_the_odd_slopes() {
    let step = if is_emulated() { 61 } else { 1 };
    let every: Vec<u16> =
        (0..=u16::MAX).step_by(step).chain([0x8000, 0x7f80, 0xff80, 0x7c00, 0xfc00, 0xffff]).collect();
    let line = |len: usize| Layout::row_major(&Shape::of(&[len]));
    let nan = f32::from_bits(u32::MAX >> 1);
    let slopes = [
        0.25,
        -0.3,
        1.5,
        0.0,
        -0.0,
        2f32.powi(-63),
        2f32.powi(-64),
        1e-30,
        -1e-39,
        3e38,
        6e4,
        f32::INFINITY,
        nan,
        -nan,
    ];
    for (isa, stored) in isas().into_iter().flat_map(|isa| [(isa, DType::Bf16), (isa, DType::F16)]) {
        let input = View::over(bytemuck::cast_slice(&every), stored, line(every.len()));
        for (slope, dtype) in slopes.into_iter().flat_map(|slope| FLOATS.map(|dtype| (slope, dtype))) {
            let (bits, mut bytes) = (slope.to_ne_bytes(), vec![0; 4 * every.len()]);
            let out = ViewMut::over_mut(&mut bytes, dtype, line(every.len()));
            prelu(isa, [&input.cast(dtype), &View::over(&bits, DType::F32, line(1)).cast(dtype)], &out);
            for index in 0..every.len() {
                let (x, got) = (at(&input, &[index]) as f32, at(&out.reading(), &[index]) as f32);
                assert!(
                    is_same(got, expected(x, slope, dtype, dtype)),
                    "{x:e} * {slope:e} in {dtype} on {}",
                    isa.name()
                );
            }
        }
    }
}

/// Some sets cast a whole turn in a shorter way if its values allow. No value may slip through among ordinary ones.
#[test]
fn every_16_bit_value_is_cast_alone_among_ordinary_ones() {
    const APART: usize = 67;
    const ORDINARY: u16 = 0xbc00;
    let every = (0..=u16::MAX).step_by(if is_emulated() { 251 } else { 1 }).chain([0x8000, 0x7c00, 0x7f80, 0x8001]);
    let mut values = Vec::new();
    for bits in every {
        values.push(bits);
        values.extend([ORDINARY; APART - 1]);
    }
    let line = |len: usize| Layout::row_major(&Shape::of(&[len]));
    let (slope, size) = (-1.5f32, [1, values.len()]);
    let (bits, mut bytes) = (slope.to_ne_bytes(), vec![0; 2 * values.len()]);
    for (isa, [stored, dtype]) in
        isas().into_iter().flat_map(|isa| [(isa, [DType::Bf16, DType::F16]), (isa, [DType::F16, DType::Bf16])])
    {
        let input = Matrix::over(bytemuck::cast_slice(&values), stored, size, 0);
        let check = |bytes: &[u8], expected: &dyn Fn(f32) -> f32| {
            let got = Matrix::over(bytes, dtype, size, 0).row(0);
            for at in (0..values.len()).step_by(APART) {
                let x = input.row(0).exact(at) as f32;
                assert!(is_same(got.exact(at) as f32, expected(x)), "{x:e} in {dtype} on {}", isa.name());
            }
        };
        transfer(isa, &input, &MatrixMut::over_mut(&mut bytes, dtype, size, values.len()));
        check(&bytes, &|x| dtype.round(x));
        let inputs = [(bytemuck::cast_slice(&values), stored, values.len()), (&bits[..], DType::F32, 1)]
            .map(|(bytes, stored, len)| View::over(bytes, stored, line(len)).cast(dtype));
        prelu(isa, inputs.each_ref(), &ViewMut::over_mut(&mut bytes, dtype, line(values.len())));
        check(&bytes, &|x| expected(x, slope, dtype, dtype));
    }
}

/// The CPU's own conversion would flush them. One among many must not be missed, wherever it is.
#[test]
fn a_lone_tiny_value_is_kept() {
    for_cases(200, |isa, rng| {
        let (len, slope) = (size(rng, 300), pick(rng, &[0.25f32, -1.0, 2f32.powi(-63), 2f32.powi(-100)]));
        let mut values: Vec<f32> = (0..len).map(|_| rng.f32() - 0.5).collect();
        let tiny = pick(rng, &[0, 1, 0x8001, 0x7f_ffff, 0x80_0000, 0x1f80_0000, 0x1fff_0000, 0x2000_0000]);
        values[rng.usize(..len)] = f32::from_bits(tiny | u32::from(rng.bool()) << 31);
        let line = |len: usize| Layout::row_major(&Shape::of(&[len]));
        let (bits, mut bytes) = (slope.to_ne_bytes(), vec![0; 2 * len]);
        let inputs = [(bytemuck::cast_slice(&values), len), (&bits[..], 1)]
            .map(|(bytes, len)| View::over(bytes, DType::F32, line(len)).cast(DType::Bf16));
        let out = ViewMut::over_mut(&mut bytes, DType::Bf16, line(len));
        prelu(isa, inputs.each_ref(), &out);
        for (index, &x) in values.iter().enumerate() {
            assert!(
                is_same(at(&out.reading(), &[index]) as f32, expected(x, slope, DType::Bf16, DType::Bf16)),
                "{x:e}"
            );
        }
    });
}
