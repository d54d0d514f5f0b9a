package gpu

import (
	"fmt"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// compiler turns a plan into commands.
type compiler struct {
	*device
	sizes, arena *driver.Buffer
}

// kernel is the device's choice for a step. Its launches can be made only once the arena is laid out.
type kernel struct {
	name     string
	launches func() []launch
}

func single(name string, l func() launch) kernel {
	return kernel{name, func() []launch { return []launch{l()} }}
}

// choose returns the kernel for the first of steps, which may share its dispatch with those that follow.
func (c *compiler) choose(plan *ir.Plan, steps []*ir.Step) (kernel, error) {
	if ch := c.findChain(steps, !plan.NoFuse); ch != nil {
		return c.matvec(plan, ch), nil
	}
	s := steps[0]
	switch op := s.Op.(type) {
	case ir.Linear:
		return c.linear(plan, s, op), nil
	case ir.Attention:
		return c.attention(plan, s, op), nil
	case ir.Store:
		return c.store(s), nil
	case ir.Embedding, ir.Gather:
		return c.embedding(s), nil
	case ir.Quantize:
		return c.quantize(plan, s, op), nil
	case ir.Permute:
		return c.permute(s), nil
	case ir.RMSNorm:
		return c.norm(s, op.Epsilon), nil
	case ir.LayerNorm:
		return c.norm(s, op.Epsilon), nil
	case ir.RoPE:
		return c.rope(s), nil
	case ir.Add:
		return c.elementwise(s, ir.Activate{}, combineAdd), nil
	case ir.Mul:
		return c.elementwise(s, ir.Activate{}, combineMultiply), nil
	case ir.Activate:
		return c.elementwise(s, op, combineMultiply*flag(op.Gated)), nil
	case ir.ArgMax, ir.Sample:
		return c.sampling(plan, s), nil
	}
	return c.array(plan, s)
}

func (d *device) Compile(g *ir.Graph, opts ir.CompileOptions) (ir.Program, error) {
	plan, err := ir.NewPlan(g, opts)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	p := &program{compiler: compiler{device: d}, plan: plan, memory: &programMemory{}}
	if sibling, ok := opts.Sibling.(*program); ok && sibling.memory != nil {
		p.memory = sibling.memory
	}
	p.memory.users++
	if err := p.build(); err != nil {
		p.free()
		return nil, translate(err)
	}
	d.pipelines.save(d.Device) // a program may exit without closing the device
	return p, nil
}

func (p *program) build() (err error) {
	for _, s := range p.plan.Steps {
		for _, v := range s.Inputs {
			if b, ok := v.Buffer.(*buffer); v.Buffer != nil && (!ok || b.device != p.device) {
				return fmt.Errorf("node %s: %s is on another device", s.Name, v.Name)
			}
		}
	}
	kernels := make([]kernel, len(p.plan.Steps))
	for i, s := range p.plan.Steps {
		if s.Follows() {
			kernels[i] = kernel{kernels[i-1].name, func() []launch { return nil }}
		} else if kernels[i], err = p.choose(p.plan, p.plan.Steps[i:]); err != nil {
			return fmt.Errorf("node %s: %w", s.Name, err)
		}
		s.Kernel = kernels[i].name
	}
	// Shaders read values as 16-byte vectors.
	bytes := p.plan.Allocate(max(p.Limits.OffsetAlignment, 16), func(v *ir.Value) int { return p.plain(v).bytes })
	if p.arena, err = p.borrow(bytes, driver.Local); err != nil {
		return fmt.Errorf("the values between nodes: %w", err)
	}
	if p.sizes, err = p.NewBuffer(word*(1+len(p.plan.Symbols)), driver.Local); err != nil {
		return err
	}
	if err := p.mapTransfers(); err != nil {
		return err
	}
	p.steps = make([][]driver.Command, len(kernels))
	for i, s := range p.plan.Steps {
		for _, l := range kernels[i].launches() {
			commands, err := p.commands(p.plan.DispatchName(s), l)
			if err != nil {
				return fmt.Errorf("node %s: %w", s.Name, err)
			}
			p.steps[i] = append(p.steps[i], commands...)
		}
		s.Dispatches = len(p.steps[i])
	}
	return p.record()
}

// plain returns the layout of a value that is not weights.
func (d *device) plain(v *ir.Value) planes { return d.planesOf(v.Format, v.Layout, ir.Plain) }

// place returns where a value that is not weights lies.
func (c *compiler) place(v *ir.Value) *shard {
	if v.Buffer != nil {
		return v.Buffer.(*buffer).shards[0]
	}
	return &shard{planes: c.plain(v), memory: c.arena, offset: v.Slot.Offset}
}

// rows returns the view that follows a dense value's rows.
func (c *compiler) rows(v *ir.Value) view { return c.place(v).codes() }

func (c *compiler) scratch(slot *ir.Slot) view {
	return view{Range: driver.Range{Buffer: c.arena, Offset: slot.Offset, Size: slot.Size}}
}

// shardsOf returns a table in pieces that each fit a binding.
func (c *compiler) shardsOf(table *ir.Value, use ir.Use) []*shard {
	if use == ir.Weights {
		return table.Buffer.(*buffer).shards
	}
	whole, shards := c.place(table), c.cut(c.plain(table))
	for _, s := range shards {
		s.memory, s.offset = whole.memory, whole.offset+s.offset
	}
	return shards
}

// cut divides a value that is not weights into shards, which have no memory yet and count their offsets from its own.
func (d *device) cut(whole planes) (shards []*shard) {
	step, blockRows := d.alignedStep(1, whole.codeStride), max(whole.host.Block.Rows, 1)
	if whole.host.Grid.Rows > 1 {
		step = blockRows * d.alignedStep(d.alignedStep(1, whole.blockStride), blockRows*whole.codeStride)
	}
	rows := codec.RoundUp(max(largestBinding(&d.Adapter)/whole.codeStride-step, 1), step)
	for first := 0; first < whole.host.Rows; first += rows {
		s := shard{planes: whole, firstRow: first, offset: first * whole.codeStride}
		s.host.Rows, s.bytes = min(rows, whole.host.Rows-first), whole.bytes-s.offset
		s.blocksAt += first/blockRows*whole.blockStride - s.offset
		shards = append(shards, &s)
	}
	return shards
}
