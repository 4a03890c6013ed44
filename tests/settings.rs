//! A setting of the whole process may change while another thread is in a call. No other test may run beside this one.

#[expect(dead_code, reason = "no call is refused here")]
mod support;

use autocast::ffi::*;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use support::values;

fn wrapped(data: &mut [f32], shape: &[i64]) -> ac_tensor {
    assert!(shape.iter().product::<i64>() <= data.len() as i64);
    let mut tensor = ac_tensor::default();
    // SAFETY: the data has the shape's elements.
    let status = unsafe {
        ac_tensor_wrap(data.as_mut_ptr().cast(), AC_F32, shape.len() as i32, shape.as_ptr(), null(), &mut tensor)
    };
    assert_eq!(status, AC_OK);
    tensor
}

/// Only a CPU with an instruction for bf16 has other bits to give.
#[test]
fn a_route_is_never_kept_for_other_kernels_than_its_own() {
    let mut rng = fastrand::Rng::with_seed(1);
    let [mut a, mut b, mut sums] = [(); 3].map(|()| (0..1 << 15).map(|_| rng.f32() - 0.5).collect::<Vec<_>>());
    assert_eq!(ac_autocast_enter(AC_BF16), AC_OK);
    for (rows, depth) in (8..28).flat_map(|rows| (40..70).map(move |depth| (rows, 2 * depth))) {
        let mut weight = wrapped(&mut b, &[2, depth, 32]);
        // SAFETY: the descriptor is of a vector that outlives it.
        assert_eq!(unsafe { ac_tensor_freeze(&mut weight) }, AC_OK);
        let mut product = |ones: &[i64]| {
            let [x, mut out] = [(&mut a, depth), (&mut sums, 32)]
                .map(|(data, cols)| wrapped(data, &[ones, &[2, rows, cols]].concat()));
            // SAFETY: as above.
            assert_eq!(unsafe { ac_matmul(&x, &weight, &mut out) }, AC_OK);
            values(&out)
        };
        let (has_started, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    assert_eq!([0, 1].map(|on| ac_set_reproducible(on)), [AC_OK; 2]);
                    has_started.store(true, Relaxed);
                }
            });
            while !has_started.load(Relaxed) {
                std::thread::yield_now();
            }
            product(&[]);
            is_over.store(true, Relaxed);
        });
        // With more dimensions than any that is remembered, the second is the first of its kind.
        assert!(product(&[]) == product(&[1; 3]), "{rows} rows of {depth}");
        // SAFETY: the descriptor is the library's.
        unsafe { ac_tensor_free(&mut weight) };
    }
}
