package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/vkquant/vkquant/model"
)

// completion is a request for n replies to each of some prompts.
type completion struct {
	settings
	prompts []prompt
	// silent says that no tokens are to follow the prompts.
	silent bool
	format format
}

type prompt struct {
	input
	messages []model.Message
	// echo says that its text begins each reply.
	echo bool
}

// format is what differs between the responses of the two routes.
type format struct {
	idPrefix, whole, chunk string
	// choice returns the fields that hold a piece.
	choice func(p piece, stream bool) object
	// opening, if not nil, has the fields with which a stream begins each choice.
	opening object
	// scoresAll says that end tokens and stop strings have scores too, so that there is one for each token of the usage.
	scoresAll bool
}

// piece is a part of a reply, or the whole of it.
type piece struct {
	text string
	// scores is nil unless log probabilities are wanted.
	scores []score
	finish string
}

// choice is one reply in the making.
type choice struct {
	index  int
	prompt prompt
	// unsent is what the client has not been given: for a response that is not a stream, everything.
	unsent piece
	reply  model.Reply
}

func (s *Server) complete(ctx context.Context, w *response, c completion) error {
	began, kind := time.Now(), c.format.whole
	if c.stream {
		kind = c.format.chunk
	}
	head := object{"id": c.format.idPrefix + rand.Text(), "object": kind, "created": began.Unix(), "model": s.config.Name}
	if c.streamUsage {
		head["usage"] = nil
	}
	var choices []*choice
	for i := range len(c.prompts) * c.n {
		choices = append(choices, &choice{index: i, prompt: c.prompts[i/c.n]})
	}
	send := func(fields object) error { return w.event(with(head, object{"choices": []object{fields}})) }
	// OpenAI's Python client needs the choices to begin in order, and with no content.
	open := sync.OnceValue(func() (err error) {
		for i := 0; c.format.opening != nil && i < len(choices) && err == nil; i++ {
			err = send(with(emptyChoice(i), c.format.opening))
		}
		return err
	})
	err := s.queue.each(ctx, len(choices), func(ctx context.Context, i int, held *slot) error {
		waited := time.Since(began)
		err := s.answer(ctx, c, choices[i], func(ch *choice) error {
			if !c.stream {
				return nil
			}
			return held.lendDuring(ctx, func() error { return cmp.Or(open(), send(c.render(ch))) })
		})
		s.metrics.countReply(choices[i].reply, waited)
		return err
	})
	if err != nil {
		return err
	}
	tail := object{"choices": []object{}, "usage": usage(choices, c.n)}
	if !c.stream {
		list := make([]object, len(choices))
		for i, ch := range choices {
			list[i] = c.render(ch)
		}
		tail["choices"] = list
		return w.json(http.StatusOK, with(head, tail))
	}
	if c.streamUsage {
		if err := w.event(with(head, tail)); err != nil {
			return err
		}
	}
	return w.data([]byte("[DONE]"))
}

// answer makes one reply, and calls flush whenever it has grown.
func (s *Server) answer(ctx context.Context, c completion, ch *choice, flush func(*choice) error) (err error) {
	req := c.request
	if req.Messages, req.PromptTokens = ch.prompt.messages, ch.prompt.tokens; req.Sampling.Seed != nil {
		// The stride keeps the choices of neighbouring seeds apart.
		req.Sampling.Seed = new(*req.Sampling.Seed + uint64(ch.index%c.n)*0x9E3779B97F4A7C15)
	}
	var scorer *scorer
	if c.top != nil {
		scorer, ch.unsent.scores = newScorer(s.tokenizer, *c.top, ch.prompt.text), []score{}
		req.Observe = scorer.observe
	}
	if ch.prompt.echo {
		if ch.unsent.text = ch.prompt.text; scorer != nil {
			if ch.unsent.scores, err = scorer.prompt(ctx, s.model, ch.prompt.input); err != nil {
				return err
			}
		}
	}
	req.Stream = func(text string) error {
		if ch.unsent.scores = scorer.drain(ch.unsent.scores); c.stream {
			ch.unsent.text += text
		}
		return flush(ch)
	}
	if c.silent {
		ch.reply = model.Reply{PromptTokens: req.PromptTokens, Finish: model.FinishLength}
	} else if ch.reply, err = s.model.Generate(ctx, req); err != nil && ch.reply.PromptTokens == nil {
		return badInput(ch.prompt.field, err)
	} else if err != nil {
		return err
	}
	if !c.stream {
		ch.unsent.text += ch.reply.Text
	}
	if ch.prompt.echo && scorer != nil {
		ch.reply.CachedTokens = 0 // scoring computed them all
	}
	if ch.unsent.finish = "stop"; ch.reply.Finish == model.FinishLength || ch.reply.Finish == model.FinishContext {
		ch.unsent.finish = "length"
	}
	// The scores that are left are of tokens that showed no text. An end token and a stop string are no part of a chat's reply.
	if ch.unsent.finish == "length" || c.format.scoresAll {
		ch.unsent.scores = scorer.drain(ch.unsent.scores)
	}
	return flush(ch)
}

// render returns what is unsent of a choice, which is then sent.
func (c completion) render(ch *choice) object {
	p := ch.unsent
	fields := with(emptyChoice(ch.index), c.format.choice(p, c.stream))
	if p.finish != "" {
		fields["finish_reason"] = p.finish
	}
	ch.unsent = piece{scores: p.scores[:0]}
	return fields
}

func emptyChoice(index int) object {
	return object{"index": index, "finish_reason": nil, "logprobs": nil}
}

// usage counts each prompt once, as OpenAI does, and as cached only what none of its replies had to compute.
func usage(choices []*choice, n int) object {
	var prompts, cached, replies int
	for alike := range slices.Chunk(choices, n) {
		first := slices.MinFunc(alike, func(a, b *choice) int { return cmp.Compare(a.reply.CachedTokens, b.reply.CachedTokens) })
		prompts, cached = prompts+len(first.reply.PromptTokens), cached+first.reply.CachedTokens
		for _, ch := range alike {
			replies += len(ch.reply.Tokens)
		}
	}
	return object{
		"prompt_tokens": prompts, "completion_tokens": replies, "total_tokens": prompts + replies,
		"prompt_tokens_details": object{"cached_tokens": cached},
	}
}

func with(base, more object) object {
	all := maps.Clone(base)
	maps.Copy(all, more)
	return all
}
