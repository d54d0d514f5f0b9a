package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// hasher is a model whose cache holds the ids themselves, and whose choice is a hash of all that a token sees.
type hasher struct {
	pool    []int32
	maxRows int
	fail    error // of the next run
	steps   [][2]int
}

func hash(ids []int) (sum int) {
	for _, id := range ids {
		sum = (sum*31 + id + 1) % 1000003
	}
	return sum
}

func (h *hasher) GrowState(_ context.Context, rows int) error {
	if h.maxRows > 0 && rows > h.maxRows {
		return ir.ErrOutOfMemory
	}
	h.pool = append(h.pool, make([]int32, rows-len(h.pool))...)
	return nil
}

func (h *hasher) RunInto(_ context.Context, inputs, outputs map[string]*tensor.Tensor) (err error) {
	if err, h.fail = h.fail, nil; err != nil {
		clear(h.pool)
		return err
	}
	in := func(name string) []int32 { return codec.View[int32](inputs[name].Data) }
	h.steps = append(h.steps, [2]int{len(in("ids")), len(outputs)})
	for t, id := range in("ids") {
		h.pool[in("slots")[t]] = id
	}
	var best []int32
	for _, t := range in("rows") {
		var seen []int
		for p := range in("lengths")[t] {
			seen = append(seen, int(h.pool[in("pages")[in("firsts")[t]+p/ir.PageSize]*ir.PageSize+p%ir.PageSize]))
		}
		best = append(best, int32(hash(seen)))
	}
	if best != nil {
		*outputs[Best] = *tensor.FromInt32(best)
	}
	return nil
}

func count(n int) (ids []int) {
	for i := range n {
		ids = append(ids, i+1)
	}
	return ids
}

// feed gives s whatever it lacks of text.
func feed(t *testing.T, s *Sequence, text []int) {
	t.Helper()
	if best, _, err := s.Next(t.Context(), text[s.Len():], false); err != nil || best != hash(text) {
		t.Fatalf("after %d tokens got %d and %v, want %d", len(text), best, err, hash(text))
	}
}

func TestInterleavedSequencesKeepTheirOwnPages(t *testing.T) {
	random, e := rand.New(rand.NewPCG(1, 1)), New(&hasher{}, Config{Chunk: 8})
	var open [4]*Sequence
	var texts [4][]int
	for range 3000 {
		i := random.IntN(len(open))
		if open[i] != nil && random.IntN(4) == 0 {
			open[i].Close()
			open[i], texts[i] = nil, texts[i][:random.IntN(len(texts[i]))]
			continue
		}
		for range 1 + random.IntN(20) {
			texts[i] = append(texts[i], random.IntN(3))
		}
		if open[i] == nil && i > 0 {
			open[i] = e.Resume(200, texts[i])
		} else if open[i] == nil {
			open[i] = e.Start(200)
		}
		feed(t, open[i], texts[i])
	}
	for _, s := range open {
		if s != nil {
			s.Close()
		}
	}
	atRest(t, e)
}

// atRest checks that nothing is open, and that each page is either free or an idle entry that a root leads to.
func atRest(t *testing.T, e *Engine) {
	t.Helper()
	pages := slices.Clone(e.free)
	for todo := slices.Concat(e.short.children, e.long.children); len(todo) > 0; todo = append(todo[1:], todo[0].children...) {
		if n := todo[0]; n.idle != nil && n.readers == 0 {
			pages = append(pages, n.page)
		}
	}
	slices.Sort(pages)
	s, distinct := e.Stats(), len(slices.Compact(slices.Clone(pages)))
	if s.Held+s.Running+s.Waiting != 0 || e.demand != 0 || len(pages) != s.Pool || distinct != s.Pool {
		t.Errorf("the engine has %+v and a demand of %d, and %d pages to give, %d of them distinct", s, e.demand, len(pages), distinct)
	}
}

func TestOnlyTheLastChunkHasOutputs(t *testing.T) {
	h := &hasher{}
	feed(t, New(h, Config{Chunk: 8}).Start(20), count(20))
	if want := [][2]int{{8, 0}, {8, 0}, {4, 1}}; !slices.Equal(h.steps, want) {
		t.Errorf("the steps had %v tokens and outputs, want %v", h.steps, want)
	}
}

func TestPoolDoublesUpToWhatCanBeNeeded(t *testing.T) {
	for maxRows, want := range map[int][]int{0: {2, 4, 8, 11}, 160: {2, 4, 8, 9, 10}} {
		e := New(&hasher{maxRows: maxRows}, Config{Chunk: 8, FirstPool: 32})
		s := e.Start(11 * ir.PageSize)
		var sizes []int
		for n := range 10 * ir.PageSize {
			feed(t, s, count(n+1))
			_, size := e.Pages()
			sizes = slices.Compact(append(sizes, size))
		}
		if !slices.Equal(sizes, want) {
			t.Errorf("with room for %d rows the pool had %v pages, want %v", maxRows, sizes, want)
		}
	}
}

func TestLostDeviceTakesEveryCache(t *testing.T) {
	h, text := &hasher{}, count(40)
	e := New(h, Config{Chunk: 64, FirstPool: 256})
	victim, bystander, earlier := e.Resume(40, text), e.Resume(40, text), e.Resume(40, text)
	for _, s := range []*Sequence{victim, bystander, earlier} {
		feed(t, s, text[:30])
	}
	earlier.Close()
	h.fail = ir.ErrDeviceLost
	for _, s := range []*Sequence{victim, bystander} {
		if _, _, err := s.Next(t.Context(), text[30:], false); !errors.Is(err, ir.ErrDeviceLost) {
			t.Errorf("a sequence went on after the loss, with error %v", err)
		}
		s.Close()
	}
	next := e.Resume(40, text)
	feed(t, next, text)
	next.Close()
	if held, _ := e.Pages(); held != 0 || e.Resume(40, text).Len() != 39 {
		t.Errorf("%d pages are held, or the cache is no longer reused", held)
	}
}

func TestRewindKeepsTheFirstTokens(t *testing.T) {
	h, depth := &hasher{}, ir.PageSize+3
	e := New(h, Config{Chunk: 4 * ir.PageSize})
	s := e.Start(4 * ir.PageSize)
	defer s.Close()
	feed(t, s, count(4*ir.PageSize))
	for id := range 3 {
		if err := s.Rewind(t.Context(), depth, ir.PageSize); err != nil {
			t.Fatal(err)
		}
		if held, _ := e.Pages(); s.Len() != depth || held != 3 {
			t.Fatalf("it holds %d tokens in %d pages", s.Len(), held)
		}
		feed(t, s, append(count(depth), id, id))
	}
	if want := [][2]int{{2, 1}, {2, 1}, {2, 1}}; !slices.Equal(h.steps[1:], want) {
		t.Errorf("the later steps were %v, want %v", h.steps[1:], want)
	}
}
