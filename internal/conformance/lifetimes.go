package conformance

import (
	"context"
	"errors"
	"strings"
	"sync"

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

func (s *suite) lifetimes() {
	if s.AllocsPerRun != nil {
		s.add("steady state allocates nothing", func(t *trial) { s.steadyState(t, (*bench).layer) })
		s.add("nor does a conv net's", func(t *trial) { s.steadyState(t, (*bench).convNet) })
	}
	s.add("concurrent runs", concurrentRuns)
	s.add("growth keeps state", func(t *trial) {
		b := t.bench()
		out := b.layer()
		want := b.check(out)
		must(0, b.program.Close())(t)
		for _, name := range []string{"k.pool0", "v.pool0"} {
			must(0, b.buffers[name].Grow(4096))(t)
		}
		b.inputs["k"], b.inputs["v"], b.inputs["slots"], b.sizes["stored"] = nil, nil, nil, 0
		b.compile(out)
		t.expect(b.run(), want, nil)
	})
	s.add("bad calls", func(t *trial) {
		b := t.bench()
		b.compile(b.layer())
		ctx, cancel := context.WithCancel(t.ctx)
		cancel()
		if err := b.program.Run(ctx, b.call()); !errors.Is(err, context.Canceled) {
			t.failf("a cancelled run gave %v", err)
		}
		codec.View[int32](b.inputs["pages"])[0] = 99
		if err := b.program.Run(t.ctx, b.call()); err == nil || !strings.Contains(err.Error(), "pages[0] is 99") {
			t.failf("a page beyond the pool gave %v", err)
		}
	})
}

func (s *suite) steadyState(t *trial, build func(*bench) *ir.Node) {
	b := t.bench()
	b.check(build(b))
	call := b.call()
	allocations := s.AllocsPerRun(10, func() {
		if err := b.program.Run(t.ctx, call); err != nil {
			t.failf("%w", err)
		}
	})
	if allocations != 0 && t.device.Info().Kind != "reference" {
		t.failf("a run allocates %v times", allocations)
	}
}

func concurrentRuns(t *trial) {
	var wg sync.WaitGroup
	defer wg.Wait()
	var errs [3]error
	for i := range errs {
		b, want := t.bench(), float32(i+1)
		b.compile(b.Add("y", ir.Linear{}, b.input("x", "m", filled(64, want/64), 64), b.param("w", unscaled(t, tensor.Int8, 1, 500, 64))))
		call := b.call()
		wg.Go(func() {
			errs[i] = caught(func() {
				for range 20 {
					must(0, b.program.Run(t.ctx, call))(t)
					t.expect(codec.View[float32](call.Outputs[0]), filled(500, want), nil)
				}
			})
		})
	}
	wg.Wait()
	must(0, errors.Join(errs[:]...))(t)
}
