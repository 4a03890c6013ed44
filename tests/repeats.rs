//! A small product or batch that is like a recent one skips most checks. It must behave as the first of its kind does.

mod support;

use autocast::ffi::*;
use std::ptr::{null, null_mut};
use support::{assert_refused, values};

/// A tensor of the library's, with one value throughout.
fn filled(value: f32, shape: &[i64]) -> ac_tensor {
    let mut tensor = ac_tensor::default();
    // SAFETY: the new tensor is dense, and has so many f32.
    unsafe {
        assert_eq!(ac_tensor_alloc(AC_F32, shape.len() as i32, shape.as_ptr(), &mut tensor), AC_OK);
        std::slice::from_raw_parts_mut(tensor.data.cast(), shape.iter().product::<i64>() as usize).fill(value);
    }
    tensor
}

fn frozen(mut tensor: ac_tensor) -> ac_tensor {
    // SAFETY: the descriptor is the library's.
    assert_eq!(unsafe { ac_tensor_freeze(&mut tensor) }, AC_OK);
    tensor
}

fn free(tensors: impl IntoIterator<Item = ac_tensor>) {
    // SAFETY: the descriptors are the library's.
    tensors.into_iter().for_each(|mut tensor| unsafe { ac_tensor_free(&mut tensor) });
}

/// The input, the weight, the bias, the slope and the output of a layer that gives -32 + 2, and -15 after its slope.
fn layer() -> [ac_tensor; 5] {
    [(1.0, &[4, 16][..]), (-2.0, &[16, 16]), (2.0, &[16]), (0.5, &[16]), (0.0, &[4, 16])]
        .map(|(value, shape)| filled(value, shape))
}

fn linear([x, weight, bias, slope, out]: &mut [ac_tensor; 5], is_activated: bool) -> ac_status {
    // SAFETY: each descriptor is sound, or is one that the library can tell is not.
    unsafe { if is_activated { ac_linear_prelu(x, weight, bias, slope, out) } else { ac_linear(x, weight, bias, out) } }
}

/// With some words of its message.
type Fault = (fn(&mut ac_tensor), &'static str);

const FAULTS: [Fault; 6] = [
    (|tensor| tensor.data = null_mut(), "NULL"),
    (|tensor| tensor.flags = 2, "flags"),
    (|tensor| tensor.dtype = 9, "dtype"),
    (|tensor| tensor.strides = [0; _], "strides"),
    (|tensor| tensor.data = tensor.data.wrapping_byte_add(4), "leaves its tensor"),
    (|tensor| free([*tensor]), "was freed"),
];

#[test]
fn a_fault_in_any_descriptor_is_still_refused() {
    for (at, is_activated, is_frozen) in (0..20).map(|case| (case / 4, case & 1 == 1, case & 2 == 2)) {
        for (fault, words) in FAULTS.into_iter().filter(|_| at != 3 || is_activated) {
            let mut tensors = layer();
            tensors[1] = if is_frozen { frozen(tensors[1]) } else { tensors[1] };
            for _ in 0..3 {
                assert_eq!(linear(&mut tensors, is_activated), AC_OK);
                assert_eq!(values(&tensors[4]), [if is_activated { -15.0 } else { -30.0 }; 64]);
            }
            let sound = tensors;
            fault(&mut tensors[at]);
            assert_refused(linear(&mut tensors, is_activated), AC_ERR_ARGUMENT, words);
            free(sound);
        }
    }
}

#[test]
fn an_output_that_has_been_frozen_is_refused() {
    let mut tensors = layer();
    assert_eq!([(); 2].map(|()| linear(&mut tensors, false)), [AC_OK; 2]);
    frozen(tensors[4]);
    assert_refused(linear(&mut tensors, false), AC_ERR_ARGUMENT, "frozen");
    free(tensors);
}

#[test]
fn an_output_may_come_to_overlap_an_input() {
    for at in 0..4 {
        let (mut tensors, room) = (layer(), filled([1.0, -2.0, 2.0, 0.5][at], &[512]));
        let is_activated = at == 3;
        assert_eq!([(); 2].map(|()| linear(&mut tensors, is_activated)), [AC_OK; 2]);
        let mut moved = tensors;
        (moved[at].data, moved[at].handle) = (room.data.wrapping_byte_add(64), room.handle);
        (moved[4].data, moved[4].handle) = (room.data, room.handle);
        assert_eq!(linear(&mut moved, is_activated), AC_OK);
        assert_eq!(values(&moved[4]), [if is_activated { -15.0 } else { -30.0 }; 64]);
        free(tensors.into_iter().chain([room]));
    }
}

#[test]
fn the_scope_and_its_policies_are_heeded_in_each_call() {
    let (mut tensors, third) = (layer(), filled(1.0 / 3.0, &[4, 16]));
    free([std::mem::replace(&mut tensors[0], third), std::mem::take(&mut tensors[4])]);
    let scopes = [AC_DTYPE_NONE, AC_BF16, AC_F16, AC_F32];
    let cases =
        scopes.into_iter().flat_map(|scope| [None, Some(AC_OP_LINEAR), Some(AC_OP_PRELU)].map(|op| (scope, op)));
    let outcome = |tensors: &mut [ac_tensor; 5], (scope, in_f32): (ac_dtype, Option<ac_op>), is_activated: bool| {
        assert_eq!(ac_autocast_enter(scope), AC_OK);
        assert!(in_f32.is_none_or(|op| ac_autocast_set_policy(op, AC_POLICY_FP32) == AC_OK));
        assert_eq!([linear(tensors, is_activated), ac_autocast_exit()], [AC_OK; 2]);
        (tensors[4].dtype, values(&tensors[4]))
    };
    for is_activated in [false, true] {
        for case in cases.clone().cycle().take(36) {
            let got = outcome(&mut tensors, case, is_activated);
            // With a dimension more than any that is remembered, this is the first of its kind.
            let mut first = tensors;
            (first[0].ndim, first[4]) = (6, ac_tensor::default());
            first[0].shape[..6].copy_from_slice(&[1, 1, 1, 1, 4, 16]);
            first[0].strides[..6].copy_from_slice(&[64, 64, 64, 64, 16, 1]);
            first[3].shape[0] = 1;
            assert_eq!(got, outcome(&mut first, case, is_activated), "{case:?}");
            free([first[4]]);
        }
    }
    free(tensors);
}

#[test]
fn each_of_many_layers_has_its_own_weight() {
    let sizes = (1..=40).flat_map(|rows| [(rows, 1.0), (rows, 2.0), (rows, 3.0)]);
    let weight = |value: f32| if value == 3.0 { filled(value, &[16, 16]) } else { frozen(filled(value, &[16, 16])) };
    let layers: Vec<_> = sizes.map(|(rows, value)| (filled(1.0, &[rows, 16]), weight(value), value)).collect();
    let mut y = ac_tensor::default();
    for (x, weight, value) in layers.iter().cycle().take(4 * layers.len()) {
        // SAFETY: the descriptors are the library's.
        unsafe {
            assert_eq!([ac_linear(x, weight, null(), &mut y), ac_linear(&y, weight, null(), &mut y)], [AC_OK; 2])
        };
        assert_eq!(values(&y), vec![256.0 * value * value; 16 * x.shape[0] as usize]);
    }
    free(layers.into_iter().flat_map(|(x, weight, _)| [x, weight]).chain([y]));
}

#[test]
fn a_result_is_replaced_and_the_callers_f32_is_not_rounded() {
    let [x, weight, mut wide] =
        [(1.0, [4, 257]), (1.0, [16, 257]), (0.0, [4, 16])].map(|(value, shape)| filled(value, &shape));
    let mut y = ac_tensor::default();
    assert_eq!(ac_autocast_enter(AC_BF16), AC_OK);
    for round in 0..3 {
        let (earlier, mut other) = (y, ac_tensor::default());
        // SAFETY: the descriptors are the library's.
        unsafe {
            assert_eq!([&mut wide, &mut y].map(|out| ac_linear(&x, &weight, null(), out)), [AC_OK; 2]);
            assert!(round == 0 || ac_relu(&earlier, &mut other) == AC_ERR_ARGUMENT);
            // An earlier result in f32 is like the caller's output in all but its handle.
            assert_eq!([ac_contiguous(&wide, &mut other), ac_linear(&x, &weight, null(), &mut other)], [AC_OK; 2]);
        }
        let got = [&wide, &y, &other].map(|out| (out.dtype, values(out)));
        assert_eq!(
            got,
            [(AC_F32, 257.0), (AC_BF16, 256.0), (AC_BF16, 256.0)].map(|(dtype, sum)| (dtype, vec![sum; 64]))
        );
        free([other]);
    }
    assert_eq!(ac_autocast_exit(), AC_OK);
    free([x, weight, wide, y]);
}

/// The operands and the output of a batch that gives 16. Each token's heads lie together in all three.
fn attention() -> [ac_tensor; 3] {
    [1.0, 2.0, 0.0].map(|value| {
        let mut tensor = filled(value, &[8, 3, 8]);
        // SAFETY: the descriptor is the library's.
        assert_eq!(unsafe { ac_tensor_permute(&mut tensor, [1, 0, 2].as_ptr(), 3) }, AC_OK);
        tensor
    })
}

fn matmul([a, b, out]: &mut [ac_tensor; 3]) -> ac_status {
    // SAFETY: each descriptor is sound, or is one that the library can tell is not.
    unsafe { ac_matmul(a, b, out) }
}

#[test]
fn a_fault_in_a_batch_is_still_refused() {
    for (at, (fault, words)) in (0..3).flat_map(|at| FAULTS.map(|fault| (at, fault))) {
        let mut tensors = attention();
        assert_eq!([(); 2].map(|()| matmul(&mut tensors)), [AC_OK; 2]);
        assert_eq!(values(&tensors[2]), [16.0; 192]);
        let sound = tensors;
        fault(&mut tensors[at]);
        assert_refused(matmul(&mut tensors), AC_ERR_ARGUMENT, words);
        free(sound);
    }
}

#[test]
fn one_value_that_repeats_needs_its_flag_in_each_call() {
    for at in 0..2 {
        let mut tensors = attention();
        (tensors[at].strides, tensors[at].flags) = ([0; _], AC_TENSOR_EXPANDED);
        assert_eq!([(); 2].map(|()| matmul(&mut tensors)), [AC_OK; 2]);
        tensors[at].flags = 0;
        assert_refused(matmul(&mut tensors), AC_ERR_ARGUMENT, "strides");
        free(tensors);
    }
}

/// The output that overlaps has gaps, which the copy that it is written by lacks.
#[test]
fn a_batch_may_overlap_its_input_in_some_calls() {
    let [a, b, unused] = attention();
    for overlaps in [true, false, false, true] {
        let room = filled(1.0, &[1000]);
        let a = ac_tensor { data: room.data, handle: room.handle, ..a };
        let start = if overlaps { 100 } else { 400 };
        let mut out = ac_tensor { data: room.data.wrapping_byte_add(4 * start), ..a };
        out.strides[..3].copy_from_slice(&[128, 16, 1]);
        assert_eq!(matmul(&mut [a, b, out]), AC_OK);
        let is_written = |at: usize| (start..start + 384).contains(&at) && (at - start) % 16 < 8;
        assert!(values(&room).iter().enumerate().all(|(at, &value)| value == if is_written(at) { 16.0 } else { 1.0 }));
        free([room]);
    }
    free([a, b, unused]);
}

#[test]
fn a_result_of_a_batch_is_row_major_whatever_the_earlier_one_was() {
    let [a, b, given] = attention();
    assert_eq!(matmul(&mut [a, b, given]), AC_OK);
    let mut y = ac_tensor::default();
    for _ in 0..3 {
        // SAFETY: the descriptors are the library's.
        unsafe {
            // This result is like the caller's output in all but its handle.
            assert_eq!(ac_relu(&given, &mut y), AC_OK);
            assert_eq!(y.strides, given.strides);
            assert_eq!([ac_matmul(&a, &b, &mut y), ac_matmul(&y, &b, &mut y)], [AC_OK; 2]);
        }
        assert_eq!((&y.strides[..3], values(&y)), (&[64, 8, 1][..], vec![256.0; 192]));
    }
    free([a, b, given, y]);
}

#[test]
fn a_batch_of_no_terms_gives_zeros_whatever_its_strides() {
    let tensors @ [mut a, mut b, out] = attention();
    (a.shape[2], a.handle, b.shape[1], b.handle) = (0, 0, 0, 0);
    a.strides[..3].copy_from_slice(&[(1 << 61) - 8, 0, 0]);
    b.strides[1] = 0;
    for _ in 0..3 {
        // SAFETY: the output has so many f32.
        unsafe { std::slice::from_raw_parts_mut(out.data.cast(), 192) }.fill(1f32);
        assert_eq!(matmul(&mut [a, b, out]), AC_OK);
        assert_eq!(values(&out), [0.0; 192]);
    }
    free(tensors);
}
