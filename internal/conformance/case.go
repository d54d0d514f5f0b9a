package conformance

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/ir"
)

// Case is one check of a device. Its inputs are seeded, and made only when it runs.
type Case struct {
	Name string
	run  func(*trial)
}

// Result is what became of a case.
type Result struct {
	Case string
	// Err is the first thing that went wrong, or nil.
	Err error
	// Kernels has the kernel of each step that was compiled.
	Kernels []string
	// Suspects has the kernel whose step failed, or else those of the last program, if it compiled.
	Suspects []string
}

// Run runs the case, and frees what it put on the device. A panic is a failure like any other.
func (c Case) Run(ctx context.Context, device ir.Device) Result {
	t := &trial{Result: Result{Case: c.Name}, ctx: ctx, device: device}
	t.Err = caught(func() { c.run(t) })
	for _, opened := range slices.Backward(t.opened) {
		t.Err = cmp.Or(t.Err, caught(func() { must(0, opened.Close())(t) }))
	}
	return t.Result
}

// trial is a case in progress.
type trial struct {
	Result
	ctx    context.Context
	device ir.Device
	opened []io.Closer
}

// failure is the panic with which a case ends early, so that cases read as straight lines.
type failure struct{ err error }

func (*trial) failf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func caught(f func()) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case failure:
			err = p.err
		default:
			err = fmt.Errorf("internal error: %v", p)
		}
	}()
	f()
	return nil
}

func must[T any](value T, err error) func(*trial) T {
	return func(t *trial) T {
		if err != nil {
			t.failf("%w", err)
		}
		return value
	}
}

// expect compares values as bound.Compare does.
func (t *trial) expect(got, want []float32, limit func(i int) float64) {
	if err := bound.Compare(got, want, limit); err != nil {
		t.failf("element %w", err)
	}
}
