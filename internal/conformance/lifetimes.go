package conformance

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// layer is a small decode step that touches most kinds of kernel.
func (b *bench) layer() *ir.Node {
	x := b.attend(heads(4, 2, 16), tensor.F16, []int{20}, 1)
	x = b.Add("norm", ir.RMSNorm{Epsilon: 1e-5}, x, b.param("weight", tensor.FromFloat32(filled(64, 1))))
	x = b.Add("quantized", ir.Quantize{Format: dynamic(tensor.Int8, byGroup(32))}, x)
	return b.Add("y", ir.Linear{}, x, b.packed("w", symmetric(tensor.Int4, byGroup(32)), normal(seeded(), 2048, 64), 64))
}

func (s *suite) lifetimes(t *testing.T) {
	t.Run("steady state allocates nothing", func(t *testing.T) {
		b := s.bench(t)
		b.check(b.layer())
		call := b.call()
		allocations := testing.AllocsPerRun(10, func() {
			if err := b.program.Run(t.Context(), call); err != nil {
				t.Fatal(err)
			}
		})
		if allocations != 0 && s.device.Info().Kind != "reference" {
			t.Errorf("a run allocates %v times", allocations)
		}
	})
	t.Run("concurrent runs", func(t *testing.T) {
		var wg sync.WaitGroup
		defer wg.Wait()
		for _, want := range []float32{1, 2, 3} {
			b := s.bench(t)
			b.compile(b.Add("y", ir.Linear{}, b.input("x", "m", filled(64, want/64), 64), b.param("w", unscaled(t, tensor.Int8, 1, 500, 64))))
			call := b.call()
			wg.Go(func() {
				for range 20 {
					err := b.program.Run(t.Context(), call)
					if err = errors.Join(err, bound.Compare(codec.View[float32](call.Outputs[0]), filled(500, want), nil)); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
	})
	t.Run("growth keeps state", func(t *testing.T) {
		b := s.bench(t)
		out := b.layer()
		want := b.check(out)
		must(0, b.program.Close())(t)
		for _, name := range []string{"k.pool0", "v.pool0"} {
			must(0, b.buffers[name].Grow(4096))(t)
		}
		b.inputs["k"], b.inputs["v"], b.inputs["slots"], b.sizes["stored"] = nil, nil, nil, 0
		b.compile(out)
		must(0, bound.Compare(b.run(), want, nil))(t)
	})
	t.Run("bad calls", func(t *testing.T) {
		b := s.bench(t)
		b.compile(b.layer())
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := b.program.Run(ctx, b.call()); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled run gave %v", err)
		}
		codec.View[int32](b.inputs["pages"])[0] = 99
		if err := b.program.Run(t.Context(), b.call()); err == nil || !strings.Contains(err.Error(), "pages[0] is 99") {
			t.Errorf("a page beyond the pool gave %v", err)
		}
	})
}
