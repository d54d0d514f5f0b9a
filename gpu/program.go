package gpu

import (
	"context"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/ir"
)

// program is recorded once.
type program struct {
	compiler
	mailbox
	plan      *ir.Plan
	memory    *programMemory // nil once closed
	steps     [][]driver.Command
	recording *driver.Recording      // nil once closed
	timed     *driver.TimedRecording // nil until a call is timed
	ring      *ring                  // nil until a run is started
}

func (p *program) mapTransfers() error { return p.open(p, p.borrow) }

func (p *program) record() (err error) {
	p.recording, err = p.Record(slices.Concat(p.copiesIn, slices.Concat(p.steps...), p.copiesOut), p.submitCost())
	return err
}

func (p *program) Plan() *ir.Plan { return p.plan }

func (p *program) Run(ctx context.Context, call *ir.Call) error {
	if err := p.plan.Check(call); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.recording == nil {
		return ir.ErrClosed
	}
	return translate(p.run(ctx, call))
}

func (p *program) run(ctx context.Context, call *ir.Call) error {
	err := p.send(call)
	if err == nil && p.plan.Guard {
		err = p.Fill(p.arena, 0xFFFFFFFF)
	}
	if err != nil {
		return err
	}
	switch {
	case call.Watch != nil:
		err = p.watch(ctx, call)
	case call.Timing != nil:
		err = p.time(ctx, call.Timing)
	default:
		err = p.recording.Run(ctx)
	}
	if err != nil {
		return err
	}
	return p.receive(call.Outputs)
}

func (p *program) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free()
	return nil
}

func (p *program) free() {
	p.ring.close()
	if p.recording != nil {
		p.recording.Close()
		p.recording = nil
	}
	if p.timed != nil {
		p.timed.Close()
	}
	if p.sizes != nil {
		p.sizes.Close()
	}
	p.memory.leave()
	p.memory = nil
}
