package flow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/fake"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// tap is the outputs through which calibration follows one observer.
type tap struct {
	quantizer
	// peak and state name outputs, or values does for a histogram.
	peak, values string
	state        [2]string
	histogram    *histogram
}

// Calibrate runs a prepared graph on each batch of inputs, and returns it with the ranges that its observers found.
// A graph that quantizes only weights, or whose activations are Dynamic, needs none. Batches may leave out inputs,
// such as labels, that no observer depends on.
//
// Observers see the float network's values. If it was prepared for training, they see quantized ones, as they will then;
// its batch norms and its count of steps stay as they are.
func Calibrate(ctx context.Context, device *runtime.Device, prepared *graph.Graph, batches []map[string]*tensor.Tensor) (*graph.Graph, error) {
	probe, quantizers, err := reopen(prepared)
	if err != nil {
		return nil, err
	}
	if len(batches) == 0 {
		return nil, quantizers[0].Blame(errors.New("the calibration set is empty: give at least one batch of inputs"))
	}
	for i, batch := range batches {
		if err := checkBatch(batch); err != nil {
			return nil, blameBatch(i, err)
		}
	}
	taps := probe.tap(quantizers)
	if len(taps) == 0 {
		return prepared, nil
	}
	results, err := probe.observe(ctx, device, taps, batches)
	if err != nil {
		return nil, err
	}
	d, _ := open(prepared)
	for _, t := range taps {
		for i, name := range t.state {
			var values []float32
			if t.histogram != nil {
				values = []float32{t.histogram.clipped()[i]}
			} else {
				values = slab.Floats(results[name])
			}
			c := network.Floats(values, len(values))
			c.Mutable, d.Constants[t.Input(fake.StateA+i)] = true, c
		}
	}
	return d.seal()
}

// tap makes the network one whose outputs are what its observers find.
func (d *draft) tap(quantizers []quantizer) (taps []tap) {
	fake.FreezeNorms(d.Network)
	d.Outputs = nil
	output := func(name string) string {
		d.Outputs = append(d.Outputs, network.Port{Name: name, Elem: network.F32})
		return name
	}
	for _, q := range quantizers {
		if !q.Training {
			d.redirect(q.Outputs[0], q.Input(fake.X))
		}
		switch q.settle(!d.ownsState(q) || q.Observer == fake.Histogram); {
		case !d.ownsState(q):
		case q.Observer == fake.Histogram:
			taps = append(taps, tap{quantizer: q, histogram: &histogram{}, values: output(d.add(q.Name+".values", "Identity", nil, q.Input(fake.X)))})
		default:
			t := tap{quantizer: q, peak: output(d.fresh(q.Name + ".peak"))}
			t.state = [2]string{output(d.fresh(q.Name + ".a")), output(d.fresh(q.Name + ".b"))}
			for i, old := range q.Outputs[1:min(len(q.Outputs), fake.Peak)] {
				d.redirect(old, t.state[i])
			}
			q.Outputs, taps = []string{q.Outputs[0], t.state[0], t.state[1], t.peak}, append(taps, t)
		}
	}
	return taps
}

// observe runs the batches, and returns the outputs of the last.
func (d *draft) observe(ctx context.Context, device *runtime.Device, taps []tap, batches []map[string]*tensor.Tensor) (_ map[string]*tensor.Tensor, err error) {
	d.Prune()
	unused := map[string]bool{}
	d.Inputs = slices.DeleteFunc(d.Inputs, func(p network.Port) bool {
		unused[p.Name] = len(d.Readers(p.Name)) == 0
		return unused[p.Name]
	})
	g, err := d.seal()
	if err != nil {
		return nil, err
	}
	session, err := device.Load(ctx, g)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, session.Close()) }()
	outputs := map[string]*tensor.Tensor{}
	for _, port := range d.Outputs {
		outputs[port.Name] = &tensor.Tensor{}
	}
	for i, batch := range batches {
		batch = maps.Clone(batch)
		maps.DeleteFunc(batch, func(name string, _ *tensor.Tensor) bool { return unused[name] })
		err = session.RunInto(ctx, batch, outputs)
		for j := 0; j < len(taps) && err == nil; j++ {
			err = taps[j].note(outputs)
		}
		if err != nil {
			return nil, blameBatch(i, err)
		}
	}
	return outputs, nil
}

func blameBatch(i int, err error) error { return fmt.Errorf("calibration batch %d: %w", i, err) }

// checkBatch refuses a NaN and an empty input. Infinities are a fault only where they reach an observer, since masks hold them.
func checkBatch(batch map[string]*tensor.Tensor) error {
	for _, name := range slices.Sorted(maps.Keys(batch)) {
		t := batch[name]
		if _, err := t.Layout(); err != nil {
			return fmt.Errorf("input %s: %w", name, err)
		}
		if slices.Contains(t.Shape, 0) {
			return fmt.Errorf("input %s is empty: its shape is %v", name, t.Shape)
		}
		if t.Format.Code != tensor.F32 {
			continue
		}
		if i := slices.IndexFunc(slab.Floats(t), codec.IsNaN); i >= 0 {
			return fmt.Errorf("input %s: element %d is NaN", name, i)
		}
	}
	return nil
}

func (t tap) note(outputs map[string]*tensor.Tensor) error {
	values := slab.Floats(outputs[t.peak+t.values])
	if i := minmax.FirstNotFinite(values); i >= 0 {
		return t.Blame(fmt.Errorf("%s reaches %v, so it has no range", t.Input(fake.X), values[i]))
	}
	if t.histogram != nil {
		t.histogram.add(values)
	}
	return nil
}
