package gpu

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// buffer is a matrix in device-local memory. Weights too large for one binding are cut into shards of whole rows.
type buffer struct {
	device *device
	shards []*shard
}

// shard is consecutive rows of a matrix, at some offset in device memory.
type shard struct {
	planes
	memory   *driver.Buffer
	offset   int
	firstRow int
	// peak bounds the finite magnitudes in weights that must be rescaled to fit f16.
	peak float64
	// hasNaN says that e4m3 codes include one, which the cheapest decoding would miss.
	hasNaN bool
}

func (d *device) Upload(ctx context.Context, src tensor.Source, use ir.Use) (ir.Buffer, error) {
	format, l, err := slab.Layout(src)
	if err != nil {
		return nil, err
	}
	b, rows := &buffer{device: d}, l.Rows
	if use == ir.Weights {
		rows = d.shardRows(d.planesOf(format, l, use))
	}
	for first := 0; first < l.Rows; first += rows {
		host, _ := format.Layout(min(rows, l.Rows-first), l.Cols)
		s := &shard{planes: d.planesOf(format, host, use), firstRow: first}
		if s.memory, err = d.NewBuffer(s.bytes, driver.Local); err == nil {
			b.shards = append(b.shards, s)
			err = d.fill(ctx, s, src)
		}
		if err != nil {
			return nil, errors.Join(translate(err), b.Close())
		}
	}
	return b, nil
}

// shardRows returns how many rows fit in a binding, in whole blocks.
func (d *device) shardRows(p planes) int {
	room := largestBinding(&d.Adapter)
	if p.bytes <= room {
		return p.host.Rows
	}
	step := slab.Step(p.host, 4)
	return max((room-d.Limits.OffsetAlignment)/(step*p.codeStride+codec.CeilDiv(step, max(p.host.Block.Rows, 1))*p.blockStride), 1) * step
}

func (d *device) fill(ctx context.Context, s *shard, src tensor.Source) error {
	return slab.Each(ctx, src, s.firstRow, s.firstRow+s.host.Rows, word, func(row int, part *tensor.Tensor) error {
		row -= s.firstRow
		codes, blocks := s.pack(part)
		s.hasNaN = s.hasNaN || s.format.Code == tensor.E4M3 && (bytes.IndexByte(codes, 0x7F) >= 0 || bytes.IndexByte(codes, 0xFF) >= 0)
		if err := d.Write(s.memory, row*s.codeStride, codes); err != nil {
			return err
		}
		if err := s.notePeak(part); err != nil || len(blocks) == 0 {
			return err
		}
		return d.Write(s.memory, s.blocksAt+row/s.host.Block.Rows*s.blockStride, blocks)
	})
}

// notePeak covers bf16 weights, grouped ones and those with offsets. The others' codes fit f16 as they are.
func (s *shard) notePeak(part *tensor.Tensor) error {
	if s.format.Code == tensor.BF16 {
		values, err := part.Float32()
		for _, v := range values {
			s.raisePeak(float64(v))
		}
		return err
	}
	if s.group() == 0 && s.format.Shift != tensor.Offset {
		return nil
	}
	scales, offsets, err := factorsOf(part)
	greatest := greatestCode(s.format.Code)
	for i, scale := range scales {
		if s.format.Shift == tensor.Offset {
			s.raisePeak(float64(offsets[i]))
			s.raisePeak(float64(offsets[i]) + float64(scale)*greatest)
		} else {
			s.raisePeak(float64(scale) * greatest)
		}
	}
	return err
}

func (s *shard) raisePeak(v float64) {
	if size := math.Abs(v); size > s.peak && size <= math.MaxFloat64 {
		s.peak = size
	}
}

// factorsOf decodes a tensor's scales and offsets without its codes, by giving each block a single one.
func factorsOf(t *tensor.Tensor) (scales, offsets []float32, err error) {
	l, _ := t.Layout()
	blocks := *t
	blocks.Format.Code, blocks.Format.Block = tensor.Int8, tensor.Block{Rows: 1, Cols: 1}
	blocks.Shape, blocks.Data = []int{l.Grid.Rows, l.Grid.Cols}, make([]byte, l.Grid.Rows*l.Grid.Cols)
	_, scales, offsets, err = blocks.Unpack()
	return scales, offsets, err
}

// greatestCode bounds what a scale multiplies.
func greatestCode(code tensor.DType) float64 {
	switch code {
	case tensor.E4M3:
		return float64(float8.E4M3.Max())
	case tensor.E5M2:
		return float64(float8.E5M2.Max())
	case tensor.NL4:
		return -float64(codec.NL4()[0])
	}
	return math.Ldexp(1, code.Bits())
}

// shrink returns the power of two that brings the peak just under 2¹⁵.
func (s *shard) shrink() float32 {
	_, exponent := math.Frexp(s.peak)
	return float32(math.Ldexp(1, min(15-exponent, 100)))
}

func (b *buffer) Rows() (rows int) {
	for _, s := range b.shards {
		rows += s.host.Rows
	}
	return rows
}

func (b *buffer) Bytes() (bytes int) {
	for _, s := range b.shards {
		bytes += s.bytes
	}
	return bytes
}

func (b *buffer) Grow(rows int) error {
	d, old := b.device, b.shards[0]
	if rows <= old.host.Rows {
		return nil
	}
	host, err := old.format.Layout(rows, old.host.Cols)
	if err != nil {
		return err
	}
	grown := &shard{planes: d.planesOf(old.format, host, ir.Plain)}
	if limit := largestBinding(&d.Adapter); grown.bytes > limit {
		return fmt.Errorf("%w: %d bytes are more than the %d that %s can bind at once", ir.ErrOutOfMemory, grown.bytes, limit, d.Name)
	}
	if grown.memory, err = d.NewBuffer(grown.bytes, driver.Local); err != nil {
		return translate(err)
	}
	if err := d.Copy(grown.memory, old.memory, old.bytes); err != nil {
		grown.memory.Close()
		return translate(err)
	}
	old.memory.Close()
	b.shards[0] = grown
	return nil
}

func (b *buffer) Close() error {
	for _, s := range b.shards {
		s.memory.Close()
	}
	return nil
}
