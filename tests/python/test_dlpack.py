"""DLPack in and out, with NumPy's and PyTorch's own tensors, through the Python example's binding."""

import ctypes
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np
import pytest
import torch

import autocast as ac

ERR_ARGUMENT, ERR_DTYPE = 1, 2
DELETER = ctypes.CFUNCTYPE(None, c_void_p)
TORCH_DTYPES = {torch.float32: ac.F32, torch.bfloat16: ac.BF16, torch.float16: ac.F16, torch.float64: ac.F64}
NUMPY_DTYPES = {np.float32: ac.F32, np.float16: ac.F16, np.float64: ac.F64}
VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.swapaxes(0, 2),
    "sliced": lambda a: a[1:, ::2, 1:3],
    "scalar": lambda a: a[1, 2, 3, ...],
    "eight dimensions": lambda a: a.reshape(1, 2, 1, 3, 2, 1, 2, 1),
}


class Managed(ac.ManagedHead):
    """DLManagedTensorVersioned, with the fields of its DLTensor."""

    _fields_ = [
        ("flags", c_uint64),
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class Export:
    """A real export whose deleter is counted, and whose fields can be set to what other producers give."""

    def __init__(self, array, **fields):
        self.capsule = array.__dlpack__(max_version=(1, 0))
        self.managed = Managed.from_address(ac.capsule_pointer(self.capsule, ac.FRESH))
        self.deletions = 0
        self.real_deleter = DELETER(ctypes.cast(self.managed.deleter, c_void_p).value)
        self.managed.deleter = self.counting_deleter = DELETER(self.delete)
        for name, value in fields.items():
            setattr(self.managed, name, value)

    def delete(self, pointer):
        self.deletions += 1
        if self.deletions == 1:
            self.real_deleter(pointer)

    def __dlpack__(self, **_):
        return self.capsule

    def drop(self):
        self.capsule = None


def numbers(dtype=np.float32):
    return np.arange(-12, 12, dtype=dtype).reshape(2, 3, 4)


def computed(tensor):
    """The values as the library reads them."""
    return np.from_dlpack(ac.cast(tensor, ac.F64))


@pytest.mark.parametrize("view", [*VIEWS.values(), lambda a: a[::-1, :, ::-2]], ids=[*VIEWS, "reversed"])
@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_in_and_out_without_a_copy(dtype, view):
    array = view(numbers(dtype))
    tensor = ac.from_dlpack(array)
    assert (tensor.descriptor.data, tensor.dtype) == (array.ctypes.data, NUMPY_DTYPES[dtype])
    assert np.array_equal(computed(tensor), array)
    back = np.from_dlpack(tensor)
    assert (back.ctypes.data, back.dtype) == (array.ctypes.data, array.dtype) and np.array_equal(back, array)


@pytest.mark.parametrize("view", [*VIEWS.values(), lambda a: a[0, 0, 1].expand(3, 5)], ids=[*VIEWS, "expanded"])
@pytest.mark.parametrize("dtype", TORCH_DTYPES)
def test_pytorch_in_and_out_without_a_copy(dtype, view):
    source = view(torch.from_numpy(numbers()).to(dtype))
    tensor = ac.from_dlpack(source)
    assert (tensor.descriptor.data, tensor.dtype) == (source.data_ptr(), TORCH_DTYPES[dtype])
    assert np.array_equal(computed(tensor), source.double())
    back = torch.from_dlpack(tensor)
    assert (back.data_ptr(), back.dtype) == (source.data_ptr(), dtype) and torch.equal(back, source)


@pytest.mark.parametrize("empty", [np.zeros((3, 0), np.float32), torch.zeros(3, 0)], ids=["NumPy", "PyTorch"])
def test_empty(empty):
    result = ac.cast(ac.from_dlpack(empty), ac.F16)
    assert np.from_dlpack(result).shape == torch.from_dlpack(result).shape == (3, 0)


def test_a_result_under_autocast_is_what_pytorch_gives():
    x, slope = torch.randn(4, 5, 6, generator=torch.manual_seed(0)), torch.linspace(-1, 1, 5)
    with ac.scope(ac.BF16):
        result = ac.prelu(ac.from_dlpack(x), ac.from_dlpack(slope))
    shared = torch.from_dlpack(result)
    assert shared.data_ptr() == result.descriptor.data
    assert torch.equal(shared, torch.prelu(x.bfloat16(), slope.bfloat16()))


def test_an_imported_tensor_takes_a_result():
    target = np.zeros((4, 3, 2), np.float32)
    ac.lib.ac_cast(ac.from_dlpack(numbers(np.float16)), ac.F32, ac.from_dlpack(target.T))
    assert np.array_equal(target.T, numbers())


def test_null_strides_mean_row_major():
    export = Export(numbers(), strides=None)
    assert np.array_equal(computed(ac.from_dlpack(export)), numbers())


@pytest.mark.parametrize("offset", [1, 4, 40])
def test_byte_offset(offset):
    export = Export(numbers(), byte_offset=offset)
    export.managed.data -= offset
    assert np.array_equal(computed(ac.from_dlpack(export)), numbers())


def test_an_export_is_complete():
    tensor = ac.cast(ac.from_dlpack(numbers()), ac.BF16)
    export = Export(tensor)
    m = export.managed
    assert (m.major, m.flags, m.device_type, m.device_id, m.code, m.bits, m.lanes) == (1, 0, 1, 0, 4, 16, 1)
    assert (m.shape[: m.ndim], m.strides[: m.ndim]) == ([2, 3, 4], [12, 4, 1])
    assert m.data + m.byte_offset == tensor.descriptor.data
    tensor.free()


def test_a_read_only_array_is_read_and_never_written():
    array = numbers()
    array.flags.writeable = False
    tensor = ac.from_dlpack(array)
    assert np.array_equal(computed(tensor), array)
    with pytest.raises(ac.Error, match="read-only") as refusal:
        ac.lib.ac_cast(ac.from_dlpack(np.ones_like(array)), ac.F32, tensor)
    assert refusal.value.status == ERR_ARGUMENT and np.array_equal(array, numbers())
    assert not np.from_dlpack(tensor).flags.writeable


def test_read_only_is_not_frozen():
    weight = np.eye(40, dtype=np.float32)
    x, tensor = ac.from_dlpack(np.ones((20, 40), np.float32)), ac.from_dlpack(np.broadcast_to(weight, weight.shape))
    with ac.scope(ac.BF16):
        before = computed(ac.linear(x, tensor))
        weight *= 2
        assert np.array_equal(computed(ac.linear(x, tensor)), 2 * before) and before.all()


def test_only_a_frozen_tensor_goes_out_read_only():
    assert np.from_dlpack(ac.cast(ac.from_dlpack(numbers()), ac.F16)).flags.writeable
    assert not np.from_dlpack(ac.cast(ac.from_dlpack(numbers()), ac.F16).freeze()).flags.writeable


@pytest.mark.parametrize("make", [numbers, lambda: torch.ones(5)], ids=["NumPy", "PyTorch"])
def test_the_deleter_runs_once_at_the_free(make):
    export = Export(make())
    tensor = ac.from_dlpack(export)
    copy = ac.Descriptor.from_buffer_copy(tensor.descriptor)
    export.drop()
    computed(tensor)
    assert export.deletions == 0
    with ThreadPoolExecutor() as elsewhere:
        elsewhere.submit(tensor.free).result()
    assert export.deletions == 1
    with pytest.raises(ac.Error, match="freed"):
        ac.lib.ac_cast(copy, ac.F32, ac.Tensor())
    ac.lib.ac_tensor_free(ctypes.byref(copy))
    tensor.free()
    assert export.deletions == 1


def test_a_null_deleter_is_allowed():
    export = Export(numbers(), deleter=DELETER())
    tensor = ac.from_dlpack(export)
    assert np.array_equal(computed(tensor), numbers())
    tensor.free()
    assert export.deletions == 0
    export.delete(ctypes.addressof(export.managed))


def test_the_source_lives_until_the_free():
    array = numbers().copy()
    alive, tensor = weakref.ref(array), ac.from_dlpack(array)
    del array
    assert alive() is not None and np.array_equal(computed(tensor), numbers())
    tensor.free()
    assert alive() is None


@pytest.mark.parametrize("consumer", [np, torch])
def test_the_source_lives_until_its_last_export_ends(consumer):
    export = Export(numbers())
    tensor = ac.from_dlpack(export)
    first, second = consumer.from_dlpack(tensor), consumer.from_dlpack(tensor)
    tensor.free()
    del first
    assert export.deletions == 0 and np.array_equal(second, numbers())
    del second
    assert export.deletions == 1


@pytest.mark.parametrize("consumer", [np, torch])
@pytest.mark.parametrize("size", [10, 1_000_000])
def test_an_export_outlives_a_result_that_is_replaced_and_freed(consumer, size):
    ones, zeros = (ac.from_dlpack(np.full(size, value, np.float16)) for value in (1, 0))
    result = ac.cast(ones, ac.F32)
    shared = consumer.from_dlpack(result)
    for _ in range(3):
        ac.lib.ac_cast(zeros, ac.F32, result)
    result.free()
    others = [ac.cast(zeros, ac.F32) for _ in range(3)]
    assert (shared == 1).all() and not any(computed(other).any() for other in others)


def test_an_export_that_the_consumer_refuses_is_released():
    export = Export(torch.ones(3, dtype=torch.bfloat16))
    tensor = ac.from_dlpack(export)
    with pytest.raises((RuntimeError, BufferError), match="dtype"):
        np.from_dlpack(tensor)
    del tensor
    gc.collect()
    assert export.deletions == 1


@pytest.mark.parametrize(
    "source, fields, status, cause",
    [
        (numbers(), {"device_type": 2}, ERR_ARGUMENT, "device"),
        (torch.ones(3), {"device_type": 8}, ERR_ARGUMENT, "device"),
        (numbers(), {"major": 2}, ERR_ARGUMENT, "version"),
        (numbers(), {"major": 0}, ERR_ARGUMENT, "version"),
        (np.ones((1,) * 9), {}, ERR_ARGUMENT, "9"),
        (numbers(), {"lanes": 4}, ERR_DTYPE, "4 lane"),
        (numbers(np.int32), {}, ERR_DTYPE, "int"),
        (np.ones(3, np.uint8), {}, ERR_DTYPE, "int"),
        (np.ones(3, bool), {}, ERR_DTYPE, "bool"),
        (numbers(np.complex64), {}, ERR_DTYPE, "complex"),
        (torch.ones(3, dtype=torch.int64), {}, ERR_DTYPE, "int"),
        (torch.ones(3, dtype=torch.float8_e4m3fn), {}, ERR_DTYPE, "8"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_the_tensor_to_its_producer(source, fields, status, cause):
    export, out = Export(source, **fields), ac.Tensor()
    try:
        with pytest.raises(ac.Error, match=f"^ac_tensor_from_dlpack: .*{cause}") as refusal:
            ac.lib.ac_tensor_from_dlpack(ctypes.addressof(export.managed), out)
        assert refusal.value.status == status
        assert export.deletions == 0 and not any(bytes(out.descriptor))
    finally:
        export.drop()
    assert export.deletions == 1


def test_a_later_minor_version_is_accepted():
    export = Export(numbers(), minor=99)
    assert np.array_equal(computed(ac.from_dlpack(export)), numbers())


def test_a_freed_tensor_is_not_exported():
    tensor = ac.cast(ac.from_dlpack(numbers()), ac.F16)
    copy, out = ac.Descriptor.from_buffer_copy(tensor.descriptor), c_void_p()
    tensor.free()
    with pytest.raises(ac.Error, match="freed"):
        ac.lib.ac_tensor_to_dlpack(copy, out)
    assert out.value is None
