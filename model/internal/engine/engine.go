// Package engine feeds sequences of tokens to a language model's graph, and owns the pages of its KV cache.
//
// It has no goroutine. Whoever holds the turn uses the session, and a Continuation that holds it runs one step for all
// that are open. So a lone caller's steps depend on nothing but its own calls.
package engine

import (
	"context"
	"errors"
	"sync"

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
	// SharedChunk, if not 0, is the size of a step that takes prompts while replies are under way, and so bounds their pause.
	SharedChunk int
	// FirstPool is the size of the pool when it is first used, and MaxPool, if not 0, the most that it may have.
	FirstPool, MaxPool int
	// KeptPool is the size up to which the pool grows sooner than forget a prefix.
	KeptPool int
	// ShortLimit, if not 0, is where LongRoPE changes its frequencies. A sequence that grows longer is computed again
	// from its start, and the graph is given its positions plus ShortLimit.
	ShortLimit int
	// Encoder says that the graph serves Encode alone.
	Encoder bool
}

// Engine shares one session among sequences. It is safe for concurrent use.
type Engine struct {
	session Session
	config  Config

	// turn is a lock on the session and on the fields down to mu. As a channel, it can be awaited together with a result.
	turn chan struct{}
	pool
	prefixes
	losses int // how often the device has been lost, and the cache with it

	open  []*Continuation // the oldest first
	parts []part          // of the step that is being made
	batch batch           // of those parts
	// running has started a step and not read it. It is settled before the session is used for anything else.
	running            *Continuation
	steps, preemptions int64

	mu       sync.Mutex // never held for long
	arrivals []*Continuation
	stats    Stats // as of the end of the last turn
}

// Stats is what an engine is doing.
type Stats struct {
	// Running counts the continuations that have pages, and Waiting the others.
	Running, Waiting int
	// Held counts the pages of open sequences, Cached those that only keep a prefix, and Pool all, the free ones too.
	Held, Cached, Pool int
	// Steps counts those made for continuations, and Preemptions the times that one lost its pages to another.
	Steps, Preemptions int64
}

// New returns an engine for a session whose graph has the inputs of Declare and the outputs of DeclareChoices and Logits.
func New(session Session, config Config) *Engine {
	e := &Engine{session: session, config: config, turn: make(chan struct{}, 1)}
	e.kept = pagesFor(config.KeptPool)
	return e
}

func (e *Engine) lock() { e.turn <- struct{}{} }

func (e *Engine) unlock() {
	e.report()
	<-e.turn
}

func (e *Engine) report() {
	s := Stats{Cached: e.idle.Len(), Pool: e.size, Steps: e.steps, Preemptions: e.preemptions}
	s.Held = s.Pool - s.Cached - len(e.free)
	for _, c := range e.open {
		if len(c.sequence.pages) > 0 {
			s.Running++
		} else if !c.retired {
			s.Waiting++
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stats = s
}

// Stats does not wait for a step.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.stats
	s.Waiting += len(e.arrivals)
	return s
}

// Pages returns how many pages open sequences hold, and how many the pool has.
func (e *Engine) Pages() (held, size int) {
	s := e.Stats()
	return s.Held, s.Pool
}

// Chunk returns the most tokens that a step takes.
func (e *Engine) Chunk() int { return e.config.Chunk }

// ShortLimit returns Config.ShortLimit.
func (e *Engine) ShortLimit() int { return e.config.ShortLimit }

func (c Config) long(tokens int) bool { return c.ShortLimit > 0 && tokens > c.ShortLimit }

func (e *Engine) noteLoss(err error) error {
	if errors.Is(err, ir.ErrDeviceLost) {
		e.losses, e.running = e.losses+1, nil
		e.forgetAll()
	}
	return err
}
