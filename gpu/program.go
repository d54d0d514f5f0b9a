package gpu

import (
	"context"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// program is recorded once. What changes between runs passes through two small mapped buffers:
//
//	upload    [1, sizes...][input 0][input 1]...   copied to device memory by the first commands
//	readback  [output 0][output 1]...              filled by the last
type program struct {
	compiler
	plan             *ir.Plan
	upload, readback *driver.Buffer
	// copiesIn has the sizes, then each input. copiesOut has each output.
	copiesIn, copiesOut []driver.Command
	steps               [][]driver.Command
	recording           *driver.Recording      // nil once closed
	timed               *driver.TimedRecording // nil until a call is timed
}

func (p *program) mapTransfers() (err error) {
	targets := []driver.Range{p.unused().Range}
	for _, v := range p.plan.Inputs {
		targets = append(targets, p.rows(v).Range)
	}
	if p.upload, p.copiesIn, err = p.transfers(driver.Upload, targets); err != nil {
		return err
	}
	var sources []driver.Range
	for _, v := range p.plan.Outputs {
		sources = append(sources, p.rows(v).Range)
	}
	p.readback, p.copiesOut, err = p.transfers(driver.Readback, sources)
	return err
}

// transfers makes a mapped buffer that holds the ranges end to end, and the commands that copy each.
func (p *program) transfers(kind driver.BufferKind, ranges []driver.Range) (*driver.Buffer, []driver.Command, error) {
	total := 0
	for _, r := range ranges {
		total += r.Size
	}
	mapped, err := p.NewBuffer(max(total, word), kind)
	if err != nil {
		return nil, nil, err
	}
	var copies []driver.Command
	offset := 0
	for _, r := range ranges {
		pair := []driver.Range{{Buffer: mapped, Offset: offset, Size: r.Size}, r}
		if kind == driver.Readback {
			slices.Reverse(pair)
		}
		copies = append(copies, driver.Command{Label: "transfer", Bindings: pair, Cost: operationsPerByte * float64(r.Size)})
		offset += r.Size
	}
	return mapped, copies, nil
}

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
	if err := p.readback.Invalidate(); err != nil {
		return err
	}
	for i, out := range call.Outputs {
		copy(out, p.readback.Bytes()[p.copiesOut[i].Bindings[1].Offset:])
	}
	return nil
}

func (p *program) send(call *ir.Call) error {
	mapped := p.upload.Bytes()
	sizes := codec.View[uint32](mapped)
	sizes[0] = 1
	for i, n := range call.Sizes {
		sizes[1+i] = uint32(n)
	}
	for i, in := range call.Inputs {
		copy(mapped[p.copiesIn[1+i].Bindings[0].Offset:], in)
	}
	return p.upload.Flush()
}

func (p *program) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free()
	return nil
}

func (p *program) free() {
	if p.recording != nil {
		p.recording.Close()
		p.recording = nil
	}
	if p.timed != nil {
		p.timed.Close()
	}
	for _, b := range []*driver.Buffer{p.sizes, p.arena, p.upload, p.readback} {
		if b != nil {
			b.Close()
		}
	}
}
