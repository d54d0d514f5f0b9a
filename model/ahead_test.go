package model

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/model/internal/sample"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// spy counts what a session is given. If stepwise, it hides the queue from it.
type spy struct {
	*runtime.Session
	stepwise         bool
	follows, growths int
	bytesRead        []int
}

func (s *spy) RunInto(ctx context.Context, inputs, outputs map[string]*tensor.Tensor) error {
	if s.stepwise {
		ctx = ir.WithQueue(ctx, nil)
	}
	err := s.Session.RunInto(ctx, inputs, outputs)
	if q := ir.QueueOf(ctx); q != nil && q.Follows && err == nil {
		s.follows++
	}
	bytes := 0
	for _, t := range outputs {
		bytes += len(t.Data)
	}
	s.bytesRead = append(s.bytesRead, bytes)
	return err
}

func (s *spy) GrowState(ctx context.Context, rows int) error {
	s.growths++
	return s.Session.GrowState(ctx, rows)
}

// spyOn gives a model a new engine, whose pool starts with room for that many tokens.
func spyOn(m *Model, pool int, stepwise bool) *spy {
	s := &spy{Session: m.session, stepwise: stepwise}
	m.engine = engine.New(s, engine.Config{Chunk: 8, FirstPool: pool})
	return s
}

func continued(ctx context.Context, m *Model, settings sample.Settings, tokens int) (ids []int, err error) {
	prompt := []int{7}
	var sampler *sample.Sampler
	if !settings.Greedy() {
		sampler = sample.New(settings, 1, m.info.Vocabulary, prompt)
	}
	reply := m.engine.Continue(ctx, engine.Job{Prompt: prompt, Count: tokens, Sampler: sampler})
	defer reply.Close()
	for choice := (engine.Choice{}); len(ids) < tokens && err == nil; ids = append(ids, choice.ID) {
		choice, err = reply.Next()
	}
	return ids, err
}

var (
	greedily  = sample.Settings{RepeatPenalty: 1, TopP: 1}
	penalized = sample.Settings{RepeatPenalty: 1000, TopP: 1}
	sampled   = sample.Settings{RepeatPenalty: 1.2, Temperature: 2, TopK: 300, TopP: 0.95, MinP: 0.001}
)

func TestQueuedDecoding(t *testing.T) {
	for _, device := range []string{"cpu", "gpu"} {
		t.Run(device, func(t *testing.T) {
			m := load(t, "random:tiny", Options{Device: device, Scheme: "int4"})
			t.Run("sampled", func(t *testing.T) { sameAsStepwise(t, m, sampled) })
			t.Run("greedy", func(t *testing.T) { sameAsStepwise(t, m, greedily) })
			t.Run("penalized", func(t *testing.T) {
				// The penalty must reach even the token that the host has not read.
				if ids := sameAsStepwise(t, m, penalized); len(slices.Compact(slices.Sorted(slices.Values(ids)))) != len(ids) {
					t.Errorf("a token is repeated in %v", ids)
				}
			})
			t.Run("compared", func(t *testing.T) { sameWhenCompared(t, m) })
			t.Run("allocations", func(t *testing.T) { allocatesNothing(t, m) })
		})
	}
}

// sameAsStepwise decodes with a pool that grows twice on the way, with one that need not, and step by step.
// A session's pool never shrinks, so its memory moves only the first time.
func sameAsStepwise(t *testing.T, m *Model, settings sample.Settings) []int {
	const tokens = 40
	run := func(pool int, stepwise bool, follows, growths int) []int {
		s := spyOn(m, pool, stepwise)
		ids, err := continued(t.Context(), m, settings, tokens)
		if must(t, err); m.Info().Device == "cpu" {
			follows = 0
		}
		if s.follows != follows || s.growths != growths {
			t.Errorf("%d steps were started ahead and the pool grew %d times, want %d and %d", s.follows, s.growths, follows, growths)
		}
		return ids
	}
	growing, queued, stepwise := run(16, false, tokens-4, 3), run(64, false, tokens-2, 1), run(64, true, 0, 1)
	equal(t, queued, stepwise)
	equal(t, growing, stepwise)
	return stepwise
}

func sameWhenCompared(t *testing.T, m *Model) {
	want, err := continued(t.Context(), m, sampled, 4)
	must(t, err)
	c, err := m.session.Compare(t.Context(), runtime.CompareOptions{}, func(ctx context.Context) error {
		got, err := continued(ctx, m, sampled, 4)
		equal(t, got, want)
		return err
	})
	must(t, err)
	if last := c.Nodes[len(c.Nodes)-1]; !c.OK || last.Name != engine.Sampled {
		t.Errorf("the first failure is %q, and the last node %s", c.FirstFailure, last.Name)
	}
}

func allocatesNothing(t *testing.T, m *Model) {
	e := engine.New(m.session, engine.Config{Chunk: 8, FirstPool: 64})
	reply := e.Continue(t.Context(), engine.Job{Prompt: []int{7}, Count: 63, Sampler: sample.New(sampled, 1, m.info.Vocabulary, nil)})
	defer reply.Close()
	var choice engine.Choice
	next := func() {
		var err error
		choice, err = reply.Next()
		must(t, err)
	}
	next()
	if count := testing.AllocsPerRun(50, next); count != 0 || choice.Ahead == (m.Info().Device == "cpu") {
		t.Errorf("each token takes %v allocations, and a step is ahead: %v", count, choice.Ahead)
	}
}

func TestAPromptComputesAndReadsOnlyWhatItNeeds(t *testing.T) {
	m := load(t, "random:tiny", Options{Scheme: "int4,act=int8"})
	s := spyOn(m, 64, false)
	_, err := m.Bench(t.Context(), BenchOptions{Prefill: 20, Repeats: 1})
	must(t, err)
	equal(t, s.bytesRead, []int{0, 0, 4, 0, 0, 4})

	c, err := m.session.Compare(t.Context(), runtime.CompareOptions{}, func(ctx context.Context) error {
		sequence := m.engine.Start(8)
		defer sequence.Close()
		return sequence.Feed(ctx, m.randomTokens(8))
	})
	must(t, err)
	var last []string // from the last layer on
	for _, n := range c.Nodes {
		if name, ok := strings.CutPrefix(n.Name, "layers.1."); (ok || last != nil) && n.Op != "Quantize" {
			last = append(last, name)
		}
	}
	equal(t, last, []string{"attn.norm", "attn.k", "attn.v", "attn.k_rope", "attn.k_store", "attn.v_store"})
}

func TestConcurrentCallsWhileAStepIsQueued(t *testing.T) {
	m := endless(t, Options{Device: "gpu", Scheme: exact})
	chat := Request{Messages: []Message{{"user", "a"}}, MaxTokens: 12}
	other := Request{Prompt: "b", MaxTokens: 4, Sampling: Sampling{Temperature: new(1.0), Seed: new(uint64(1))}}
	whole, otherWhole := generate(t, m, chat), generate(t, m, other)
	streaming := func(stream func() error) Request {
		req, calls := chat, 0
		req.Stream = func(string) error {
			if calls++; calls < 3 {
				return nil
			}
			return stream()
		}
		return req
	}

	t.Run("from the stream and from other goroutines", func(t *testing.T) {
		var calls sync.WaitGroup
		for range 2 {
			calls.Go(func() {
				reply, err := m.Generate(t.Context(), other)
				if equal(t, reply.Tokens, otherWhole.Tokens); err != nil {
					t.Error(err)
				}
			})
		}
		equal(t, generate(t, m, streaming(func() error {
			calls.Wait()
			equal(t, generate(t, m, other).Tokens, otherWhole.Tokens)
			return nil
		})).Tokens, whole.Tokens)
	})
	t.Run("the decode time covers the work behind the stream", func(t *testing.T) {
		const pause = 20 * time.Millisecond
		once := sync.OnceFunc(func() { time.Sleep(pause) })
		if reply := generate(t, m, streaming(func() error { once(); return nil })); reply.DecodeTime < pause {
			t.Errorf("it is %v", reply.DecodeTime)
		}
	})
	t.Run("an end token leaves the cache right", func(t *testing.T) {
		defer func() { m.text.ends = nil }()
		end := whole.Tokens[5]
		m.text.ends = []int{end}
		spyOn(m, 64, false) // whose cache is empty
		ended := generate(t, m, chat)
		equal(t, ended.Tokens, whole.Tokens[:slices.Index(whole.Tokens, end)+1])
		text := slices.Concat(whole.PromptTokens, whole.Tokens)
		s := m.engine.Resume(len(text), text)
		defer s.Close()
		if want := len(ended.PromptTokens) + len(ended.Tokens) - 1; s.Len() != want {
			t.Errorf("the cache holds %d tokens, want %d", s.Len(), want)
		}
		for s.Len() < len(text)-1 {
			id, _, err := s.Next(t.Context(), text[s.Len():][:1], false)
			must(t, err)
			equal(t, []int{id}, text[s.Len():][:1])
		}
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, c := range []struct {
		ctx    context.Context
		stream func() error
		want   error
	}{
		{ctx, func() error { cancel(); return nil }, context.Canceled},
		{t.Context(), m.Close, ErrClosed},
	} {
		part, err := m.Generate(c.ctx, streaming(c.stream))
		if equal(t, part.Tokens, whole.Tokens[:len(part.Tokens)]); !errors.Is(err, c.want) || len(part.Tokens) < 3 {
			t.Errorf("got %d tokens and the error %v, want %v", len(part.Tokens), err, c.want)
		}
	}
}

// Only one token has anything in column 0 of its embedding, and the first norm's weight makes that infinite.
func TestNaNInAQueuedStep(t *testing.T) {
	req := Request{Messages: oracle(t).Chat.Messages, MaxTokens: 8}
	spoilt := func(token int) string {
		dir := folder(t, "llama", nil)
		editTensors(t, dir, func(all tensors) {
			const large, vast = 0x4280, 0x7F7F // as bf16
			table := all["model.embed_tokens.weight"]
			for row := range table.Shape[0] {
				first := &codec.View[uint16](table.Data)[row*table.Shape[1]]
				if *first = 0; row == token {
					*first = large
				}
			}
			codec.View[uint16](all["model.layers.0.input_layernorm.weight"].Data)[0] = vast
			codec.View[uint16](all["model.norm.weight"].Data)[0] = 0 // which hides the column from the tied head
		})
		return dir
	}
	sound := generate(t, load(t, spoilt(-1), Options{Scheme: exact}), req)
	at := 2
	for slices.Contains(slices.Concat(sound.PromptTokens, sound.Tokens[:at]), sound.Tokens[at]) {
		at++
	}
	m := load(t, spoilt(sound.Tokens[at]), Options{Device: "gpu", Scheme: exact})
	for _, req.Sampling = range []Sampling{{}, {TopK: new(1)}} {
		reply, err := m.Generate(t.Context(), req)
		if equal(t, reply.Tokens, sound.Tokens[:at+1]); !errors.Is(err, engine.ErrNaN) {
			t.Errorf("the error is %v", err)
		}
	}
}
