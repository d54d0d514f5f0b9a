package runtime

import (
	"context"
	"maps"

	"github.com/vkquant/vkquant/internal/ir"
)

// Ceilings are the best rates that a device reached on work that did nothing else. docs/profiling.md gives the method.
type Ceilings struct {
	// BytesPerSecond is the rate at which it reads its memory, past its caches.
	BytesPerSecond float64 `json:"bytes_per_s"`
	// FlopsPerSecond has a rate for each kind of arithmetic that its kernels use: "f32", "int8", "f16_matrix", "int8_matrix".
	FlopsPerSecond map[string]float64 `json:"flops_per_s"`
	// DispatchSeconds is the cost of a dispatch that does nothing.
	DispatchSeconds float64 `json:"dispatch_seconds"`
}

// measureCeilings measures them once for each time that the device is opened. The reference has none.
func (d *Device) measureCeilings(ctx context.Context) (*Ceilings, error) {
	d = d.lock()
	defer d.mu.Unlock()
	if ctx == nil {
		return nil, errNilContext
	}
	if err := d.connect(); err != nil {
		return nil, err
	}
	measurer, ok := d.inner.(ir.Measurer)
	if !ok {
		return nil, nil
	}
	if d.ceilings == nil {
		measured, err := measurer.Ceilings(ctx)
		if err != nil {
			return nil, d.noteLoss(err)
		}
		d.ceilings = &Ceilings{BytesPerSecond: measured.Bandwidth, FlopsPerSecond: map[string]float64{}, DispatchSeconds: measured.Dispatch.Seconds()}
		for kind, peak := range measured.Peaks {
			d.ceilings.FlopsPerSecond[string(kind)] = peak
		}
	}
	c := *d.ceilings
	c.FlopsPerSecond = maps.Clone(c.FlopsPerSecond)
	return &c, nil
}

// Work is some calls of kernels: what they did, how long they took, and how near that is to the device's ceilings.
type Work struct {
	Calls   int     `json:"calls"`
	Seconds float64 `json:"seconds"`
	// Bytes is what the calls had to read and write. Flops counts a multiply-add as two, for integers too.
	Bytes          int64   `json:"bytes"`
	Flops          int64   `json:"flops"`
	BytesPerSecond float64 `json:"bytes_per_s"`
	FlopsPerSecond float64 `json:"flops_per_s"`
	// Bound is the ceiling under which the work would take longest: "memory", "compute" or "dispatch".
	// CeilingShare is that time over the time taken. They are empty and nil on a device with no ceilings.
	Bound        string   `json:"bound"`
	CeilingShare *float64 `json:"ceiling_share"`

	// The least time that each ceiling allows.
	memory, compute, dispatch float64
}

// newWork returns one call of a step.
func newWork(s *ir.Step, bytes, flops int64, seconds float64, c *Ceilings) (w Work) {
	call := Work{Calls: 1, Seconds: seconds, Bytes: bytes, Flops: flops}
	if c != nil {
		call.memory, call.dispatch = ratio(float64(bytes), c.BytesPerSecond), float64(s.Dispatches)*c.DispatchSeconds
		call.compute = ratio(float64(flops), c.FlopsPerSecond[string(s.Arithmetic)])
	}
	w.add(call)
	return w
}

func (w *Work) add(more Work) {
	w.Calls, w.Seconds, w.Bytes, w.Flops = w.Calls+more.Calls, w.Seconds+more.Seconds, w.Bytes+more.Bytes, w.Flops+more.Flops
	w.memory, w.compute, w.dispatch = w.memory+more.memory, w.compute+more.compute, w.dispatch+more.dispatch
	w.BytesPerSecond, w.FlopsPerSecond = ratio(float64(w.Bytes), w.Seconds), ratio(float64(w.Flops), w.Seconds)
	least := max(w.memory, w.compute, w.dispatch)
	switch least {
	case 0:
		return
	case w.memory:
		w.Bound = "memory"
	case w.compute:
		w.Bound = "compute"
	default:
		w.Bound = "dispatch"
	}
	w.CeilingShare = new(ratio(least, w.Seconds))
}

// ratio is 0 where a clock was too coarse to see any time pass.
func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}
