package ir

import "testing"

// Run one by one, these steps need two slots. Sharing a dispatch, each value needs its own.
func TestStepsOfOneDispatchShareNoMemory(t *testing.T) {
	var b Builder
	x := b.Add("x", Input{Type{Float, Fixed(2, 8)}})
	for _, name := range []string{"a", "b", "c", "d"} {
		x = b.Add(name, Activate{Function: SiLU}, x)
	}
	g, err := b.Finish(x)
	if err != nil {
		t.Fatal(err)
	}
	const size = 64
	for shares, slots := range []int{2, 3, 4} {
		p, err := NewPlan(g, CompileOptions{})
		if err != nil {
			t.Fatal(err)
		}
		p.Share(p.Steps[1], shares)
		if got := p.Allocate(size, func(*Value) int { return size }); got != slots*size {
			t.Errorf("with %d steps after the first, the arena has %d bytes, want %d", shares, got, slots*size)
		}
		if bytes, _ := p.DispatchCost(p.Steps[1], &Call{}); bytes != int64(slots*size) {
			t.Errorf("with %d steps after the first, the dispatch moves %d bytes, want %d", shares, bytes, slots*size)
		}
	}
}
