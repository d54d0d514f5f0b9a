package conformance

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/tensor"
)

// fault spoils a step's result or the arena.
type fault func(result []float32, slot *ir.Slot, arena []byte)

// faulty is the reference with an arena, and a fault in one layer.
type faulty struct {
	ir.Device
	layer string
	fault fault
}

func (d faulty) Compile(g *ir.Graph, opts ir.CompileOptions) (ir.Program, error) {
	p, err := d.Device.Compile(g, opts)
	if err != nil {
		return nil, err
	}
	return faultyProgram{p, d, p.Plan().Allocate(4, func(v *ir.Value) int { return v.Layout.Bytes() })}, nil
}

type faultyProgram struct {
	ir.Program
	device faulty
	bytes  int
}

func (p faultyProgram) Run(ctx context.Context, call *ir.Call) error {
	inner, arena := *call, bytes.Repeat([]byte{0xFF}, p.bytes)
	inner.Watch = func(s *ir.Step, probe ir.Probe) error {
		result, err := probe.Read(s.Output)
		if err != nil {
			return err
		}
		if s.Name == p.device.layer {
			p.device.fault(codec.View[float32](result.Data), s.Output.Slot, arena)
		}
		copy(arena[s.Output.Slot.Offset:], result.Data)
		return call.Watch(s, faultyProbe{probe, s.Output, result, arena})
	}
	return p.Program.Run(ctx, &inner)
}

type faultyProbe struct {
	ir.Probe
	output *ir.Value
	result *tensor.Tensor
	arena  []byte
}

func (p faultyProbe) Read(v *ir.Value) (*tensor.Tensor, error) {
	if v == p.output {
		return p.result, nil
	}
	return p.Probe.Read(v)
}

func (p faultyProbe) Arena() ([]byte, error) { return p.arena, nil }

// watch runs three layers, with room for a row that is not live, and returns the watcher's verdict.
func watch(t *testing.T, layer string, f fault) error {
	return Case{run: func(t *trial) {
		b, rng := t.bench(), seeded()
		b.spare = 1
		x := b.input("x", "m", normal(rng, 2, 32), 32)
		for i := range 3 {
			x = b.Add(fmt.Sprint("layers.", i), ir.Linear{}, x, b.packed(fmt.Sprint("w", i), symmetric(tensor.Int4, byRow), normal(rng, 32, 32), 32))
		}
		b.compile(x)
		b.watch()
	}}.Run(t.Context(), faulty{reference.New(), layer, f}).Err
}

func TestTheWatcherNamesTheFaultyLayer(t *testing.T) {
	oracle.Must(0, watch(t, "", nil))(t)
	for _, c := range []struct {
		want  string
		fault fault
	}{
		{"element 37 is", func(result []float32, _ *ir.Slot, _ []byte) { result[37] *= 1.01 }},
		{"element 63 is NaN", func(result []float32, _ *ir.Slot, _ []byte) { result[63] = float32(math.NaN()) }},
		{"outside its result", func(_ []float32, slot *ir.Slot, arena []byte) { arena[slot.Offset-1] = 0 }},
		{"outside its result", func(_ []float32, slot *ir.Slot, arena []byte) { arena[slot.Offset+slot.Size] = 0 }},
		{"outside its result", func(live []float32, slot *ir.Slot, arena []byte) { arena[slot.Offset+4*len(live)] = 0 }},
	} {
		for _, layer := range []string{"layers.0", "layers.1", "layers.2"} {
			oracle.Refused(t, watch(t, layer, c.fault), layer+" on kernel reference", c.want)
		}
	}
}
