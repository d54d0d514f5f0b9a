package conformance

import (
	"fmt"
	"math"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// attend stores whole sequences in scattered pages of NaN-filled pools, then attends from the last queries of each.
func (b *bench) attend(op ir.Attention, code tensor.DType, sequences []int, queries int) *ir.Node {
	rng, total := seeded(sequences...), 2
	for _, n := range sequences {
		total += codec.CeilDiv(n, ir.PageSize)
	}
	free := rng.Perm(total)
	var pages, slots, firsts, lengths []int32
	for _, n := range sequences {
		first := int32(len(pages))
		for p := range n {
			if p%ir.PageSize == 0 {
				pages = append(pages, int32(free[len(pages)]))
			}
			slots = append(slots, pages[len(pages)-1]*ir.PageSize+int32(p%ir.PageSize))
			if p >= n-queries {
				firsts, lengths = append(firsts, first), append(lengths, int32(p+1))
			}
		}
	}
	width, at := op.KVHeads*op.HeadDim, b.indices("slots", "stored", slots)
	pool := func(name string) *ir.Node {
		rows := b.input(name, "stored", normal(rng, len(slots), width), width)
		return b.Add(name+".store", ir.Store{}, b.state(name+".pool", code, total*ir.PageSize, width), rows, at)
	}
	keys, values := pool("k"), pool("v")
	q := b.input("q", "m", normal(rng, len(lengths), op.Heads*op.HeadDim), op.Heads*op.HeadDim)
	return b.Add("attention", op, q, keys, values, b.indices("pages", "p", pages), b.indices("firsts", "m", firsts), b.indices("lengths", "m", lengths))
}

var caches = []tensor.DType{tensor.F32, tensor.F16, tensor.E4M3}

func heads(count, kv, dim int) ir.Attention {
	return ir.Attention{Heads: count, KVHeads: kv, HeadDim: dim, Scale: float32(0.5 / math.Sqrt(float64(dim)))}
}

func (s *suite) attention() {
	shapes := []ir.Attention{heads(9, 3, 64), heads(2, 2, 12), heads(10, 1, 128), heads(4, 1, 256), heads(14, 2, 80)}
	batches := []batch{{[]int{3}, 3}, {[]int{700}, 1}, {[]int{16, 1, 97}, 1}, {[]int{70, 17}, 40}}
	// A window of 5 leaves whole tiles of early keys masked.
	windows := []int{0, 5, 300}
	for _, c := range s.choices(4, len(shapes), len(caches), len(batches), len(windows), 2) {
		op := shapes[c[0]]
		op.Window = windows[c[3]]
		s.attend(op, caches[c[1]], batches[c[2]], 3*c[4])
	}
	if s.Full || s.Variant == 0 {
		s.attentionEdges(heads(3, 1, 32), tensor.F16, 3)
		s.attentionEdges(heads(3, 1, 32), tensor.F16, 36)
	}
}

// batch is the lengths of some sequences, and how many of the last tokens of each are queries.
type batch struct {
	sequences []int
	queries   int
}

func (s *suite) attend(op ir.Attention, code tensor.DType, in batch, spare int) {
	s.add(fmt.Sprintf("%+v/%v/%v", op, code, in), func(t *trial) {
		b := t.bench()
		b.spare = spare
		b.check(b.attend(op, code, in.sequences, in.queries))
	})
}

func (s *suite) cache() {
	s.add("stale memory", func(t *trial) {
		var results [2][]float32
		for i := range results {
			b := t.bench()
			out := b.attend(heads(9, 3, 64), tensor.F16, []int{3}, 3)
			for _, pool := range b.states {
				if i == 1 {
					clear(pool.Data)
				}
			}
			results[i] = b.check(out)
		}
		t.expect(results[0], results[1], nil)
	})
	for _, code := range caches {
		s.add("store rounding/"+code.String(), func(t *trial) { storeRounding(t, code) })
	}
}

// storeRounding stores every f16 and the floats halfway between neighbours, which include every e4m3 tie.
func storeRounding(t *trial, code tensor.DType) {
	values := []float32{1 + 3*0x1p-11, 464, 465, 1e5, -1e5, 17, 19, 0x1p-10, 65520, 1e-30, -1e-30, float32(math.Inf(1))}
	for bits := range uint16(0x7BFF) {
		lo, hi := codec.FromF16(bits), codec.FromF16(bits+1)
		values = append(values, lo, -lo, (lo+hi)/2, math.Nextafter32((lo+hi)/2, hi))
	}
	values = append(values, filled(4, float32(math.NaN()))...)
	b := t.bench()
	x := b.input("x", "m", values, len(values))
	stored := b.Add("store", ir.Store{}, b.state("pool", code, 2, len(values)), x, b.indices("slots", "m", []int32{1}))
	b.check(b.Add("unused", ir.Add{}, x, x))
	// The watcher has found the device's pool equal to this one.
	got := must(b.states[stored.Inputs[0].Name].Float32())(t)[len(values):]
	switch code {
	case tensor.F16:
		t.expect(got[:1], []float32{codec.FromF16(0x3C02)}, nil)
	case tensor.E4M3:
		t.expect(got[1:8], []float32{448, 448, 448, -448, 16, 20, 0}, nil)
	}
}

func (s *suite) attentionProbe(p Probe) {
	if p == Attention {
		s.attend(heads(9, 3, 64), tensor.F16, batch{[]int{150}, 1}, 0)
		return
	}
	// So many queries that a workgroup takes several tiles of keys.
	s.attend(heads(9, 3, 64), tensor.F16, batch{[]int{140, 35}, 140}, 0)
}

func (s *suite) attentionTour() {
	windowed := heads(10, 1, 128)
	windowed.Window = 5
	s.attend(windowed, tensor.E4M3, batch{[]int{70, 17}, 40}, 3)
	s.attend(heads(2, 2, 12), tensor.F32, batch{[]int{16, 1, 700}, 1}, 0)
	s.attend(heads(4, 1, 128), tensor.E4M3, batch{[]int{700}, 1}, 0)
}
