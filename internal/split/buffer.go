package split

import (
	"context"
	"errors"
	"fmt"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// buffer is a tensor whose parts go to the ranks once a graph shows how to cut it.
type buffer struct {
	device *device
	src    tensor.Source
	use    ir.Use
	rows   int
	// fingerprint is that of src, in a job of several processes.
	fingerprint uint32
	// home is the cut that the first graph gave it. A Param may be read in others too.
	home   cut
	placed bool
	// parts has, for each of this process's ranks, what it holds.
	parts []map[cut]ir.Buffer
}

func (d *device) Upload(_ context.Context, src tensor.Source, use ir.Use) (ir.Buffer, error) {
	_, l, err := slab.Layout(src)
	if err != nil {
		return nil, err
	}
	b := &buffer{device: d, src: src, use: use, rows: l.Rows}
	if d.world != nil {
		if b.fingerprint, err = Fingerprint(src); err != nil {
			return nil, err
		}
	}
	for range d.ranks {
		b.parts = append(b.parts, map[cut]ir.Buffer{})
	}
	return b, nil
}

// part returns a rank's buffer for a leaf, and uploads it the first time.
func (b *buffer) part(ctx context.Context, local int, l leaf) (_ ir.Buffer, err error) {
	if held := b.parts[local][l.cut]; held != nil {
		return held, nil
	}
	r, src := b.device.ranks[local], l.own
	if src == nil {
		if src, err = partOf(b.src, l.cut, r.index); err != nil {
			return nil, err
		}
	}
	held, err := r.device.Upload(ctx, src, b.use)
	if err == nil && is[ir.State](l.node) {
		if err = held.Grow(b.rows); err != nil {
			_ = held.Close() // the first error is the one to act on
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.node.Name, err)
	}
	b.parts[local][l.cut] = held
	return held, nil
}

func (b *buffer) Rows() int { return b.rows }

// Bytes counts the parts that this process holds.
func (b *buffer) Bytes() (total int) {
	for _, parts := range b.parts {
		for _, held := range parts {
			total += held.Bytes()
		}
	}
	return total
}

func (b *buffer) Grow(rows int) error {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	err := b.device.each(context.Background(), func(local int, _ *rank) error {
		var errs []error
		for _, held := range b.parts[local] {
			errs = append(errs, held.Grow(rows))
		}
		return errors.Join(errs...)
	})
	if err == nil {
		b.rows = max(b.rows, rows)
	}
	return err
}

func (b *buffer) Close() error {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	var errs []error
	for _, parts := range b.parts {
		for _, held := range parts {
			errs = append(errs, held.Close())
		}
		clear(parts)
	}
	return errors.Join(errs...)
}
