use super::abi::{CPU, DLDataType, DLTensor, READ_ONLY};
use crate::dtype::DType;
use crate::ffi::*;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};

/// Another library's memory, which counts the calls of its deleter.
struct Producer {
    values: [f32; 5],
    shape: [i64; 2],
    deletions: AtomicU32,
}

unsafe extern "C" fn count_deletion(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: the context is a producer's counter.
    unsafe { (*(*managed).manager_ctx.cast::<AtomicU32>()).fetch_add(1, Ordering::Relaxed) };
}

impl Producer {
    fn new() -> Self {
        Self { values: [9.0, -1.0, 2.0, -3.0, 4.0], shape: [2, 2], deletions: AtomicU32::new(0) }
    }

    /// The last four values, with no strides.
    fn offer(&mut self, flags: u64) -> DLManagedTensorVersioned {
        let dl_tensor = DLTensor {
            data: self.values.as_mut_ptr().cast(),
            device_type: CPU,
            device_id: 0,
            ndim: 2,
            dtype: DLDataType::of(DType::F32),
            shape: self.shape.as_mut_ptr(),
            strides: null_mut(),
            byte_offset: 4,
        };
        let manager_ctx = self.deletions.as_ptr().cast();
        DLManagedTensorVersioned { version: [1, 0], manager_ctx, deleter: Some(count_deletion), flags, dl_tensor }
    }

    fn deletions(&self) -> u32 {
        self.deletions.load(Ordering::Relaxed)
    }
}

#[test]
fn an_import_is_given_back_after_its_last_owner() {
    for (flags, writing, values) in
        [(0, AC_OK, [9., 0., 2., 0., 4.]), (READ_ONLY, AC_ERR_ARGUMENT, [9., -1., 2., -3., 4.])]
    {
        let (mut producer, mut tensor, mut exported) = (Producer::new(), ac_tensor::default(), null_mut());
        let mut source = producer.offer(flags);
        // SAFETY: the producer outlives the tensor and its export.
        unsafe {
            assert_eq!(ac_tensor_from_dlpack(&mut source, &mut tensor), AC_OK);
            assert_eq!((ac_relu(&{ tensor }, &mut tensor), producer.values), (writing, values));
            assert_eq!((ac_tensor_to_dlpack(&tensor, &mut exported), (*exported).flags), (AC_OK, flags));
            ac_tensor_free(&mut tensor);
            assert_eq!(producer.deletions(), 0);
            (*exported).deleter.unwrap()(exported);
        }
        assert_eq!(producer.deletions(), 1);
    }
}

#[test]
fn a_refused_import_stays_with_its_owner() {
    type Fault = fn(&mut DLManagedTensorVersioned);
    let faults: [(Fault, _); 7] = [
        (|source| source.version = [2, 0], AC_ERR_ARGUMENT),
        (|source| source.dl_tensor.device_type = 2, AC_ERR_ARGUMENT),
        (|source| source.dl_tensor.dtype.code = 0, AC_ERR_DTYPE),
        (|source| source.dl_tensor.dtype.lanes = 4, AC_ERR_DTYPE),
        (|source| source.dl_tensor.ndim = 9, AC_ERR_ARGUMENT),
        (|source| source.dl_tensor.data = null_mut(), AC_ERR_ARGUMENT),
        (|source| source.dl_tensor.byte_offset = u64::MAX, AC_ERR_ARGUMENT),
    ];
    for (fault, status) in faults {
        let (mut producer, mut tensor) = (Producer::new(), ac_tensor::default());
        let mut source = producer.offer(0);
        fault(&mut source);
        // SAFETY: each fault is one that can be found without harm.
        assert_eq!(unsafe { ac_tensor_from_dlpack(&mut source, &mut tensor) }, status);
        assert_eq!((tensor, producer.deletions()), (ac_tensor::default(), 0));
    }
}

#[test]
fn an_exported_result_keeps_its_values_when_it_is_replaced_and_freed() {
    let (mut producer, mut exported) = (Producer::new(), null_mut());
    let [mut input, mut result] = [ac_tensor::default(); 2];
    let mut source = producer.offer(0);
    // SAFETY: the producer outlives the input, and the export is read before its deleter runs.
    unsafe {
        assert_eq!(ac_tensor_from_dlpack(&mut source, &mut input), AC_OK);
        assert_eq!((ac_relu(&input, &mut result), ac_tensor_to_dlpack(&result, &mut exported)), (AC_OK, AC_OK));
        (0..3).for_each(|_| assert_eq!(ac_mul(&input, &input, &mut result), AC_OK));
        [&mut input, &mut result].into_iter().for_each(|tensor| ac_tensor_free(tensor));
        let DLTensor { data, shape, strides, .. } = (*exported).dl_tensor;
        assert_eq!([shape, strides].map(|pair| pair.cast::<[i64; 2]>().read()), [[2, 2], [2, 1]]);
        assert_eq!(data.cast::<[f32; 4]>().read(), [0.0, 2.0, 0.0, 4.0]);
        (*exported).deleter.unwrap()(exported);
    }
}
