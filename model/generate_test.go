package model

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/tensor"
)

// The special ids of the small models, whose other tokens are bytes.
const bos, eos, secondEOS = 256, 257, 258

// script stands in for a device, and gives these tokens in turn.
type script []int

func (*script) GrowState(context.Context, int) error { return nil }

func (s *script) RunInto(_ context.Context, _, outputs map[string]*tensor.Tensor) error {
	*outputs[engine.Best], *s = *tensor.FromInt32([]int32{int32((*s)[0])}), (*s)[1:]
	return nil
}

// recite makes a model say text and then the ids, and returns the reply and the pieces that were streamed.
func recite(t *testing.T, m *Model, req Request, text string, ids ...int) (reply Reply, pieces []string) {
	t.Helper()
	s := script(append(m.text.tokenizer.Encode(text, false), ids...))
	m.engine = engine.New(&s, engine.Config{Chunk: 512})
	req.Stream = func(piece string) error {
		if pieces = append(pieces, piece); piece == "" || !utf8.ValidString(piece) {
			t.Errorf("streamed %q", piece)
		}
		return nil
	}
	if reply = generate(t, m, req); strings.Join(pieces, "") != reply.Text {
		t.Errorf("streamed %q, but the text is %q", pieces, reply.Text)
	}
	return reply, pieces
}

func TestChatHasOneBOSAndTransformersTokens(t *testing.T) {
	want := oracle(t).Chat
	onEachDevice(t, func(t *testing.T, device string) {
		m := load(t, testenv.Data(t, "models/llama"), Options{Device: device, Scheme: exact})
		req := Request{Messages: want.Messages, MaxTokens: len(want.Greedy)}
		reply := generate(t, m, req)
		equal(t, reply.PromptTokens, want.IDs)
		equal(t, reply.Tokens, want.Greedy)
		req.Sampling.RepeatPenalty = new(1.7)
		equal(t, generate(t, m, req).Tokens, want.Penalized)
		equal(t, generate(t, m, Request{Prompt: "!", MaxTokens: 1}).PromptTokens, []int{bos, 0})
	})
}

func TestSplitCharactersAreStreamedWhole(t *testing.T) {
	const text = "Öl für 5 € 🦊"
	m := load(t, testenv.Data(t, "models/llama"), Options{})
	_, pieces := recite(t, m, Request{Prompt: "a"}, text, eos)
	equal(t, pieces, strings.Split(text, ""))
	if reply, _ := recite(t, m, Request{Prompt: "a", MaxTokens: 3}, "a🦊"); reply.Text != "a\uFFFD" {
		t.Errorf("a reply cut inside a character is %q", reply.Text)
	}
	tokenizer, err := m.Tokenizer()
	must(t, err)
	if got := tokenizer.Decode(tokenizer.Encode(text)); got != "<s>"+text {
		t.Errorf("the round trip gave %q", got)
	}
}

func TestWhereRepliesEnd(t *testing.T) {
	m := load(t, testenv.Data(t, "models/llama"), Options{Context: 20})
	for _, c := range []struct {
		req    Request
		says   string
		end    int
		text   string
		tokens int
		finish Finish
	}{
		{Request{}, "abc", eos, "abc", 4, FinishEnd},
		{Request{}, "abc", secondEOS, "abc", 4, FinishEnd},
		{Request{MaxTokens: 2}, "abc", eos, "ab", 2, FinishLength},
		{Request{MaxTokens: 1 << 62}, strings.Repeat("x", 30), eos, strings.Repeat("x", 18), 18, FinishContext},
		{Request{Stop: []string{"STOP", "€"}}, "a STO STOP b", eos, "a STO ", 10, FinishStop},
		{Request{Stop: []string{"STOP", "€"}}, "5 € each", eos, "5 ", 5, FinishStop},
		{Request{Stop: []string{"STOP"}}, "a STO", eos, "a STO", 6, FinishEnd},
	} {
		c.req.Prompt = "a"
		if reply, _ := recite(t, m, c.req, c.says, c.end); reply.Text != c.text || len(reply.Tokens) != c.tokens || reply.Finish != c.finish {
			t.Errorf("%q gave %q in %d tokens (%s), want %q in %d (%s)", c.says, reply.Text, len(reply.Tokens), reply.Finish, c.text, c.tokens, c.finish)
		}
	}
}

func TestAStopStringMaySpellASpecialToken(t *testing.T) {
	m := load(t, testenv.Data(t, "models/llama"), Options{})
	for stop, want := range map[string]int{"<s>": 1, "<s><s>": 2, "<s>user": 4, "s": 4} {
		reply := generate(t, m, Request{Prompt: "a", MaxTokens: 4, Stop: []string{stop}, Sampling: Sampling{LogitBias: map[int]float64{bos: 100}}})
		if reply.Text != "" || len(reply.Tokens) != want || (reply.Finish == FinishStop) != (want < 4) {
			t.Errorf("%q gave %+v", stop, reply)
		}
	}
}

func TestAnEndTokenMayBeNamedInAnyFile(t *testing.T) {
	dir := folder(t, "llama", keys{"eos_token_id": 5})
	editJSON(t, filepath.Join(dir, "generation_config.json"), keys{"eos_token_id": []any{6, nil, 7}})
	editJSON(t, filepath.Join(dir, "tokenizer_config.json"), keys{"eos_token": keys{"content": "<|end|>"}})
	equal(t, load(t, dir, Options{}).text.ends, []int{5, 6, 7, secondEOS})
}

func TestSamplingDefaultsComeFromTheModel(t *testing.T) {
	want, dir, log := oracle(t).Chat, folder(t, "llama", nil), &logbook{}
	editJSON(t, filepath.Join(dir, "generation_config.json"), keys{"do_sample": true, "temperature": 2, "max_new_tokens": 12, "num_beams": 4, "typical_p": 1})
	m := load(t, dir, Options{Scheme: exact, Logger: slog.New(log)})
	if len(log.warnings) != 1 || !strings.Contains(log.warnings[0], "num_beams") {
		t.Errorf("the warnings are %q", log.warnings)
	}
	tokens := func(s Sampling) []int { return generate(t, m, Request{Messages: want.Messages, Sampling: s}).Tokens }
	for _, s := range []Sampling{{Temperature: new(0.0)}, {TopK: new(1)}, {TopP: new(0.0)}, {MinP: new(1.0)}} {
		equal(t, tokens(s), want.Greedy)
	}
	one, two := Sampling{Seed: new(uint64(1))}, Sampling{Seed: new(uint64(2))}
	if equal(t, tokens(one), tokens(one)); slices.Equal(tokens(one), tokens(two)) {
		t.Error("two seeds gave one reply")
	}
	if g := newGeneration(); g.settings(one).Temperature != 0 || g.settings(Sampling{TopP: new(0.9)}).Temperature != 1 {
		t.Error("without do_sample, a seed should leave a model greedy, and top-p should make it sample")
	}
}

func TestBadRequests(t *testing.T) {
	m := load(t, testenv.Data(t, "models/gpt2"), Options{Context: 8})
	for want, req := range map[string]Request{
		"the prompt is empty": {},
		"not both":            {Prompt: "a", Messages: []Message{{"user", "a"}}},
		"no role":             {Messages: []Message{{Content: "a"}}},
		"not -1":              {Prompt: "a", MaxTokens: -1},
		"stop string":         {Prompt: "a", Stop: []string{""}},
		"temperature":         {Prompt: "a", Sampling: Sampling{Temperature: new(-1.0)}},
		"no room for a reply": {Prompt: "12345678"},
		"9 tokens is too long for the context of 8: shorten it or raise the context, up to 128": {Prompt: "123456789"},
	} {
		_, err := m.Generate(t.Context(), req)
		wantError(t, err, want)
	}
	wantError(t, m.Logits(t.Context(), []int{1, 264}, nil), "id 264", "vocab_size")
	if err := m.Logits(t.Context(), make([]int, 9), nil); !errors.Is(err, ErrTooLong) {
		t.Errorf("9 ids gave %v", err)
	}
	allLogits(t, m, make([]int, 8))
}

func TestChatReusesItsPrefix(t *testing.T) {
	dir := testenv.Data(t, "models/llama")
	m := load(t, dir, Options{})
	first := generate(t, m, Request{Messages: oracle(t).Chat.Messages, MaxTokens: 5})
	req := Request{Messages: append(first.Messages, Message{"user", "More."}), MaxTokens: 20}
	second, fresh := generate(t, m, req), generate(t, load(t, dir, Options{}), req)
	equal(t, second.Tokens, fresh.Tokens)
	if second.CachedTokens < len(first.PromptTokens) || fresh.CachedTokens != 0 {
		t.Errorf("%d and %d tokens were cached, after a prompt of %d", second.CachedTokens, fresh.CachedTokens, len(first.PromptTokens))
	}
}

func TestFullChatDropsItsOldestTurns(t *testing.T) {
	log := &logbook{}
	m := load(t, testenv.Data(t, "models/llama"), Options{Context: 90, Logger: slog.New(log)})
	req := Request{MaxTokens: 10, Messages: []Message{
		{"system", "Be brief."}, {"user", "first"}, {"assistant", "one"}, {"user", "second"}, {"assistant", "two"}, {"user", "third"},
	}}
	if _, err := m.Generate(t.Context(), req); !errors.Is(err, ErrTooLong) {
		t.Errorf("without DropTurns the error is %v", err)
	}
	req.DropTurns = true
	reply, _ := recite(t, m, req, "three", eos)
	equal(t, reply.Messages, slices.Concat(req.Messages[:1], req.Messages[3:], []Message{{"assistant", "three"}}))
	equal(t, log.warnings, []string{"the context of 90 tokens is full: dropped the 2 oldest messages"})
	req.Messages[5].Content = strings.Repeat("x", 100)
	if _, err := m.Generate(t.Context(), req); !errors.Is(err, ErrTooLong) {
		t.Errorf("a turn longer than the context gave %v", err)
	}
}

func TestChatWithoutATemplate(t *testing.T) {
	m := load(t, testenv.Data(t, "models/gpt2"), Options{})
	reply, _ := recite(t, m, Request{Messages: []Message{{"system", "Be brief."}, {"user", "Hi"}}}, " Hello\nuser: and")
	equal(t, []string{m.text.tokenizer.Decode(reply.PromptTokens, false), reply.Text}, []string{"system: Be brief.\nuser: Hi\nassistant:", " Hello"})
}

// endless returns a model that has no end token.
func endless(t *testing.T, opts Options) *Model {
	m := load(t, testenv.Data(t, "models/llama"), opts)
	m.text.ends = nil
	return m
}

func TestPoolGrowsMidReply(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device string) {
		m, req := endless(t, Options{Device: device}), Request{Prompt: strings.Repeat("sky ", 61), MaxTokens: 24}
		m.KeepCache(0)
		generate(t, m, Request{Prompt: req.Prompt, MaxTokens: 1})
		_, before := m.engine.Pages()
		growing, grown := generate(t, m, req), generate(t, m, req)
		equal(t, growing.Tokens, grown.Tokens)
		if _, after := m.engine.Pages(); before != 16 || after != 17 {
			t.Errorf("the pool went from %d pages to %d, want 16 and 17", before, after)
		}
	})
}

func TestConcurrentCallsGiveTheirOwnReplies(t *testing.T) {
	m := endless(t, Options{Scheme: "int8"})
	requests, replies := make([]Request, 8), make([]Reply, 8)
	var calls sync.WaitGroup
	for i := range requests {
		requests[i] = Request{Prompt: strings.Repeat(fmt.Sprint(i), 9*i+1), MaxTokens: 40, Sampling: Sampling{Temperature: new(float64(i % 3)), Seed: new(uint64(i))}}
		if i%2 == 1 {
			requests[i].Prompt, requests[i].Messages = "", []Message{{"user", requests[i].Prompt}}
		}
		calls.Go(func() {
			var err error
			if replies[i], err = m.Generate(t.Context(), requests[i]); err != nil || m.Info().Device != "cpu" {
				t.Errorf("on %s: %v", m.Info().Device, err)
			}
		})
	}
	calls.Wait()
	for i, req := range requests {
		equal(t, replies[i].Tokens, generate(t, m, req).Tokens)
	}
}

func TestEndingACallEarly(t *testing.T) {
	m, failure := endless(t, Options{}), errors.New("the reader left")
	req := Request{Messages: []Message{{"user", "a"}}, MaxTokens: 30}
	whole := generate(t, m, req)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, c := range []struct {
		ctx    context.Context
		stream func(string) error
		want   error
	}{
		{ctx, func(string) error { cancel(); return nil }, context.Canceled},
		{t.Context(), func(string) error { return failure }, failure},
		{t.Context(), func(string) error { return m.Close() }, ErrClosed},
	} {
		req.Stream = c.stream
		part, err := m.Generate(c.ctx, req)
		if held, _ := m.engine.Pages(); !errors.Is(err, c.want) || held != 0 || part.Text == "" || len(part.Tokens) == len(whole.Tokens) {
			t.Errorf("got %q, error %v and %d pages held, want %v", part.Text, err, held, c.want)
		}
		equal(t, part.Tokens, whole.Tokens[:len(part.Tokens)])
	}
}

func TestDecodingAllocatesNothing(t *testing.T) {
	for _, device := range []string{"cpu", "gpu"} {
		t.Run(device, func(t *testing.T) {
			m, token := load(t, "random:tiny", Options{Device: device, Scheme: "int4"}), []int{7}
			s := m.engine.Start(64)
			defer s.Close()
			if count := testing.AllocsPerRun(50, func() {
				_, _, err := s.Next(t.Context(), token, true)
				must(t, err)
			}); count != 0 {
				t.Errorf("each token takes %v allocations", count)
			}
		})
	}
}
