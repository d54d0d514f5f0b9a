package split

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// program has a script for each of this process's ranks.
type program struct {
	device *device
	// plan is the whole graph's. It checks calls, and no device runs it.
	plan    *ir.Plan
	scripts []script
	// mark tells this graph and its weights from others, for processes that should all be running it.
	mark uint32
}

// script is one rank's side of a run.
type script struct {
	steps    []step
	compiled map[*piece]*compiled
	outputs  []*value
}

// compiled is a piece on its device, with where the arguments of its calls come from.
type compiled struct {
	ir.Program
	call            ir.Call
	symbols         []int
	inputs, outputs []*value
}

func newCompiled(program ir.Program, p *piece, symbols []string) *compiled {
	plan := program.Plan()
	c := &compiled{Program: program, call: ir.Call{
		Sizes: make([]int, len(plan.Symbols)), Inputs: make([][]byte, len(plan.Inputs)), Outputs: make([][]byte, len(plan.Outputs)),
	}}
	for _, symbol := range plan.Symbols {
		c.symbols = append(c.symbols, slices.Index(symbols, symbol))
	}
	for _, v := range plan.Inputs {
		c.inputs = append(c.inputs, p.values[v.Name])
	}
	for _, v := range plan.Outputs {
		c.outputs = append(c.outputs, p.values[v.Name])
	}
	return c
}

func (c *compiled) run(ctx context.Context, whole *ir.Call) error {
	for i, symbol := range c.symbols {
		c.call.Sizes[i] = whole.Sizes[symbol]
	}
	for i, v := range c.inputs {
		c.call.Inputs[i] = v.live(whole)
	}
	for i, v := range c.outputs {
		c.call.Outputs[i] = v.live(whole)
	}
	defer clear(c.call.Inputs)
	return c.Run(ctx, &c.call)
}

// allocate gives the host's values memory, which passes to another of its size when one is dead. So all layers use the same.
func (s *script) allocate(capacity []int) {
	last := map[*value]int{}
	for i, one := range s.steps {
		if c := s.compiled[one.piece]; c != nil {
			s.steps[i].values = slices.Concat(c.inputs, c.outputs)
		}
		for _, v := range s.steps[i].values {
			last[v] = i
		}
	}
	for _, v := range s.outputs {
		last[v] = len(s.steps)
	}
	free := map[int][][]byte{}
	for i, one := range s.steps {
		for _, v := range one.values {
			if size := v.size(capacity); v.input == 0 && v.data == nil {
				if len(free[size]) == 0 {
					free[size] = append(free[size], codec.Bytes(make([]float32, size/4)))
				}
				v.data, free[size] = free[size][0], free[size][1:]
			}
		}
		for _, v := range one.values {
			if v.input == 0 && last[v] == i {
				free[len(v.data)], last[v] = append(free[len(v.data)], v.data), -1
			}
		}
	}
}

// run does a rank's steps. After its device fails it still joins every exchange, so that no other rank waits for ever.
func (s *script) run(ctx, exchanges context.Context, r *rank, call *ir.Call) (failure error) {
	for _, one := range s.steps {
		if c := s.compiled[one.piece]; c != nil && failure == nil {
			failure = c.run(ctx, call)
		} else if one.work != nil {
			if err := one.work(exchanges, r, call); err != nil {
				return err
			}
		}
	}
	return failure
}

func (p *program) Plan() *ir.Plan { return p.plan }

func (p *program) Run(ctx context.Context, call *ir.Call) (err error) {
	if call.Watch != nil || call.Timing != nil {
		return errors.New("comparing and profiling take one device, and this model is split among several")
	}
	d := p.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if p.scripts == nil {
		return fmt.Errorf("the program is %w", ir.ErrClosed)
	}
	// Goroutines always come to their exchanges. A process may not, so only there can a wait be cancelled.
	exchanges := context.Background()
	if d.world != nil {
		exchanges = ctx
		if call, err = d.world.lead(ctx, p.mark, call); err != nil {
			return err
		}
	}
	if err := p.plan.Check(call); err != nil {
		return err
	}
	err = d.each(exchanges, func(local int, r *rank) error { return p.scripts[local].run(ctx, exchanges, r, call) })
	if err != nil {
		return err
	}
	for i, v := range p.scripts[0].outputs {
		copy(call.Outputs[i], v.live(call))
	}
	return nil
}

func (p *program) Close() error {
	p.device.mu.Lock()
	defer p.device.mu.Unlock()
	return p.free()
}

func (p *program) free() error {
	var errs []error
	for _, s := range p.scripts {
		for _, c := range s.compiled {
			errs = append(errs, c.Close())
		}
	}
	p.scripts = nil
	return errors.Join(errs...)
}
