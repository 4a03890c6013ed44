// A small cgo binding of autocast, to copy and extend.

package main

// #cgo pkg-config: autocast
// #include <autocast.h>
import "C"

import (
	"fmt"
	"runtime"
	"unsafe"
)

type DType C.ac_dtype

const (
	F32  DType = C.AC_F32
	BF16 DType = C.AC_BF16
	F16  DType = C.AC_F16
)

func (dtype DType) String() string { return [...]string{"none", "f32", "bf16", "f16", "f64"}[dtype] }

// Error is a failed call.
type Error struct {
	Status  int
	Message string
}

func (e *Error) Error() string { return e.Message }

// call keeps the goroutine on its thread until it has the message, which belongs to the thread.
func call(function func() C.ac_status) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if status := function(); status != C.AC_OK {
		return &Error{int(status), C.GoString(C.ac_last_error())}
	}
	return nil
}

// Scope is a dtype with its policy table. It is plain data, which any goroutine may run in.
type Scope struct{ saved C.ac_scope }

// within keeps the goroutine on its thread, and other goroutines off it, from the scope's entry to its exit.
func within(enter func() C.ac_status, work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := call(enter); err != nil {
		return err
	}
	defer C.ac_autocast_exit()
	return work()
}

// Autocast runs work in a new scope. Goroutines that work starts are outside it.
func Autocast(dtype DType, work func() error) error {
	return within(func() C.ac_status { return C.ac_autocast_enter(C.ac_dtype(dtype)) }, work)
}

// SaveScope gives the scope that the calling goroutine is in.
func SaveScope() (Scope, error) {
	var scope Scope
	err := call(func() C.ac_status { return C.ac_autocast_save(&scope.saved) })
	return scope, err
}

// Run runs work in the saved scope.
func (scope Scope) Run(work func() error) error {
	return within(func() C.ac_status { return C.ac_autocast_enter_saved(&scope.saved) }, work)
}

func ScopeDepth() int { return int(C.ac_autocast_depth()) }

// Tensor describes the library's memory: cgo forbids passing a descriptor that points into Go's.
// The zero value is ready to take a result.
type Tensor struct{ c C.ac_tensor }

// Matrix copies row-major values into a new f32 tensor.
func Matrix(rows, columns int, values ...float32) (*Tensor, error) {
	return newTensor([]C.int64_t{C.int64_t(rows), C.int64_t(columns)}, values)
}

func Vector(values ...float32) (*Tensor, error) {
	return newTensor([]C.int64_t{C.int64_t(len(values))}, values)
}

func newTensor(shape []C.int64_t, values []float32) (*Tensor, error) {
	t := new(Tensor)
	err := call(func() C.ac_status { return C.ac_tensor_alloc(C.AC_F32, C.int32_t(len(shape)), &shape[0], &t.c) })
	if err != nil {
		return nil, err
	}
	if len(values) != len(t.floats()) {
		t.Free()
		return nil, fmt.Errorf("%d values for the shape %v", len(values), shape)
	}
	copy(t.floats(), values)
	return t, nil
}

// floats is the memory of a dense f32 tensor.
func (t *Tensor) floats() []float32 {
	count := 1
	for _, size := range t.c.shape[:t.c.ndim] {
		count *= int(size)
	}
	return unsafe.Slice((*float32)(t.c.data), count)
}

// Values is a copy, as f32 in row-major order.
func (t *Tensor) Values() ([]float32, error) {
	var dense Tensor
	defer dense.Free()
	if err := Cast(t, F32, &dense); err != nil {
		return nil, err
	}
	if err := call(func() C.ac_status { return C.ac_contiguous(&dense.c, &dense.c) }); err != nil {
		return nil, err
	}
	return append([]float32(nil), dense.floats()...), nil
}

func (t *Tensor) DType() DType  { return DType(t.c.dtype) }
func (t *Tensor) Free()         { C.ac_tensor_free(&t.c) }
func (t *Tensor) Freeze() error { return call(func() C.ac_status { return C.ac_tensor_freeze(&t.c) }) }

func Cast(x *Tensor, dtype DType, out *Tensor) error {
	return call(func() C.ac_status { return C.ac_cast(&x.c, C.ac_dtype(dtype), &out.c) })
}

func Linear(x, weight, out *Tensor) error {
	return call(func() C.ac_status { return C.ac_linear(&x.c, &weight.c, nil, &out.c) })
}

func PReLU(x, weight, out *Tensor) error {
	return call(func() C.ac_status { return C.ac_prelu(&x.c, &weight.c, &out.c) })
}
