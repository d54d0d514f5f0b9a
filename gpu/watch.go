package gpu

import (
	"context"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// watch runs the program's own commands a step at a time.
func (p *program) watch(ctx context.Context, call *ir.Call) error {
	if err := p.runOnce(ctx, p.copiesIn); err != nil {
		return err
	}
	for i, s := range p.plan.Steps {
		if err := p.runOnce(ctx, p.steps[i]); err != nil {
			return err
		}
		if err := call.Watch(s, probe{&p.compiler, call.Sizes}); err != nil {
			return err
		}
	}
	return p.runOnce(ctx, p.copiesOut)
}

func (d *device) runOnce(ctx context.Context, commands []driver.Command) error {
	if len(commands) == 0 {
		return nil
	}
	recording, err := d.Record(commands, d.submitCost())
	if err != nil {
		return err
	}
	defer recording.Close()
	return recording.Run(ctx)
}

type probe struct {
	compiler *compiler
	sizes    []int
}

func (p probe) Read(v *ir.Value) (*tensor.Tensor, error) {
	s := p.compiler.place(v)
	data := make([]byte, s.bytes)
	if err := p.compiler.Read(s.memory, s.offset, data); err != nil {
		return nil, translate(err)
	}
	return s.unpack(data, v.LiveShape(p.sizes))
}

func (p probe) Write(v *ir.Value, t *tensor.Tensor) error {
	s := p.compiler.place(v)
	codes, blocks := s.pack(t)
	err := p.compiler.Write(s.memory, s.offset, codes)
	if err == nil && len(blocks) > 0 {
		err = p.compiler.Write(s.memory, s.offset+s.blocksAt, blocks)
	}
	return translate(err)
}

func (p probe) Arena() ([]byte, error) {
	data := make([]byte, p.compiler.arena.Size())
	return data, translate(p.compiler.Read(p.compiler.arena, 0, data))
}
