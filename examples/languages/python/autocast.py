"""A small ctypes binding of autocast, to copy and extend. Tensors come and go through DLPack, without a copy."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint64, c_void_p, py_object
from typing import Any

OFF, F32, BF16, F16, F64 = range(5)
MAX_DIMS = 8
DLPACK_CPU = (1, 0)
# A capsule keeps a pointer to its name, so these must live as long as the module.
FRESH, USED = b"dltensor_versioned", b"used_dltensor_versioned"


class Descriptor(ctypes.Structure):
    """ac_tensor."""

    _fields_ = [
        ("data", c_void_p),
        ("dtype", c_int32),
        ("ndim", c_int32),
        ("shape", c_int64 * MAX_DIMS),
        ("strides", c_int64 * MAX_DIMS),
        ("flags", c_uint64),
        ("handle", c_uint64),
    ]


class SavedScope(ctypes.Structure):
    """ac_scope."""

    _fields_ = [("opaque", c_uint64 * 16)]


class ManagedHead(ctypes.Structure):
    """The start of DLManagedTensorVersioned, which is the same in every version."""

    _fields_ = [
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, c_void_p)),
    ]


class Error(RuntimeError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


# CDLL releases the GIL during each call, so Python threads compute at the same time.
lib = ctypes.CDLL({"darwin": "libautocast.0.dylib", "win32": "autocast.dll"}.get(sys.platform, "libautocast.so.0"))
lib.ac_last_error.restype = c_char_p
lib.ac_tensor_free.restype = None


def check(status: int, *_: object) -> int:
    if status != 0:
        raise Error(status, lib.ac_last_error().decode(errors="replace"))
    return status


TENSOR = POINTER(Descriptor)
SIGNATURES: dict[str, list[Any]] = {
    "ac_autocast_enter": [c_int32],
    "ac_autocast_exit": [],
    "ac_autocast_save": [POINTER(SavedScope)],
    "ac_autocast_enter_saved": [POINTER(SavedScope)],
    "ac_tensor_from_dlpack": [c_void_p, TENSOR],
    "ac_tensor_to_dlpack": [TENSOR, POINTER(c_void_p)],
    "ac_tensor_freeze": [TENSOR],
    "ac_cast": [TENSOR, c_int32, TENSOR],
    "ac_prelu": [TENSOR] * 3,
    "ac_linear": [TENSOR] * 4,
}
for name, parameters in SIGNATURES.items():
    getattr(lib, name).argtypes = parameters
    getattr(lib, name).errcheck = check

capsule_new = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
capsule_is = ctypes.PYFUNCTYPE(ctypes.c_int, py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
capsule_rename = ctypes.PYFUNCTYPE(ctypes.c_int, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))


class Tensor:
    """Owns a descriptor. `numpy.from_dlpack` and `torch.from_dlpack` take one."""

    def __init__(self) -> None:
        self.descriptor = Descriptor()
        # A capsule's destructor may run while an exception is pending, which a ctypes callback cannot bear. So the
        # capsules have none, and the tensor releases those that nobody took.
        self._capsules: list[object] = []

    @property
    def _as_parameter_(self) -> object:
        return ctypes.byref(self.descriptor)

    @property
    def dtype(self) -> int:
        return self.descriptor.dtype

    def freeze(self) -> "Tensor":
        lib.ac_tensor_freeze(self)
        return self

    def free(self) -> None:
        while self._capsules:
            capsule = self._capsules.pop()
            if capsule_is(capsule, FRESH):
                managed = capsule_pointer(capsule, FRESH)
                capsule_rename(capsule, USED)
                ManagedHead.from_address(managed).deleter(managed)
        lib.ac_tensor_free(self)

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.free()

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

    def __dlpack__(
        self,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if max_version is None or max_version[0] < 1:
            raise BufferError("autocast gives DLPack 1.0 tensors; the consumer is too old for them")
        if copy or dl_device not in (None, DLPACK_CPU):
            raise BufferError("autocast shares its tensors on the CPU; copy or move the result afterwards")
        managed = c_void_p()
        lib.ac_tensor_to_dlpack(self, managed)
        capsule = capsule_new(managed, FRESH, None)
        self._capsules = [*(held for held in self._capsules if capsule_is(held, FRESH)), capsule]
        return capsule


def from_dlpack(array: Any) -> Tensor:
    capsule = array.__dlpack__(max_version=(1, 0))
    tensor = Tensor()
    lib.ac_tensor_from_dlpack(capsule_pointer(capsule, FRESH), tensor)
    # Only now is the tensor the library's. After a refusal the capsule's own destructor releases it.
    capsule_rename(capsule, USED)
    return tensor


def _result_of(function: Any, *inputs: object) -> Tensor:
    result = Tensor()
    function(*inputs, result)
    return result


def cast(x: Tensor, dtype: int) -> Tensor:
    return _result_of(lib.ac_cast, x, dtype)


def prelu(x: Tensor, weight: Tensor) -> Tensor:
    return _result_of(lib.ac_prelu, x, weight)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _result_of(lib.ac_linear, x, weight, bias)


@contextmanager
def scope(what: int | SavedScope) -> Iterator[None]:
    """Autocast on this thread, to a dtype or as `save_scope` found it. Do not `await` or `yield` inside."""
    if isinstance(what, SavedScope):
        lib.ac_autocast_enter_saved(what)
    else:
        lib.ac_autocast_enter(what)
    try:
        yield
    finally:
        lib.ac_autocast_exit()


def save_scope() -> SavedScope:
    saved = SavedScope()
    lib.ac_autocast_save(saved)
    return saved


def scope_depth() -> int:
    return lib.ac_autocast_depth()
