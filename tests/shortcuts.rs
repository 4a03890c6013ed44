//! Calls on dense tensors take a shortcut, and so do batches that are like a recent one. It must give the general path's bits.

#[expect(dead_code, reason = "no call is refused here")]
mod support;

use autocast::ffi::*;
use fastrand::Rng;
use std::ptr::null;
use support::values;

const DTYPES: [ac_dtype; 3] = [AC_F32, AC_BF16, AC_F16];

fn random(rng: &mut Rng, shape: &[i64]) -> ac_tensor {
    let mut data: Vec<f32> = (0..shape.iter().product()).map(|_| rng.f32() - 0.5).collect();
    let (mut wrapped, mut tensor) = (ac_tensor::default(), ac_tensor::default());
    // SAFETY: the vector has the shape's elements, and outlives its descriptor.
    unsafe {
        let data = data.as_mut_ptr().cast();
        assert_eq!(ac_tensor_wrap(data, AC_F32, shape.len() as i32, shape.as_ptr(), null(), &mut wrapped), AC_OK);
        assert_eq!(ac_cast(&wrapped, DTYPES[rng.usize(..3)], &mut tensor), AC_OK);
        if rng.bool() {
            assert_eq!(ac_tensor_freeze(&mut tensor), AC_OK);
        }
    }
    tensor
}

/// Calls `operation` with an output that is not dense, and so takes the general path. Then with that result again, with a
/// zeroed output, and with a result of another shape.
fn check(rng: &mut Rng, operation: impl Fn(&mut ac_tensor) -> ac_status) {
    let described = |out: &ac_tensor| {
        let bits: Vec<u32> = values(out).into_iter().map(f32::to_bits).collect();
        (out.dtype, out.ndim, out.shape, out.strides, bits)
    };
    let [mut out, mut fresh, mut other] = [ac_tensor::default(); 3];
    // SAFETY: the descriptors are the library's.
    unsafe {
        let mut unrelated = random(rng, &[3, 1, 2]);
        assert_eq!(ac_relu(&unrelated, &mut out), AC_OK);
        assert_eq!(ac_tensor_permute(&mut out, [2, 1, 0].as_ptr(), 3), AC_OK);
        assert_eq!(operation(&mut out), AC_OK);
        let (general, first) = (described(&out), out);
        assert_eq!(operation(&mut out), AC_OK);
        assert_eq!(ac_relu(&first, &mut other), AC_ERR_ARGUMENT, "the first result was replaced");
        assert_eq!(operation(&mut fresh), AC_OK);
        assert_eq!(ac_relu(&unrelated, &mut other), AC_OK);
        assert_eq!(operation(&mut other), AC_OK);
        [&out, &fresh, &other].into_iter().for_each(|result| assert_eq!(described(result), general));
        [&mut out, &mut fresh, &mut other, &mut unrelated].into_iter().for_each(|tensor| ac_tensor_free(tensor));
    }
}

#[test]
fn prelu_of_small_images_gives_the_bits_of_the_general_path() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..1000 {
        let limits = [[5, 300, 1, 1], [4, 300, 3, 3], [4, 40, 8, 8], [3, 12, 40, 40], [40, 3, 2, 2]][rng.usize(..5)];
        let shape = limits.map(|most| rng.i64(1..=most));
        let slopes = if rng.u8(..4) == 0 { 1 } else { shape[1] };
        let mut tensors = [random(rng, &shape), random(rng, &[slopes])];
        // SAFETY: the descriptors are the library's.
        unsafe {
            assert_eq!(ac_autocast_enter(DTYPES[rng.usize(..3)]), AC_OK);
            check(rng, |out| ac_prelu(&tensors[0], &tensors[1], out));
            assert_eq!(ac_autocast_exit(), AC_OK);
            tensors.iter_mut().for_each(|tensor| ac_tensor_free(tensor));
        }
    }
}

#[test]
fn a_shortcut_gives_the_bits_of_the_general_path() {
    let rng = &mut Rng::with_seed(1);
    for case in 0..3300 {
        let limits = [
            [2, 12, 40, 24],
            [3, 12, 70, 70],
            [3, 12, 70, 70],
            [2, 3, 400, 700],
            [3, 200, 20, 700],
            [1, 1, 70, 2500],
            [2, 9, 16, 900],
            [1, 17, 40, 700],
            [1, 150, 140, 140],
        ];
        let limits = limits[rng.usize(..limits.len())];
        let [batch, rows, cols, depth] = limits.map(|most| if rng.u8(..8) == 0 { 1 } else { rng.i64(1..=most) });
        // Both the narrow kernels and a direct way suit this size.
        let [batch, rows, cols, depth] = if case < 3200 { [batch, rows, cols, depth] } else { [1, 128, 3, 64] };
        // Whole vectors of columns need no padding.
        let cols = if rng.bool() { cols } else { 16 * rng.i64(1..=5) };
        let shape = &[batch, rows, depth][rng.usize(..3)..];
        let slopes = if rng.bool() { shape.get(1).copied().unwrap_or(1) } else { 1 };
        let channels = if rng.bool() { [1, cols, rows][shape.len() - 1] } else { 1 };
        let mut tensors =
            [shape, &[cols, depth], &[depth, cols], &[cols], &[slopes], &[channels]].map(|shape| random(rng, shape));
        if rng.bool() {
            for matrix in &mut tensors[1..3] {
                // SAFETY: the descriptor is the library's.
                assert_eq!(unsafe { ac_tensor_permute(matrix, [1, 0].as_ptr(), 2) }, AC_OK);
            }
            tensors.swap(1, 2);
        }
        let [x, weight, b, bias, slope, later_slope] = &tensors;
        let bias = if rng.bool() { bias } else { null() };
        // SAFETY: the descriptors are the library's.
        unsafe {
            assert_eq!(ac_autocast_enter(DTYPES[rng.usize(..3)]), AC_OK);
            check(rng, |out| ac_linear(x, weight, bias, out));
            check(rng, |out| ac_linear_prelu(x, weight, bias, later_slope, out));
            check(rng, |out| ac_matmul(x, b, out));
            check(rng, |out| ac_prelu(x, slope, out));
            assert_eq!(ac_autocast_exit(), AC_OK);
            tensors.iter_mut().for_each(|tensor| ac_tensor_free(tensor));
        }
    }
}

/// A view of `[batch, heads, rows, cols]` in a new tensor, whose dimensions lie in this `order`.
fn heads(rng: &mut Rng, shape: [i64; 4], order: [usize; 4]) -> ac_tensor {
    let (mut tensor, back) = (random(rng, &order.map(|dim| shape[dim])), [0, 1, 2, 3]);
    let back = back.map(|dim| order.iter().position(|&at| at == dim).unwrap() as i32);
    // SAFETY: the descriptor is the library's.
    assert_eq!(unsafe { ac_tensor_permute(&mut tensor, back.as_ptr(), 4) }, AC_OK);
    tensor
}

/// The same view with more dimensions than any that is remembered.
fn unfamiliar(mut tensor: ac_tensor) -> ac_tensor {
    tensor.shape.copy_within(0..4, 2);
    tensor.strides.copy_within(0..4, 2);
    (tensor.ndim, tensor.shape[0], tensor.shape[1]) = (6, 1, 1);
    tensor
}

#[test]
fn a_batch_like_an_earlier_one_has_the_bits_of_the_general_path() {
    const ORDERS: [[usize; 4]; 5] = [[0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2], [0, 3, 1, 2], [1, 0, 2, 3]];
    let rng = &mut Rng::with_seed(3);
    for _ in 0..600 {
        let limits =
            [[1, 12, 20, 20, 64], [3, 4, 4, 70, 130], [1, 3, 40, 70, 40], [3, 3, 9, 12, 600], [3, 3, 140, 4, 70]]
                [rng.usize(..5)];
        let [batch, count, rows, cols, depth] = limits.map(|most| rng.i64(1..=most));
        let (orders, shared) = ([(); 3].map(|()| ORDERS[rng.usize(..5)]), [(); 2].map(|()| rng.u8(..6) == 0));
        let [left, right] = shared.map(|is_shared| if is_shared { 1 } else { count });
        let (scope, mut result) = (DTYPES[rng.usize(..3)], ac_tensor::default());
        let shape = [batch, left.max(right), rows, cols];
        let mut room = vec![f32::NAN; shape.iter().product::<i64>() as usize];
        let mut given = ac_tensor { data: room.as_mut_ptr().cast(), dtype: AC_F32, ndim: 4, ..Default::default() };
        orders[2].iter().rev().fold(1, |stride, &dim| {
            (given.shape[dim], given.strides[dim]) = (shape[dim], stride);
            stride * shape[dim]
        });
        assert_eq!(ac_autocast_enter(scope), AC_OK);
        // Some of these have the dtypes of an earlier one, and all have other values.
        let mut kept = Vec::new();
        for _ in 0..8 {
            let a = heads(rng, [batch, left, rows, depth], orders[0]);
            let b = heads(rng, [batch, right, depth, cols], orders[1]);
            let bits = |out: &ac_tensor| values(out).into_iter().map(f32::to_bits).collect::<Vec<_>>();
            let [mut general, mut wide] = [ac_tensor::default(), unfamiliar(given)];
            // SAFETY: the descriptors are the library's, or describe the vector.
            unsafe {
                assert_eq!([&mut general, &mut wide].map(|out| ac_matmul(&unfamiliar(a), &b, out)), [AC_OK; 2]);
                let expected = [bits(&general), bits(&wide)];
                for _ in 0..2 {
                    std::slice::from_raw_parts_mut(given.data.cast(), room.len()).fill(f32::NAN);
                    assert_eq!([&mut result, &mut given].map(|out| ac_matmul(&a, &b, out)), [AC_OK; 2]);
                    assert!([bits(&result), bits(&given)] == expected, "{shape:?} by {depth} in {orders:?}");
                    assert_eq!((result.dtype, &result.shape[..4]), (scope, &shape[..]));
                }
            }
            kept.extend([a, b, general]);
        }
        assert_eq!(ac_autocast_exit(), AC_OK);
        // SAFETY: the descriptors are the library's.
        kept.iter_mut().chain([&mut result]).for_each(|tensor| unsafe { ac_tensor_free(tensor) });
    }
}
