package cpu

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/cpu/internal/pool"
	"github.com/vkquant/vkquant/cpu/internal/vmem"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/stopwatch"
	"github.com/vkquant/vkquant/tensor"
)

type program struct {
	*kernel.Set
	device     *device
	plan       *ir.Plan
	steps      []*compiled
	values     map[*ir.Value]*value
	bound      []*value
	arenaBytes int

	// The run in progress.
	ctx   context.Context
	sizes []int
	// watched says that every step's result must reach the arena.
	watched bool
}

// value is a value of the plan, and where it is during a run.
type value struct {
	*ir.Value
	buffer *buffer
	// home is the value whose memory this one has: usually itself.
	home *value
	// held, if positive, numbers the block of a worker's scratch that stands in for its memory.
	held int
	// output is the value's place among the plan's outputs, or −1.
	output int
	// perLead is the number of elements for each index of the first axis, and rowsPerLead the number of rows.
	perLead, rowsPerLead int

	data, scales, zeros []byte
	// leading is the live length of the first axis.
	leading int
}

func (v *value) floats() []float32 { return codec.View[float32](v.data) }

func (v *value) ints() []int32 { return codec.View[int32](v.data) }

func (v *value) elements() int { return v.leading * v.perLead }

// rows returns how many rows are live, for a value whose last axis is fixed.
func (v *value) rows() int {
	if len(v.Shape) == 1 {
		return 1
	}
	return v.leading * v.rowsPerLead
}

// row returns one row of an f32 value.
func (v *value) row(r int) []float32 { return v.floats()[r*v.Layout.Cols:][:v.Layout.Cols] }

func (d *device) Compile(g *ir.Graph, opts ir.CompileOptions) (ir.Program, error) {
	plan, err := ir.NewPlan(g, opts)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.checkOpen(); err != nil {
		return nil, err
	}
	p := &program{Set: d.kernels, device: d, plan: plan, values: map[*ir.Value]*value{}}
	for _, v := range plan.Inputs {
		p.adopt(v)
	}
	for _, s := range plan.Steps {
		if err := p.compile(s); err != nil {
			return nil, fmt.Errorf("node %s: %w", s.Name, err)
		}
	}
	if !opts.NoFuse {
		p.fuse()
	}
	p.arenaBytes = plan.Allocate(vmem.Align, func(v *ir.Value) int { return planeBytes(v.Layout) })
	if p.arenaBytes > len(d.arena.Data) {
		// The new arena is untouched until the old one is gone.
		arena, err := d.heap.Arena(p.arenaBytes)
		if err != nil {
			return nil, err
		}
		err = d.arena.Free()
		if d.arena = arena; err != nil {
			return nil, err
		}
	}
	d.programs[p] = true
	return p, nil
}

func (p *program) adopt(v *ir.Value) *value {
	if p.values[v] == nil {
		b, _ := v.Buffer.(*buffer)
		p.values[v] = &value{
			Value: v, buffer: b, output: slices.Index(p.plan.Outputs, v),
			perLead: v.Layout.Rows * v.Layout.Cols / max(v.Shape[0], 1), rowsPerLead: v.Layout.Rows / max(v.Shape[0], 1),
		}
		p.values[v].home, p.bound = p.values[v], append(p.bound, p.values[v])
	}
	return p.values[v]
}

func (p *program) compile(s *ir.Step) error {
	n := node{program: p, step: s, out: p.adopt(s.Output), forms: &compiled{}}
	for i, v := range s.Inputs {
		in := p.adopt(v)
		if err := p.checkBinding(in, s.Use(i)); err != nil {
			return err
		}
		n.in = append(n.in, in)
	}
	if err := n.findWeights(); err != nil {
		return err
	}
	for _, r := range table() {
		if r.fits(n) {
			s.Kernel, n.forms.node = r.name, n
			n.forms.run = r.build(n)
			p.steps = append(p.steps, n.forms)
			return n.forms.err
		}
	}
	return fmt.Errorf("the CPU has no %s op", ir.Kind(s.Op))
}

// checkBinding refuses a buffer that a kernel would misread, since assembly checks no bounds.
func (p *program) checkBinding(v *value, use ir.Use) error {
	switch b := v.buffer; {
	case v.Buffer == nil && v.Source == nil:
		return nil
	case b == nil || b.device != p.device:
		return fmt.Errorf("%s is not on this device", v.Name)
	case b.closed:
		return fmt.Errorf("%s is %w", v.Name, ir.ErrClosed)
	case b.format != v.Format || b.cols != v.Layout.Cols || b.Rows() != v.Layout.Rows || (b.matrix != nil) != (use == ir.Weights):
		return fmt.Errorf("%s is %v %v, but its buffer holds %v [%d %d] or has another use", v.Name, v.Format, v.Shape, b.format, b.Rows(), b.cols)
	}
	return nil
}

func (p *program) Plan() *ir.Plan { return p.plan }

func (p *program) Close() error {
	d := p.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if delete(d.programs, p); len(d.programs) == 0 {
		return d.arena.Free()
	}
	return nil
}

func (p *program) Run(ctx context.Context, call *ir.Call) error {
	if err := p.plan.Check(call); err != nil {
		return err
	}
	p.device.mu.Lock()
	defer p.device.mu.Unlock()
	if !p.device.programs[p] {
		return fmt.Errorf("the program is %w", ir.ErrClosed)
	}
	p.ctx, p.sizes, p.watched = ctx, call.Sizes, call.Watch != nil
	defer p.forget()
	clock := stopwatch.Start(call.Timing, len(p.steps))
	// Outputs are written in place, unless someone looks for them in the arena.
	direct := !p.plan.Guard && call.Watch == nil
	if err := p.bind(call, direct); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	for i, step := range p.steps {
		clock.Begin(i)
		step.run()
		clock.End(i)
		if err := ctx.Err(); err != nil {
			return err
		}
		if call.Watch != nil {
			if err := call.Watch(p.plan.Steps[i], probe{p}); err != nil {
				return err
			}
		}
	}
	for i := 0; i < len(call.Outputs) && !direct; i++ {
		copy(call.Outputs[i], p.values[p.plan.Outputs[i]].data)
	}
	clock.Stop()
	return nil
}

// bind points each value at its memory, which may have moved since the last run, and copies the inputs in.
func (p *program) bind(call *ir.Call, direct bool) error {
	if p.plan.Guard {
		poison(p.device.arena.Data[:p.arenaBytes])
		poison(p.device.workspace.Data)
	}
	for _, v := range p.bound {
		switch v.leading = v.Leading(call.Sizes); {
		case v.output >= 0 && direct:
			v.data = call.Outputs[v.output]
		case v.home != v:
			v.data = v.home.data
		case v.buffer == nil:
			v.data, v.scales, v.zeros = planes(p.slot(v.Slot), v.Layout)
		case v.buffer.closed:
			return fmt.Errorf("%s is %w", v.Name, ir.ErrClosed)
		case v.buffer.matrix == nil:
			v.data, v.scales, v.zeros = planes(v.buffer.memory.Data, v.Layout)
		}
	}
	for i, v := range p.plan.Inputs {
		copy(p.slot(v.Slot), call.Inputs[i])
	}
	return nil
}

// forget drops what belongs to the caller.
func (p *program) forget() {
	p.ctx, p.sizes = nil, nil
	for _, v := range p.bound {
		if v.home.output >= 0 {
			v.data = nil
		}
	}
}

// poison fills memory with what is NaN in every float type.
func poison(memory []byte) {
	memory[0] = 0xFF
	for n := 1; n < len(memory); n *= 2 {
		copy(memory[n:], memory[:n])
	}
}

func (p *program) slot(s *ir.Slot) []byte { return p.device.arena.Data[s.Offset:][:s.Size:s.Size] }

func sizeOf[T codec.Element]() int { return binary.Size(*new(T)) }

// own reserves count elements for each worker, and returns what finds them during a run.
func own[T codec.Element](n node, count int) func(worker int) []T {
	size := codec.RoundUp(count*sizeOf[T](), vmem.Align)
	slot := n.plan.Reserve(n.step, n.device.threads*size)
	return func(worker int) []T { return codec.View[T](n.slot(slot)[worker*size:][:size]) }
}

// loop returns a step that covers a fixed count.
func (p *program) loop(count, grain int, body pool.Body) func() {
	return func() { p.each(count, grain, body) }
}

// loopEach is loop for a body that takes one index, which stands for width elements.
func (p *program) loopEach(count, width int, do func(worker, i int)) func() {
	return p.loop(count, perPiece(width), func(worker, lo, hi int) {
		for i := lo; i < hi; i++ {
			do(worker, i)
		}
	})
}

// inTurn returns a step that runs each of steps.
func inTurn(steps ...func()) func() {
	return func() {
		for _, step := range steps {
			step()
		}
	}
}

// each covers [0, count) with calls of body, on pieces of grain indices.
func (p *program) each(count, grain int, body pool.Body) {
	p.device.pool.Run(p.ctx, count, grain, body)
}

// pieceElements is how much of a light loop is worth handing to another thread.
const pieceElements = 8192

// perPiece returns the grain of a light loop in which an index stands for width elements.
func perPiece(width int) int { return max(pieceElements/width, 1) }

type probe struct{ *program }

func (p probe) Read(of *ir.Value) (*tensor.Tensor, error) {
	v := p.values[of]
	if v == nil || v.buffer != nil && v.buffer.matrix != nil {
		return nil, fmt.Errorf("%s cannot be read from this program", of.Name)
	}
	t, err := tensor.New(v.Format, v.LiveShape(p.sizes)...)
	if err != nil {
		return nil, err
	}
	copy(t.Data, v.data)
	copy(t.Scales, v.scales)
	copy(t.Zeros, v.zeros)
	return t, nil
}

func (p probe) Write(v *ir.Value, t *tensor.Tensor) error {
	copy(p.values[v].data, t.Data)
	copy(p.values[v].scales, t.Scales)
	copy(p.values[v].zeros, t.Zeros)
	return nil
}

func (p probe) Arena() ([]byte, error) { return slices.Clone(p.device.arena.Data[:p.arenaBytes]), nil }
