package engine

import (
	"context"
	"errors"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// queuer is a hasher that starts runs as a GPU does, and computes each only when it is waited for.
type queuer struct {
	hasher
	t       *testing.T
	pending []func() error
	bucket  int // of the page table of the run that started last
	carried int32
	// log has "r" for a plain run, "s" for a start, "f" for one that follows, "w" for a wait and "g" for growth.
	log strings.Builder
	// nanAt is a length at which the choice is −1, and refuse the error of the next start that follows.
	nanAt  int32
	refuse error
}

func (q *queuer) idle(event string) {
	if q.log.WriteString(event); len(q.pending) > 0 {
		q.t.Fatalf("a run was still under way at the end of %s", &q.log)
	}
}

func (q *queuer) GrowState(ctx context.Context, rows int) error {
	q.idle("g")
	return q.hasher.GrowState(ctx, rows)
}

func (q *queuer) RunInto(ctx context.Context, inputs, outputs map[string]*tensor.Tensor) (err error) {
	queue, bucket := ir.QueueOf(ctx), bits.Len(uint(inputs["pages"].Shape[0]-1))
	switch {
	case queue == nil:
		q.idle("r")
		return q.hasher.RunInto(ctx, inputs, outputs)
	case !queue.Follows:
		q.idle("s")
	case bucket != q.bucket:
		return ir.ErrCannotFollow
	case q.refuse != nil:
		if err, q.refuse = q.refuse, nil; errors.Is(err, ir.ErrDeviceLost) {
			q.pending = nil
		}
		return err
	default:
		q.log.WriteString("f")
	}
	copies, follows, out := map[string]*tensor.Tensor{}, queue.Follows, outputs[Best]
	for name, t := range inputs {
		copies[name] = tensor.FromInt32(slices.Clone(codec.View[int32](t.Data)))
	}
	q.bucket, queue.Waiter = bucket, q
	q.pending = append(q.pending, func() error {
		if follows {
			codec.View[int32](copies["ids"].Data)[0] = q.carried
		}
		if err := q.hasher.RunInto(ctx, copies, map[string]*tensor.Tensor{Best: out}); err != nil {
			q.pending = nil
			return err
		}
		if codec.View[int32](copies["lengths"].Data)[0] == q.nanAt {
			codec.View[int32](out.Data)[0] = -1
		}
		q.carried = codec.View[int32](out.Data)[0]
		return nil
	})
	return nil
}

func (q *queuer) Wait() error {
	q.log.WriteString("w")
	run := q.pending[0]
	q.pending = q.pending[1:]
	return run()
}

// extend takes tokens from c, each of which must be the hash of the text before it, and returns the longer text.
func extend(t *testing.T, c *Continuation, text []int, tokens int) []int {
	t.Helper()
	for range tokens {
		id, err := c.Next()
		if err != nil || id != hash(text) {
			t.Fatalf("after %d tokens got %d and %v, want %d", len(text), id, err, hash(text))
		}
		text = append(text, id)
	}
	return text
}

func TestWhenAStepIsStartedAhead(t *testing.T) {
	for name, c := range map[string]struct {
		config Config
		prompt int
		want   string
	}{
		"until the last":   {Config{FirstPool: 64}, 3, "g r sfw fw fw fw w"},
		"into a free page": {Config{FirstPool: 64}, 14, "g r sfw fw fw fw w"},
		"a full pool":      {Config{FirstPool: 16}, 14, "g r sfw w g sfw fw w"},
		"a new bucket":     {Config{FirstPool: 512}, 254, "g r sfw w sfw fw w"},
		"LongRoPE":         {Config{FirstPool: 64, ShortLimit: 5}, 3, "g r sfw w r sfw fw w"},
	} {
		q := &queuer{t: t}
		c.config.Chunk = 256
		s := New(q, c.config).Start(c.prompt + 6)
		extend(t, s.Continue(t.Context(), count(c.prompt), 6, nil), count(c.prompt), 6)
		if s.Close(); q.log.String() != strings.ReplaceAll(c.want, " ", "") {
			t.Errorf("%s: the session saw %s, want %s", name, &q.log, c.want)
		}
	}
}

// Replies stop anywhere, so steps are started in vain, and the next turn reads the cache that they left.
func TestInterleavedContinuations(t *testing.T) {
	q, random := &queuer{t: t}, rand.New(rand.NewPCG(2, 2))
	e := New(q, Config{Chunk: 8})
	var open [3]*Continuation
	var texts [3][]int
	for range 3000 {
		i := random.IntN(len(open))
		if open[i] == nil {
			texts[i] = append(texts[i][:min(len(texts[i]), random.IntN(300))], 1)
			s := e.Resume(len(texts[i])+20, texts[i])
			open[i] = s.Continue(t.Context(), slices.Clone(texts[i][s.Len():]), 20, nil)
		}
		texts[i] = extend(t, open[i], texts[i], min(1+random.IntN(4), open[i].left))
		if s := open[i].sequence; open[i].left == 0 || random.IntN(5) == 0 {
			if want := texts[i][:len(texts[i])-1]; len(s.pages) > s.limit || !slices.Equal(s.tokens, want) {
				t.Fatalf("the sequence has %d pages of %d, and the tokens %v, want %v", len(s.pages), s.limit, s.tokens, want)
			}
			s.Close()
			open[i] = nil
		}
	}
	for _, c := range open {
		if c != nil {
			c.sequence.Close()
		}
	}
	if held, _ := e.Pages(); held != 0 || len(q.pending) != 0 || strings.Count(q.log.String(), "f") < 3000 {
		t.Errorf("%d pages are held and %d runs unread, and %d followed another", held, len(q.pending), strings.Count(q.log.String(), "f"))
	}
}

func TestFailuresWithAStepUnderWay(t *testing.T) {
	for name, c := range map[string]struct {
		spoil  func(q *queuer, e *Engine, cancel func())
		want   error
		cached int
	}{
		"NaN":              {func(q *queuer, _ *Engine, _ func()) { q.nanAt = 7 }, ErrNaN, 6},
		"cancelled":        {func(_ *queuer, _ *Engine, cancel func()) { cancel() }, context.Canceled, 6},
		"lost in a wait":   {func(q *queuer, _ *Engine, _ func()) { q.fail = ir.ErrDeviceLost }, ir.ErrDeviceLost, 0},
		"lost in a start":  {func(q *queuer, _ *Engine, _ func()) { q.refuse = ir.ErrDeviceLost }, ir.ErrDeviceLost, 0},
		"a start declined": {func(q *queuer, _ *Engine, _ func()) { q.refuse = ir.ErrOutOfMemory }, nil, 6},
		"lost in another's turn": {func(q *queuer, e *Engine, _ func()) {
			other := e.Start(1)
			defer other.Close()
			q.fail = ir.ErrDeviceLost
			if err := other.Feed(t.Context(), count(1)); !errors.Is(err, ir.ErrDeviceLost) {
				t.Errorf("the other sequence got %v", err)
			}
		}, ir.ErrDeviceLost, 0},
	} {
		q := &queuer{t: t}
		e := New(q, Config{Chunk: 8, FirstPool: 64})
		ctx, cancel := context.WithCancel(t.Context())
		s := e.Resume(20, count(4))
		reply := s.Continue(ctx, count(4), 16, nil)
		text := extend(t, reply, count(4), 3)
		c.spoil(q, e, cancel)
		if id, err := reply.Next(); !errors.Is(err, c.want) || err == nil && id != hash(text) {
			t.Errorf("%s: got %d and %v, want the error %v", name, id, err, c.want)
		}
		s.Close()
		cancel()
		q.nanAt = 0
		if s = e.Resume(20, text); s.Len() != c.cached {
			t.Errorf("%s: %d tokens stayed in the cache, want %d", name, s.Len(), c.cached)
		}
		extend(t, s.Continue(t.Context(), text[s.Len():], 5, nil), text, 5)
	}
}
