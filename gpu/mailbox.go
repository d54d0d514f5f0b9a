package gpu

import (
	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// mailbox is the two small mapped buffers through which passes all that changes between a program's runs:
//
//	upload    [1, sizes...][input 0][input 1]...   copied to device memory by the first commands
//	readback  [output 0][output 1]...              filled by the last
type mailbox struct {
	upload, readback *driver.Buffer
	// copiesIn has the sizes, then each input. copiesOut has each output.
	copiesIn, copiesOut []driver.Command
}

func (m *mailbox) open(p *program, take allocator) (err error) {
	targets := []driver.Range{p.unused().Range}
	for _, v := range p.plan.Inputs {
		targets = append(targets, p.rows(v).Range)
	}
	if m.upload, m.copiesIn, err = transfers(take, driver.Upload, targets); err != nil {
		return err
	}
	var sources []driver.Range
	for _, v := range p.plan.Outputs {
		sources = append(sources, p.rows(v).Range)
	}
	m.readback, m.copiesOut, err = transfers(take, driver.Readback, sources)
	return err
}

// transfers makes a mapped buffer that holds the ranges end to end, and the commands that copy each.
func transfers(take allocator, kind driver.BufferKind, ranges []driver.Range) (*driver.Buffer, []driver.Command, error) {
	total := 0
	for _, r := range ranges {
		total += r.Size
	}
	mapped, err := take(max(total, word), kind)
	if err != nil {
		return nil, nil, err
	}
	var copies []driver.Command
	offset := 0
	for _, r := range ranges {
		from, to := driver.Range{Buffer: mapped, Offset: offset, Size: r.Size}, r
		if kind == driver.Readback {
			from, to = to, from
		}
		copies = append(copies, transfer(from, to))
		offset += r.Size
	}
	return mapped, copies, nil
}

func transfer(from, to driver.Range) driver.Command {
	return driver.Command{Label: "transfer", Bindings: []driver.Range{from, to}, Cost: operationsPerByte * float64(from.Size)}
}

func (m *mailbox) send(call *ir.Call) error {
	mapped := m.upload.Bytes()
	sizes := codec.View[uint32](mapped)
	sizes[0] = 1
	for i, n := range call.Sizes {
		sizes[1+i] = uint32(n)
	}
	for i, in := range call.Inputs {
		copy(mapped[m.copiesIn[1+i].Bindings[0].Offset:], in)
	}
	return m.upload.Flush()
}

func (m *mailbox) receive(outputs [][]byte) error {
	if err := m.readback.Invalidate(); err != nil {
		return err
	}
	for i, out := range outputs {
		copy(out, m.readback.Bytes()[m.copiesOut[i].Bindings[1].Offset:])
	}
	return nil
}

func (m *mailbox) close() {
	m.upload.Close()
	m.readback.Close()
}
