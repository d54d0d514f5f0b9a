// Package reference is the plain device that defines every op. It dequantizes, computes in float64 and rounds once.
// Programs reach it through package runtime, as the device "reference".
package reference

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/internal/stopwatch"
	"github.com/vkquant/vkquant/tensor"
)

// New returns a reference device.
func New() ir.Device { return &device{} }

type device struct {
	mu     sync.Mutex // held by a run, since programs share state
	closed bool
}

func (*device) Info() ir.Info {
	return ir.Info{ID: "reference", Name: "float64 reference", Kind: "reference", Tiers: []string{"reference"}}
}

func (d *device) Upload(ctx context.Context, src tensor.Source, _ ir.Use) (ir.Buffer, error) {
	t, err := slab.All(ctx, src)
	if err != nil {
		return nil, err
	}
	l, _ := t.Layout()
	return &buffer{device: d, tensor: t, layout: l}, nil
}

func (d *device) Compile(g *ir.Graph, opts ir.CompileOptions) (ir.Program, error) {
	opts.NoFuse = true
	plan, err := ir.NewPlan(g, opts)
	if err != nil {
		return nil, err
	}
	p := &program{device: d, plan: plan, lastReader: map[*ir.Value]*ir.Step{}}
	for _, s := range plan.Steps {
		s.Kernel = "reference"
		for _, v := range s.Inputs {
			if b, ok := v.Buffer.(*buffer); v.Buffer != nil && (!ok || b.device != d) {
				return nil, fmt.Errorf("%s is on another device", v.Name)
			}
			p.lastReader[v] = s
		}
	}
	for _, v := range plan.Outputs {
		delete(p.lastReader, v)
	}
	return p, nil
}

func (d *device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	return nil
}

type buffer struct {
	device *device
	tensor *tensor.Tensor // nil once closed
	layout tensor.Layout
}

func (b *buffer) Rows() int { return b.layout.Rows }

func (b *buffer) Bytes() int { return b.layout.Bytes() }

func (b *buffer) Grow(rows int) error {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	if b.tensor == nil {
		return ir.ErrClosed
	}
	grown, err := tensor.New(b.tensor.Format, max(rows, b.layout.Rows), b.layout.Cols)
	if err != nil {
		return err
	}
	copy(grown.Data, b.tensor.Data)
	b.tensor = grown
	b.layout, err = grown.Layout()
	return err
}

func (b *buffer) Close() error {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	b.tensor = nil
	return nil
}

type program struct {
	device     *device
	plan       *ir.Plan
	lastReader map[*ir.Value]*ir.Step
}

func (p *program) Plan() *ir.Plan { return p.plan }

func (p *program) Close() error { return nil }

func (p *program) Run(ctx context.Context, call *ir.Call) error {
	if err := p.plan.Check(call); err != nil {
		return err
	}
	p.device.mu.Lock()
	defer p.device.mu.Unlock()
	if p.device.closed {
		return ir.ErrClosed
	}
	live, clock := values{}, stopwatch.Start(call.Timing, len(p.plan.Steps))
	for i, v := range p.plan.Inputs {
		live[v] = &tensor.Tensor{Shape: v.LiveShape(call.Sizes), Format: v.Format, Data: call.Inputs[i]}
	}
	for i, s := range p.plan.Steps {
		if err := ctx.Err(); err != nil {
			return err
		}
		clock.Begin(i)
		if err := live.step(s); err != nil {
			return fmt.Errorf("node %s: %w", s.Name, err)
		}
		clock.End(i)
		if call.Watch != nil {
			if err := call.Watch(s, live); err != nil {
				return err
			}
		}
		for _, v := range s.Inputs {
			if p.lastReader[v] == s {
				delete(live, v)
			}
		}
	}
	for i, v := range p.plan.Outputs {
		copy(call.Outputs[i], live[v].Data)
	}
	clock.Stop()
	return nil
}

// values holds the tensors that a run still needs.
type values map[*ir.Value]*tensor.Tensor

func (live values) step(s *ir.Step) (err error) {
	inputs := make([]*tensor.Tensor, len(s.Inputs))
	for i, v := range s.Inputs {
		if v.Buffer != nil {
			if live[v] = v.Buffer.(*buffer).tensor; live[v] == nil {
				return fmt.Errorf("%s is %w", v.Name, ir.ErrClosed)
			}
		}
		inputs[i] = live[v]
	}
	live[s.Output], err = Eval(s.Op, inputs)
	return err
}

func (live values) Read(v *ir.Value) (*tensor.Tensor, error) {
	t := live[v]
	if t == nil {
		return nil, fmt.Errorf("%s is not live at this step", v.Name)
	}
	return &tensor.Tensor{
		Shape: slices.Clone(t.Shape), Format: t.Format,
		Data: slices.Clone(t.Data), Scales: slices.Clone(t.Scales), Zeros: slices.Clone(t.Zeros),
	}, nil
}

func (live values) Write(v *ir.Value, t *tensor.Tensor) error {
	copy(live[v].Data, t.Data)
	return nil
}

// Arena is empty, because each value here has memory of its own.
func (values) Arena() ([]byte, error) { return nil, nil }
