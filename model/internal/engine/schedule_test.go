package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
)

// reader is a continuation and what it has said.
type reader struct {
	*Continuation
	said []int
}

func openReader(t *testing.T, e *Engine, prompt []int, tokens int) *reader {
	r := &reader{e.Continue(t.Context(), Job{Prompt: prompt, Count: tokens}), slices.Clone(prompt)}
	t.Cleanup(r.Close)
	return r
}

func (r *reader) read(t *testing.T, tokens int) {
	t.Helper()
	r.said = extend(t, r.Continuation, r.said, tokens)
}

// from returns n ids that start with first, and so share no prefix with others.
func from(first, n int) []int { return append([]int{first}, count(n-1)...) }

func (h *hasher) sizes() (tokens []int) {
	for _, step := range h.steps {
		tokens = append(tokens, step[0])
	}
	return tokens
}

func TestRepliesShareSteps(t *testing.T) {
	h := &hasher{}
	e := New(h, Config{Chunk: 64})
	readers := []*reader{openReader(t, e, from(7, 3), 4), openReader(t, e, from(8, 5), 2), openReader(t, e, from(9, 7), 4)}
	for round := range 4 {
		for _, r := range readers {
			if round < r.job.Count {
				r.read(t, 1)
			}
		}
	}
	if want := []int{15, 3, 2, 2}; !slices.Equal(h.sizes(), want) {
		t.Errorf("the steps had %v tokens, want %v", h.sizes(), want)
	}
	atRest(t, e)
}

func TestALongPromptStallsNeitherRepliesNorShortPrompts(t *testing.T) {
	h := &hasher{}
	e := New(h, Config{Chunk: 256, SharedChunk: 64})
	running := openReader(t, e, from(7, 3), 100)
	running.read(t, 1)
	long := openReader(t, e, from(8, 1000), 1)
	running.read(t, 2)
	short := openReader(t, e, from(9, 20), 1)
	short.read(t, 1)
	running.read(t, 15)
	long.read(t, 1)
	// Each step gave the reply a token, and the prompts the other 63.
	if want := slices.Concat([]int{3}, slices.Repeat([]int{64}, 16), []int{1 + 1020 - 16*63}); !slices.Equal(h.sizes(), want) {
		t.Errorf("the steps had %v tokens, want %v", h.sizes(), want)
	}
}

func TestPrefixesAreComputedOnce(t *testing.T) {
	h, system := &hasher{}, count(100)
	e := New(h, Config{Chunk: 64, KeptPool: 1024})
	var readers []*reader
	for i := range 4 {
		readers = append(readers, openReader(t, e, slices.Concat(system, from(i, 40)), 3))
	}
	for _, r := range readers {
		r.read(t, 3)
	}
	fed := 0
	for _, tokens := range h.sizes() {
		fed += tokens
	}
	if want := 96 + 4*(4+40+2); fed != want {
		t.Errorf("four prompts at once took %d tokens, want %d", fed, want)
	}
	for i, r := range readers {
		if cached := complete(t, e, append(r.said, 1, 2), 1); cached != 142 {
			t.Errorf("the next turn of conversation %d found %d tokens, want 142", i, cached)
		}
	}
	atRest(t, e)
}

func TestTheLeastRecentlyUsedPrefixGoesFirst(t *testing.T) {
	e := New(&hasher{}, Config{Chunk: 64, KeptPool: 6 * ir.PageSize})
	for i, turn := range []struct{ first, cached int }{{7, 0}, {8, 0}, {9, 0}, {7, 31}, {10, 0}, {7, 31}, {9, 31}, {8, 0}} {
		if cached := complete(t, e, from(turn.first, 2*ir.PageSize), 1); cached != turn.cached || e.Stats().Pool > 6 {
			t.Errorf("turn %d found %d tokens in a pool of %d, want %d", i, cached, e.Stats().Pool, turn.cached)
		}
	}
}

func TestAReaderThatStopsHoldsUpNobody(t *testing.T) {
	h := &hasher{}
	e := New(h, Config{Chunk: 64, MaxPool: 4 * ir.PageSize})
	slow, fast := openReader(t, e, from(7, 20), 40), openReader(t, e, from(8, 20), 40)
	slow.read(t, 1)
	fast.read(t, 40)
	if s := e.Stats(); slow.chosen != 1+maxUnread || s.Preemptions != 1 || s.Waiting != 1 {
		t.Errorf("the slow reader was given %d tokens, with %+v", slow.chosen, s)
	}
	slow.read(t, 39)
	atRest(t, e)
}

func TestWhatCanNeverFitFailsAlone(t *testing.T) {
	e := New(&hasher{maxRows: 4 * ir.PageSize}, Config{Chunk: 64})
	before, large, after := openReader(t, e, from(7, 5), 3), openReader(t, e, from(8, 65), 3), openReader(t, e, from(9, 5), 3)
	if _, err := large.Next(); !errors.Is(err, ir.ErrOutOfMemory) {
		t.Errorf("the error is %v", err)
	}
	before.read(t, 3)
	after.read(t, 3)
	atRest(t, e)
}

func TestALossSparesThoseThatHadNotBegun(t *testing.T) {
	h := &hasher{}
	e := New(h, Config{Chunk: 32})
	paused, running := openReader(t, e, count(20), 20), openReader(t, e, count(20), 20)
	running.read(t, 8)
	h.fail = ir.ErrDeviceLost
	if _, err := running.Next(); !errors.Is(err, ir.ErrDeviceLost) {
		t.Errorf("the running reply got %v", err)
	}
	if cached := complete(t, e, count(20), 20); cached != 0 {
		t.Errorf("%d tokens outlived the device", cached)
	}
	paused.read(t, maxUnread)
	if _, err := paused.Next(); !errors.Is(err, ir.ErrDeviceLost) {
		t.Errorf("the paused reply got %v", err)
	}
	atRest(t, e)
}

func TestConcurrentContinuationsInASmallPool(t *testing.T) {
	e := New(&queuer{t: t}, Config{Chunk: 32, SharedChunk: 16, MaxPool: 12 * ir.PageSize, KeptPool: 128})
	var clients sync.WaitGroup
	for seed := range uint64(16) {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(seed, 3))
			for range 60 {
				ctx, cancel := context.WithCancel(t.Context())
				text, stop := from(random.IntN(3), 1+random.IntN(100)), random.IntN(60)
				c := e.Continue(ctx, Job{Prompt: text, Count: 40})
				for i := range min(stop, 40) {
					if i == stop/2 && stop%4 == 0 {
						go cancel()
					}
					choice, err := c.Next()
					if errors.Is(err, context.Canceled) {
						break
					} else if err != nil || choice.ID != hash(text) {
						t.Errorf("got %d and %v, want %d", choice.ID, err, hash(text))
					}
					text = append(text, choice.ID)
				}
				c.Close()
				cancel()
			}
		})
	}
	clients.Wait()
	atRest(t, e)
}
