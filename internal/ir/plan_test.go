package ir

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/oracle"
)

// twoPages stands in for a device's buffer.
type twoPages struct{ Buffer }

func (twoPages) Rows() int { return 2 * PageSize }

func options(sizes map[string]int) CompileOptions {
	return CompileOptions{Sizes: sizes, Bind: func(*Node, Use) (Buffer, error) { return twoPages{}, nil }}
}

// randomGraph has values that are read at once, much later, or never.
func randomGraph(t *testing.T, rng *rand.Rand) *Graph {
	var b net
	w, values := b.param("w", 4, 4), []*Node{b.rows("x", 4)}
	var outputs []*Node
	for i := range 1 + rng.IntN(25) {
		name, recent, old := fmt.Sprint("n", i), values[len(values)-1], values[rng.IntN(len(values))]
		if rng.IntN(8) == 0 {
			old = b.rows(name+".input", 4)
		}
		var n *Node
		if rng.IntN(3) == 0 {
			n = b.Add(name, Linear{}, old, w)
		} else {
			n = b.Add(name, Add{}, recent, old)
		}
		if values = append(values, n); rng.IntN(6) == 0 {
			outputs = append(outputs, n)
		}
	}
	return oracle.Must(b.Finish(append(outputs, b.Add("last", Mul{}, values[0], values[len(values)-1]))...))(t)
}

// liveAt works out from the steps alone which slots hold something while step at runs.
// Inputs are written at −1, and outputs are read after the last step.
func liveAt(p *Plan, at int) (live []*Slot) {
	written := slices.Clone(p.Inputs)
	for _, s := range p.Steps[:min(at+1, len(p.Steps))] {
		written = append(written, s.Output)
	}
	for _, v := range written {
		needed := func(s *Step) bool { return s.Output == v || slices.Contains(s.Inputs, v) }
		if at < 0 || slices.Contains(p.Outputs, v) || slices.ContainsFunc(p.Steps[at:], needed) {
			live = append(live, v.Slot)
		}
	}
	if at >= 0 && at < len(p.Steps) {
		live = append(live, p.Steps[at].Scratch...)
	}
	return live
}

func TestLiveSlotsNeverOverlap(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		g, opts := randomGraph(t, rng), options(map[string]int{"m": 3})
		opts.NoFuse, opts.Guard = rng.IntN(2) == 0, rng.IntN(2) == 0
		p, align, gap := oracle.Must(NewPlan(g, opts))(t), 1<<rng.IntN(7), 0
		if opts.Guard {
			gap = guardBytes
		}
		for _, s := range p.Steps {
			for range rng.IntN(3) {
				p.Reserve(s, 1+rng.IntN(500))
			}
		}
		total := p.Allocate(align, func(*Value) int { return 1 + rng.IntN(1000) })
		for at := -1; at <= len(p.Steps); at++ {
			live := liveAt(p, at)
			for i, a := range live {
				if a.Offset%align != 0 || a.Offset < gap || a.Offset+a.Size+gap > total {
					t.Fatalf("slot %+v is misplaced in %d bytes aligned to %d", a, total, align)
				}
				for _, b := range live[:i] {
					if a.Offset < b.Offset+b.Size+gap && b.Offset < a.Offset+a.Size+gap {
						t.Fatalf("at step %d, %+v and %+v are within %d bytes:\n%v", at, a, b, gap, g)
					}
				}
			}
		}
	}
}

func TestAChainNeedsTwoSlots(t *testing.T) {
	var b net
	x := b.rows("x", 4)
	for i := range 30 {
		x = b.Add(fmt.Sprint("n", i), Add{}, x, x)
	}
	p := oracle.Must(NewPlan(oracle.Must(b.Finish(x))(t), options(map[string]int{"m": 8})))(t)
	if total := p.Allocate(64, func(v *Value) int { return v.Layout.Bytes() }); total != 2*128 {
		t.Errorf("the arena takes %d bytes, want 256", total)
	}
}

// decoder has every op that follows indices.
func decoder(t *testing.T) *Graph {
	var b net
	x := b.Add("x", Embedding{}, b.param("table", 10, 4), b.ids("ids", "m"))
	pool := b.Add("store", Store{}, b.pool("pool", 4), x, b.ids("slots", "m"))
	y := b.attend(Attention{Heads: 1, KVHeads: 1, HeadDim: 4}, x, pool, pool)
	return oracle.Must(b.Finish(b.Add("out", Gather{}, y, b.ids("chosen", "c"))))(t)
}

func TestCheckRefusesWhatAKernelWouldFollowOutOfRange(t *testing.T) {
	p := oracle.Must(NewPlan(decoder(t), options(map[string]int{"m": 4, "p": 4, "c": 4})))(t)
	// Every index is the greatest that is allowed.
	valid := func() *Call {
		call := &Call{Sizes: []int{2, 2, 1}, Outputs: [][]byte{make([]byte, 16)}}
		for _, values := range [][]int32{{0, 9}, {0, 31}, {0, 1}, {0, 1}, {32, 16}, {1}} {
			call.Inputs = append(call.Inputs, codec.Bytes(values))
		}
		return call
	}
	oracle.Must(0, p.Check(valid()))(t)
	set := func(name string, i int, value int32) func(*Call) {
		input := slices.IndexFunc(p.Inputs, func(v *Value) bool { return v.Name == name })
		return func(c *Call) { codec.View[int32](c.Inputs[input])[i] = value }
	}
	for want, spoil := range map[string]func(*Call){
		"ids[1] is 10, but table has 10 rows":    set("ids", 1, 10),
		"ids[0] is -1":                           set("ids", 0, -1),
		"slots[1] is 32, but pool has 32 rows":   set("slots", 1, 32),
		"pages[1] is 2, but pool has 2 pages":    set("pages", 1, 2),
		"chosen[0] is 2, but y has 2 rows":       set("chosen", 0, 2),
		"token 0 sees 33 positions":              set("lengths", 0, 33),
		"token 1 sees 17 positions from entry 1": set("lengths", 1, 17),
		"token 1 sees 0 positions":               set("lengths", 1, 0),
		"token 0 sees 2147483647 positions":      set("lengths", 0, 1<<31-1),
		"from entry -1 of pages":                 set("firsts", 0, -1),

		"size m is 5, but the program was compiled for 4": func(c *Call) { c.Sizes[0] = 5 },
		"size p is -1":                             func(c *Call) { c.Sizes[1] = -1 },
		"ids of shape [2] needs 8 bytes, not 4":    func(c *Call) { c.Inputs[0] = c.Inputs[0][:4] },
		"out of shape [1 4] needs 16 bytes, not 0": func(c *Call) { c.Outputs[0] = nil },
		"takes 3 sizes, 6 inputs and 1 outputs":    func(c *Call) { *c = Call{} },
	} {
		call := valid()
		spoil(call)
		oracle.Refused(t, p.Check(call), want)
	}
}

func TestAnInnerSymbolIsExact(t *testing.T) {
	var b net
	x := b.Add("x", Input{Type{Float, []Dim{{Symbol: "m"}, {Symbol: "n"}}}})
	g := oracle.Must(b.Finish(b.Add("y", Add{}, x, x)))(t)
	_, err := NewPlan(g, options(map[string]int{"m": 2}))
	oracle.Refused(t, err, `size "n" needs a positive value`)
	p, data := oracle.Must(NewPlan(g, options(map[string]int{"m": 2, "n": 2})))(t), [][]byte{make([]byte, 8)}
	oracle.Must(0, p.Check(&Call{Sizes: []int{1, 2}, Inputs: data, Outputs: data}))(t)
	oracle.Refused(t, p.Check(&Call{Sizes: []int{2, 1}, Inputs: data, Outputs: data}), "size n is 1")
}
