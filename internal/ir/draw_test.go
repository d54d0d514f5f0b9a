package ir

import (
	"math"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
)

// Kernels skip tokens by their logits, which is right only if weights fall with them.
func TestWeightsFallAsTheExponentialDoes(t *testing.T) {
	d, previous := Draw{Scale: 1}, uint32(PeakWeight)
	if got := d.Weight(0, 0); got != PeakWeight {
		t.Fatalf("the peak weighs %d", got)
	}
	for steps := 0; steps <= 33<<stepBits; steps++ {
		if steps > 2<<stepBits {
			steps += 999 // later halvings only shift the first
		}
		gap := float32(steps)
		got, want := d.Weight(-gap, 0), PeakWeight*math.Exp2(-float64(gap)/(1<<stepBits))
		if got > previous || math.Abs(float64(got)-want) > 1+want*1e-6 {
			t.Fatalf("%d steps weigh %d after %d, want %.1f", steps, got, previous, want)
		}
		previous = got
	}
}

func TestDrawsOutOfRange(t *testing.T) {
	for _, d := range []Draw{NewDraw(1e-3, 1e-300, 0, 0, 0), NewDraw(1e3, 1e300, math.MaxInt, 1, 1), NewDraw(1, 0, 0, 1, 0)} {
		if !d.valid() {
			t.Errorf("%+v is refused", d)
		}
	}
	for _, spoil := range []func(*Draw){
		func(d *Draw) { d.Scale = float32(math.NaN()) }, func(d *Draw) { d.Scale = -1 }, func(d *Draw) { d.Above = 0 },
		func(d *Draw) { d.Below = 1e9 }, func(d *Draw) { d.LeastWeight = 0 }, func(d *Draw) { d.LeastWeight = PeakWeight + 1 },
	} {
		d := NewDraw(1, 1, 0, 1, 0)
		spoil(&d)
		rows := &Value{Name: "draws", Shape: []int{1, DrawWords}, Extent: -1}
		p := &Plan{Inputs: []*Value{rows}}
		if err := p.checkDraws(indexCheck{target: rows}, &Call{Inputs: [][]byte{codec.Bytes(d.Words())}}); err == nil {
			t.Errorf("%+v is accepted", d)
		}
	}
}
