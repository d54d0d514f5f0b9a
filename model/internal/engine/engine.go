// Package engine feeds sequences of tokens to a language model's graph, and owns the pages of its KV cache.
package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Session is the part of a runtime.Session that an Engine drives.
type Session interface {
	RunInto(ctx context.Context, inputs, outputs map[string]*tensor.Tensor) error
	GrowState(ctx context.Context, rows int) error
}

// Config sizes an Engine, in tokens.
type Config struct {
	// Chunk is the most that a step takes, and ScoredChunk the most when all of them need logits.
	Chunk, ScoredChunk int
	// FirstPool is the size of the pool when it is first used.
	FirstPool int
	// ShortLimit, if not 0, is where LongRoPE changes its frequencies. A sequence that grows longer is computed again
	// from its start, and the graph is given its positions plus ShortLimit.
	ShortLimit int
	// Encoder says that the graph serves Encode alone.
	Encoder bool
}

// Engine shares one session among sequences, whose steps take turns. It is safe for concurrent use.
type Engine struct {
	session Session
	config  Config

	mu     sync.Mutex
	size   int     // pages in the pool
	free   []int32 // pages that nothing holds
	demand int     // the most pages that the open sequences may come to hold
	kept   history // a closed sequence's cache, until one resumes it or needs its pages
	losses int     // how often the device has been lost, and the cache with it
	// running has started a step and not read it. It is settled before the session is used for anything else.
	running *Continuation
}

// history is a run of tokens and the pages that hold their keys and values.
type history struct {
	tokens []int
	pages  []int32
	long   bool // whether they were computed as part of more than ShortLimit tokens
}

// ShortLimit returns Config.ShortLimit.
func (e *Engine) ShortLimit() int { return e.config.ShortLimit }

func (c Config) long(tokens int) bool { return c.ShortLimit > 0 && tokens > c.ShortLimit }

// New returns an engine for a session whose graph has the inputs of Declare and the outputs Logits, Best and Sampled.
func New(session Session, config Config) *Engine {
	return &Engine{session: session, config: config}
}

// Chunk returns the most tokens that a step takes.
func (e *Engine) Chunk() int { return e.config.Chunk }

// Pages returns how many pages open sequences hold, and how many the pool has.
func (e *Engine) Pages() (held, size int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.size - len(e.free) - len(e.kept.pages), e.size
}

func pagesFor(tokens int) int { return codec.CeilDiv(tokens, ir.PageSize) }

// cut shortens h to its first tokens, and frees the pages that those do not need.
func (e *Engine) cut(h *history, tokens int) {
	e.free = append(e.free, h.pages[pagesFor(tokens):]...)
	h.tokens, h.pages = h.tokens[:tokens], h.pages[:pagesFor(tokens)]
}

// extend gives h pages for that many tokens.
func (e *Engine) extend(ctx context.Context, h *history, tokens int) error {
	count := pagesFor(tokens) - len(h.pages)
	if count <= 0 {
		return nil
	}
	if count > len(e.free) {
		e.cut(&e.kept, 0)
	}
	if count > len(e.free) {
		if err := e.grow(ctx, e.size+count-len(e.free)); err != nil {
			return err
		}
	}
	e.take(h, count)
	return nil
}

func (e *Engine) take(h *history, pages int) {
	h.pages, e.free = append(h.pages, e.free[:pages]...), e.free[pages:]
}

// grow doubles the pool, since each move costs a copy and new programs, but not past what can be needed.
func (e *Engine) grow(ctx context.Context, need int) error {
	e.settle()
	size := max(need, pagesFor(e.config.FirstPool), min(2*e.size, e.demand))
	err := e.session.GrowState(ctx, size*ir.PageSize)
	if errors.Is(err, ir.ErrOutOfMemory) && size > need {
		size = need
		err = e.session.GrowState(ctx, size*ir.PageSize)
	}
	for ; err == nil && e.size < size; e.size++ {
		e.free = append(e.free, int32(e.size))
	}
	return e.noteLoss(err)
}

func (e *Engine) noteLoss(err error) error {
	if errors.Is(err, ir.ErrDeviceLost) {
		e.losses, e.running = e.losses+1, nil
		e.cut(&e.kept, 0)
	}
	return err
}
