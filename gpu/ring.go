package gpu

import (
	"context"
	"errors"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/ir"
)

var _ ir.Starter = (*program)(nil)

// ring serves started runs. They share the program's arena, since the queue runs them in turn, but each lane has its own
// mapped buffers and recording, so the host fills one while the device works on another:
//
//	upload, carried ──► inputs ──► steps ──► outputs ──► readback, carried
type ring struct {
	feedback []ir.Place
	// carried is the word that one run hands to the next. A call has it in the input seed.
	carried *driver.Buffer
	seed    int
	lanes   [ir.QueueDepth]lane
	// Counts of runs since the last that followed none.
	started, ended int
}

type lane struct {
	mailbox
	recording *driver.Recording
	outputs   [][]byte // the caller's, until Wait
}

func (p *program) Start(ctx context.Context, call *ir.Call, feedback []ir.Place, follows bool) error {
	if err := p.plan.Check(call); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.recording == nil {
		return ir.ErrClosed
	}
	if p.ring == nil || !slices.Equal(p.ring.feedback, feedback) {
		p.ring.close()
		p.ring = &ring{feedback: slices.Clone(feedback)}
		if err := p.ring.build(p); err != nil {
			p.ring.close()
			p.ring = nil
			return translate(err)
		}
	}
	return translate(p.start(ctx, call, follows))
}

func (p *program) start(ctx context.Context, call *ir.Call, follows bool) error {
	r := p.ring
	switch seed, at := call.Inputs[r.seed], word*r.feedback[0].Word; {
	case follows && r.started == 0:
		return ir.ErrCannotFollow
	case follows && r.started-r.ended == len(r.lanes):
		return errors.New("too many runs are started: wait for one")
	case at >= len(seed):
		return errors.New("the word that is fed back is beyond the live rows")
	case !follows:
		r.started, r.ended = 0, 0
		if err := p.Write(r.carried, 0, seed[at:][:word]); err != nil { // which also waits for abandoned runs
			return err
		}
	}
	l := &r.lanes[r.started%len(r.lanes)]
	if err := l.send(call); err != nil {
		return err
	}
	if err := l.recording.Start(ctx); err != nil {
		return err
	}
	l.outputs = append(l.outputs[:0], call.Outputs...)
	r.started++
	return nil
}

func (p *program) Wait() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.ring
	switch {
	case p.closed || p.recording == nil:
		return ir.ErrClosed
	case r == nil || r.ended == r.started:
		return errors.New("no run was started")
	}
	l := &r.lanes[r.ended%len(r.lanes)]
	r.ended++
	defer clear(l.outputs)
	if err := l.recording.Wait(); err != nil {
		return translate(err)
	}
	return translate(l.receive(l.outputs))
}

func (r *ring) build(p *program) (err error) {
	if len(r.feedback) == 0 {
		return errors.New("a started run needs a place to feed back to")
	}
	if r.carried, err = p.NewBuffer(word, driver.Local); err != nil {
		return err
	}
	carried := driver.Range{Buffer: r.carried, Size: word}
	var carries []driver.Command
	for _, at := range slices.Backward(r.feedback) {
		if r.seed, err = p.plan.Locate(at); err != nil {
			return err
		}
		carries = append(carries, transfer(carried, part(p.rows(p.plan.Inputs[r.seed]).Range, word*at.Word, word)))
	}
	handOn := []driver.Command{transfer(part(p.rows(p.plan.Outputs[0]).Range, 0, word), carried)}
	for i := range r.lanes {
		l := &r.lanes[i]
		if err := l.open(p, p.NewBuffer); err != nil {
			return err
		}
		commands := slices.Concat(around(l.copiesIn, carries), carries, slices.Concat(p.steps...), l.copiesOut, handOn)
		if l.recording, err = p.Record(commands, p.submitCost()); err != nil {
			return err
		}
	}
	return nil
}

// around returns copies less the words that carries write, so that no barrier need come between the two.
func around(copies, carries []driver.Command) []driver.Command {
	for _, carry := range carries {
		var kept []driver.Command
		for _, c := range copies {
			from, to, hole := c.Bindings[0], c.Bindings[1], carry.Bindings[1]
			at := hole.Offset - to.Offset
			if hole.Buffer != to.Buffer || at < 0 || at >= to.Size {
				kept = append(kept, c)
				continue
			}
			for _, piece := range [][2]int{{0, at}, {at + word, to.Size - at - word}} {
				if offset, size := piece[0], piece[1]; size > 0 {
					kept = append(kept, transfer(part(from, offset, size), part(to, offset, size)))
				}
			}
		}
		copies = kept
	}
	return copies
}

func part(r driver.Range, offset, size int) driver.Range {
	return driver.Range{Buffer: r.Buffer, Offset: r.Offset + offset, Size: size}
}

func (r *ring) close() {
	if r == nil {
		return
	}
	for i := range r.lanes {
		r.lanes[i].recording.Close()
		r.lanes[i].close()
	}
	r.carried.Close()
}
