package runtime

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Variables returns a copy of each tensor that the session's runs change, such as an observer's range, by its name.
// One that no run has needed yet may be missing. After [ErrDeviceLost] they all start again from their first values.
func (s *Session) Variables(ctx context.Context) (map[string]*tensor.Tensor, error) {
	values := map[string]*tensor.Tensor{}
	err := s.use(ctx, func() (err error) {
		// One at a time, since a device may not have room for a second copy of them all.
		for _, name := range slices.Sorted(maps.Keys(s.variables)) {
			if s.buffers[binding{name, ir.Plain}] == nil {
				continue
			}
			if values[name], err = s.readVariable(ctx, s.variables[name]); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

func (s *Session) readVariable(ctx context.Context, n *ir.Node) (*tensor.Tensor, error) {
	var b ir.Builder
	g, err := b.Finish(b.Add(n.Name+".copy", ir.Reshape{Shape: n.Type.Sizes()}, b.Add(n.Name, n.Op)))
	if err != nil {
		return nil, err
	}
	out, err := tensor.New(ir.Float, n.Type.Sizes()...)
	if err != nil {
		return nil, err
	}
	p, err := s.device.inner.Compile(g, ir.CompileOptions{Bind: s.bind})
	if err != nil {
		return nil, err
	}
	return out, errors.Join(p.Run(ctx, &ir.Call{Outputs: [][]byte{out.Data}}), p.Close())
}
