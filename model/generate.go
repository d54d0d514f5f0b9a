package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/model/internal/sample"
	"github.com/vkquant/vkquant/model/internal/tokenizer"
)

// Request asks for a reply. It has one of Prompt, PromptTokens and Messages.
type Request struct {
	// Prompt is raw text to continue.
	Prompt string
	// PromptTokens is the same as ids, to which nothing is added.
	PromptTokens []int
	// Messages is a conversation, for the model's chat template. A model with no template is given a plain transcript.
	Messages []Message
	// DropTurns lets the oldest turns of Messages go when the context is nearly full. System messages stay.
	DropTurns bool

	// MaxTokens bounds the reply. The default is the model's max_new_tokens, or else the rest of the context.
	MaxTokens int
	// Stop lists strings that end the reply. They are never part of its text, and may spell special tokens.
	Stop []string
	// IgnoreEnd goes on past the model's end tokens, as a test of load needs.
	IgnoreEnd bool
	Sampling  Sampling

	// Stream, if set, is given the text as it comes, in whole characters. An error ends the call and is returned.
	Stream func(text string) error
	// Observe, if set, is given each token before any text of its own is streamed, with the model's logits before any penalty.
	// The slice is valid only during the call. An error ends the call and is returned.
	Observe func(id int, logits []float32) error
}

// Finish is why a reply ended.
type Finish string

// The reasons. A reply that an error cut short has none.
const (
	FinishEnd     Finish = "end"     // the model gave an end token
	FinishStop    Finish = "stop"    // a stop string appeared
	FinishLength  Finish = "length"  // it reached MaxTokens
	FinishContext Finish = "context" // it filled the context
)

// Reply is what a model generated.
type Reply struct {
	Text string
	// PromptTokens and Tokens are ids. Tokens includes an end token, and those that spell a stop string.
	PromptTokens, Tokens []int
	Finish               Finish
	// Messages is the request's conversation, less any turns that were dropped, with this reply at its end.
	Messages []Message
	// CachedTokens counts the prompt's tokens that were already in the cache.
	CachedTokens int
	// PrefillTime is the time to the first token, and DecodeTime that of all later ones. They leave out Stream,
	// except that DecodeTime counts it while a GPU or a shared step has the next token in hand. So it never overstates the speed.
	PrefillTime, DecodeTime time.Duration
}

// Generate answers a request. With an error, such as that of a cancelled context, it returns the reply so far,
// which has no PromptTokens if the request itself was refused.
//
// Concurrent calls are batched: each step computes a token for every reply, and a part of the prompts that wait. Whatever
// start of its prompt an earlier or concurrent call has left in the KV cache is not computed again. Stream and Observe
// run on the caller's goroutine, and one that is slow holds up no other call.
func (m *Model) Generate(ctx context.Context, req Request) (Reply, error) {
	g, err := m.newGenerator(req)
	if err != nil {
		return Reply{}, err
	}
	c := m.engine.Continue(ctx, engine.Job{
		Prompt: g.PromptTokens, Count: g.limit - len(g.PromptTokens), Ends: g.ends, Sampler: g.sampler, Logits: req.Observe != nil,
	})
	defer c.Close()
	err = g.run(c)
	if g.Text = g.text.String(); len(req.Messages) > 0 {
		g.Messages = append(g.Messages, Message{Role: "assistant", Content: g.Text})
	}
	return g.Reply, err
}

// newGenerator checks a request, gives it the model's defaults and encodes its prompt.
func (m *Model) newGenerator(req Request) (g *generator, err error) {
	t := m.text
	if err := cmp.Or(m.needDecoder(), t.err, req.Validate()); err != nil {
		return nil, err
	}
	req.MaxTokens = cmp.Or(req.MaxTokens, t.generation.MaxTokens, m.info.Context)
	g = &generator{req: req, ends: t.ends, tokenizer: t.tokenizer, decoder: t.tokenizer.NewStream(true)}
	g.stopper.Stops = slices.Concat(req.Stop, t.generation.Stops)
	if req.IgnoreEnd {
		g.ends = nil
	}
	if len(req.Messages) > 0 {
		g.PromptTokens, g.Messages, err = m.fitChat(req)
		if !m.HasChatTemplate() {
			g.stopper.Stops = append(g.stopper.Stops, transcriptStop)
		}
	} else {
		if g.PromptTokens = slices.Clone(req.PromptTokens); len(g.PromptTokens) == 0 {
			g.PromptTokens = t.tokenizer.Encode(req.Prompt, true)
		}
		for _, id := range g.PromptTokens {
			g.decoder.Next(id) // so that the reply keeps its leading space
		}
	}
	if err = cmp.Or(err, m.checkTokens(g.PromptTokens, 1)); err != nil {
		return nil, err
	}
	for id := range req.Sampling.LogitBias {
		if id < 0 || id >= m.info.Vocabulary {
			return nil, fmt.Errorf("there is a bias for the id %d, but the vocab_size of %s is %d", id, m.info.Name, m.info.Vocabulary)
		}
	}
	g.limit = len(g.PromptTokens) + min(req.MaxTokens, m.info.Context-len(g.PromptTokens))
	if settings := t.generation.settings(req.Sampling); !settings.Greedy() {
		g.sampler = sample.New(settings, req.Sampling.seed(), m.info.Vocabulary, g.PromptTokens)
	}
	return g, nil
}

// Validate reports what is wrong with a request whatever the model, as Generate would.
func (r Request) Validate() error {
	switch {
	case r.Prompt != "" && len(r.Messages) > 0:
		return errors.New("a request takes a prompt or messages, not both")
	case len(r.PromptTokens) > 0 && (r.Prompt != "" || len(r.Messages) > 0):
		return errors.New("a request that has its prompt as ids takes no text or messages")
	case r.MaxTokens < 0:
		return fmt.Errorf("the most tokens to generate must be positive, not %d", r.MaxTokens)
	case slices.Contains(r.Stop, ""):
		return errors.New("a stop string must not be empty")
	}
	return newGeneration().settings(r.Sampling).Check()
}

// generator is one reply in the making.
type generator struct {
	Reply
	req     Request
	ends    []int
	limit   int             // on the prompt and the reply together
	sampler *sample.Sampler // nil if the device's ArgMax is the choice

	tokenizer *tokenizer.Tokenizer
	decoder   *tokenizer.Stream
	stopper   sample.Stopper
	hidden    []string // special tokens that only the stopper was to see
	text      strings.Builder
}

func (g *generator) run(c *engine.Continuation) (err error) {
	var start time.Time
	var choice engine.Choice
	for clock := &g.PrefillTime; g.Finish == "" && err == nil; clock = &g.DecodeTime {
		if !choice.Ahead {
			start = time.Now()
		}
		if choice, err = c.Next(); err != nil {
			return err
		}
		end := time.Now()
		*clock, start = *clock+end.Sub(start), end
		g.Tokens, g.CachedTokens = append(g.Tokens, choice.ID), choice.Cached
		err = g.accept(choice)
	}
	return err
}

// accept shows a token to Observe and to Stream. An end token comes after the held-back text that it releases.
func (g *generator) accept(c engine.Choice) error {
	if g.req.Observe == nil {
		return g.emit(c.ID)
	}
	if slices.Contains(g.ends, c.ID) {
		if err := g.emit(c.ID); err != nil {
			return err
		}
		return g.req.Observe(c.ID, c.Logits)
	}
	if err := g.req.Observe(c.ID, c.Logits); err != nil {
		return err
	}
	return g.emit(c.ID)
}

// emit shows what can be shown of a token, and decides whether the reply is over.
func (g *generator) emit(id int) error {
	switch {
	case slices.Contains(g.ends, id):
		g.Finish = FinishEnd
	case len(g.Tokens) == g.req.MaxTokens:
		g.Finish = FinishLength
	case len(g.PromptTokens)+len(g.Tokens) == g.limit:
		g.Finish = FinishContext
	}
	var piece string
	if g.Finish != FinishEnd {
		piece = g.decoder.Next(id) + g.spellForStops(id)
	}
	if g.Finish != "" {
		piece += g.decoder.Flush()
	}
	piece, stopped := g.stopper.Add(piece)
	if stopped {
		g.Finish = FinishStop
	} else if g.Finish != "" {
		piece += g.stopper.Flush()
	}
	for _, special := range g.hidden {
		piece = strings.ReplaceAll(piece, special, "")
	}
	g.text.WriteString(piece)
	if piece == "" || g.req.Stream == nil {
		return nil
	}
	return g.req.Stream(piece)
}

// spellForStops returns the text of a special token that is part of a stop string.
func (g *generator) spellForStops(id int) string {
	special := g.tokenizer.Special(id)
	if special == "" || !slices.ContainsFunc(g.stopper.Stops, func(stop string) bool { return strings.Contains(stop, special) }) {
		return ""
	}
	if !slices.Contains(g.hidden, special) {
		g.hidden = append(g.hidden, special)
	}
	return special
}
