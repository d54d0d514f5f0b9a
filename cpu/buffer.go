package cpu

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/vkquant/vkquant/cpu/internal/panel"
	"github.com/vkquant/vkquant/cpu/internal/vmem"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// buffer holds a matrix of panels if it is for weights, and otherwise a tensor's own planes.
type buffer struct {
	device *device
	format tensor.Format
	cols   int
	matrix *panel.Matrix
	// rows and bytes can be read during a run.
	rows, bytes atomic.Int64

	memory vmem.Block
	closed bool
	// written is the end of the bytes that hold anything. Grow leaves the rest untouched, and so not resident.
	written int
	// filters holds the forms that convolutions have made of the matrix.
	filters map[filterForm]*vmem.Block
}

// planeBytes returns the size of a tensor's planes laid end to end, each on a cache line.
func planeBytes(l tensor.Layout) int {
	if l.ScaleBytes == 0 {
		return l.DataBytes
	}
	return codec.RoundUp(l.DataBytes, vmem.Align) + codec.RoundUp(l.ScaleBytes, vmem.Align) + l.ZeroBytes
}

// planes cuts planeBytes(l) of memory into its planes.
func planes(memory []byte, l tensor.Layout) (data, scales, zeros []byte) {
	if l.ScaleBytes == 0 {
		return memory[:l.DataBytes], nil, nil
	}
	rest := memory[codec.RoundUp(l.DataBytes, vmem.Align):]
	return memory[:l.DataBytes], rest[:l.ScaleBytes], rest[codec.RoundUp(l.ScaleBytes, vmem.Align):][:l.ZeroBytes]
}

func (d *device) Upload(ctx context.Context, src tensor.Source, use ir.Use) (ir.Buffer, error) {
	format, l, err := slab.Layout(src)
	if err != nil {
		return nil, err
	}
	b := &buffer{device: d, format: format, cols: l.Cols, written: planeBytes(l)}
	if use == ir.Weights {
		if b.matrix, err = panel.New(format, l); err != nil {
			return nil, err
		}
		b.written = b.matrix.Bytes()
	}
	if b.memory, err = d.heap.Dense(b.written); err != nil {
		return nil, err
	}
	b.rows.Store(int64(l.Rows))
	b.bytes.Store(int64(b.written))
	// The source may be slow, so the device is not held while it is read.
	err = b.fill(ctx, src, l)
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil {
		err = d.checkOpen()
	}
	if err != nil {
		return nil, errors.Join(err, b.free())
	}
	d.buffers[b] = true
	return b, nil
}

func (b *buffer) fill(ctx context.Context, src tensor.Source, l tensor.Layout) error {
	if b.matrix != nil {
		return b.matrix.Fill(ctx, b.memory.Data, src)
	}
	whole := &tensor.Tensor{Shape: []int{l.Rows, l.Cols}, Format: b.format}
	whole.Data, whole.Scales, whole.Zeros = planes(b.memory.Data, l)
	return slab.Each(ctx, src, 0, l.Rows, 1, func(row int, part *tensor.Tensor) error { return slab.Paste(whole, row, part) })
}

func (b *buffer) Rows() int { return int(b.rows.Load()) }

func (b *buffer) Bytes() int { return int(b.bytes.Load()) }

func (b *buffer) Grow(rows int) error {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	switch {
	case b.closed:
		return fmt.Errorf("the buffer is %w", ir.ErrClosed)
	case b.matrix != nil || b.format.Quantized():
		return errors.New("only dense state can grow")
	case rows <= b.Rows():
		return nil
	}
	l, err := b.format.Layout(rows, b.cols)
	if err != nil {
		return fmt.Errorf("%w: %w", ir.ErrOutOfMemory, err)
	}
	grown, err := b.device.heap.Sparse(l.DataBytes)
	if err != nil {
		return err
	}
	copy(grown.Data, b.memory.Data[:b.written])
	err = b.memory.Free()
	b.memory = grown
	b.rows.Store(int64(rows))
	b.bytes.Store(int64(l.DataBytes))
	return err
}

func (b *buffer) Close() error {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	return b.free()
}

func (b *buffer) free() error {
	b.closed = true
	delete(b.device.buffers, b)
	err := b.memory.Free()
	for _, f := range b.filters {
		err = errors.Join(err, f.Free())
	}
	return err
}
