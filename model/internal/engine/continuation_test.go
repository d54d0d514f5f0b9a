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
		choice, err := c.Next()
		if err != nil || choice.ID != hash(text) {
			t.Fatalf("after %d tokens got %d and %v, want %d", len(text), choice.ID, err, hash(text))
		}
		text = append(text, choice.ID)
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
		"LongRoPE":         {Config{FirstPool: 64, ShortLimit: 5}, 3, "g r sfw w r sfw w"},
	} {
		q := &queuer{t: t}
		c.config.Chunk = 256
		reply := New(q, c.config).Continue(t.Context(), Job{Prompt: count(c.prompt), Count: 6})
		extend(t, reply, count(c.prompt), 6)
		if reply.Close(); q.log.String() != strings.ReplaceAll(c.want, " ", "") {
			t.Errorf("%s: the session saw %s, want %s", name, &q.log, c.want)
		}
	}
}

// complete runs a job alone, and returns how much of its prompt was cached.
func complete(t *testing.T, e *Engine, prompt []int, tokens int) int {
	t.Helper()
	c := e.Continue(t.Context(), Job{Prompt: prompt, Count: tokens})
	defer c.Close()
	extend(t, c, slices.Clone(prompt), tokens)
	return len(prompt) - c.computed
}

// Replies stop anywhere, so steps are started in vain, and later prompts read the cache that they left. The readers take
// turns, so the others pause, and in a small pool lose their pages.
func TestInterleavedContinuations(t *testing.T) {
	for name, c := range map[string]struct {
		config  Config
		maxRows int
	}{
		"no limit":       {Config{Chunk: 8}, 0},
		"a kept pool":    {Config{Chunk: 64, SharedChunk: 32, KeptPool: 1024}, 0},
		"a small pool":   {Config{Chunk: 32, MaxPool: 128}, 0},
		"a small device": {Config{Chunk: 32, KeptPool: 1024}, 128},
		"LongRoPE":       {Config{Chunk: 8, ShortLimit: 40}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			q, random := &queuer{t: t, hasher: hasher{maxRows: c.maxRows}}, rand.New(rand.NewPCG(2, 2))
			e := New(q, c.config)
			var open [4]*Continuation
			var texts [4][]int
			var left [4]int
			for round := range 4000 {
				i := random.IntN(1 + round/200%len(open))
				if open[i] == nil {
					like := texts[random.IntN(len(texts))]
					texts[i], left[i] = append(slices.Clone(like[:min(len(like), random.IntN(100))]), random.IntN(2)), 20
					open[i] = e.Continue(t.Context(), Job{Prompt: texts[i], Count: left[i]})
				}
				tokens := min(1+random.IntN(4), left[i])
				texts[i], left[i] = extend(t, open[i], texts[i], tokens), left[i]-tokens
				for i, c := range open {
					if c != nil && (left[i] == 0 || random.IntN(12) == 0) {
						c.Close()
						open[i] = nil
					}
				}
			}
			for _, c := range open {
				if c != nil {
					c.Close()
				}
			}
			atRest(t, e)
			s, follows, small := e.Stats(), strings.Count(q.log.String(), "f"), strings.Contains(name, "small")
			if len(q.pending) != 0 || follows < 1000 || small != (s.Preemptions > 0) || small && s.Pool != 8 {
				t.Errorf("%d runs are unread and %d followed another, with %+v", len(q.pending), follows, s)
			}
		})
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
			if err := other.Feed(t.Context(), count(1)); err != nil {
				t.Errorf("the other sequence had nothing to lose, and got %v", err)
			}
		}, ir.ErrDeviceLost, 0},
	} {
		q := &queuer{t: t}
		e := New(q, Config{Chunk: 8, FirstPool: 64})
		ctx, cancel := context.WithCancel(t.Context())
		reply := e.Continue(ctx, Job{Prompt: count(4), Count: 16})
		text := extend(t, reply, count(4), 3)
		c.spoil(q, e, cancel)
		if choice, err := reply.Next(); !errors.Is(err, c.want) || err == nil && choice.ID != hash(text) {
			t.Errorf("%s: got %d and %v, want the error %v", name, choice.ID, err, c.want)
		}
		reply.Close()
		cancel()
		q.nanAt = 0
		if cached := complete(t, e, text, 5); cached != c.cached {
			t.Errorf("%s: %d tokens stayed in the cache, want %d", name, cached, c.cached)
		}
		atRest(t, e)
	}
}
