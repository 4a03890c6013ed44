// A linear layer and a PReLU in bf16, on this goroutine and on others.
package main

import (
	"errors"
	"fmt"
	"log"
	"strings"
)

type model struct{ weight, slope *Tensor }

func (m model) show(where string, x *Tensor) error {
	var y Tensor
	defer y.Free()
	if err := Linear(x, m.weight, &y); err != nil {
		return err
	}
	if err := PReLU(&y, m.slope, &y); err != nil {
		return err
	}
	values, err := y.Values()
	if err == nil {
		fmt.Printf("%s: depth %d, %v: %.4g\n", where, ScopeDepth(), y.DType(), values)
	}
	return err
}

func onGoroutine(work func() error) error {
	done := make(chan error)
	go func() { done <- work() }()
	return <-done
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	x := must(Matrix(2, 2, 1, 2, -3, -4))
	defer x.Free()
	m := model{weight: must(Matrix(2, 2, 1, 1, 0, 2.001)), slope: must(Vector(0.25, 0.5))}
	defer m.weight.Free()
	defer m.slope.Free()
	check(m.weight.Freeze())

	check(Autocast(BF16, func() error {
		saved := must(SaveScope())
		check(m.show("this goroutine", x))
		check(onGoroutine(func() error { return m.show("another goroutine", x) }))
		return onGoroutine(func() error {
			return saved.Run(func() error { return m.show("another goroutine, in the saved scope", x) })
		})
	}))

	var narrow Tensor
	defer narrow.Free()
	check(Cast(x, BF16, &narrow))
	var refusal *Error
	if errors.As(PReLU(&narrow, m.slope, &narrow), &refusal) {
		function, _, _ := strings.Cut(refusal.Message, ":")
		fmt.Printf("mixed dtypes outside a scope: status %d from %s\n", refusal.Status, function)
	}
}
