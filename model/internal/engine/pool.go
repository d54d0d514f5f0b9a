package engine

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// errFull is made once, since a continuation that waits for pages meets it at every step.
var errFull = fmt.Errorf("%w: the KV cache can grow no further", ir.ErrOutOfMemory)

// pool counts the pages of the KV cache. Each is free, or a sequence's own, or in the tree of prefixes.
type pool struct {
	size   int
	free   []int32
	demand int // the most pages that the open sequences may come to hold
	kept   int // Config.KeptPool
	// refused, if not 0, is a size that the device could not give. Asking costs its programs, so that waits until a sequence closes.
	refused int
	// admitted counts the open sequences from Admit, and closing is nextClose's.
	admitted int
	closing  chan struct{}
}

func pagesFor(tokens int) int { return codec.CeilDiv(tokens, ir.PageSize) }

// Keep changes Config.KeptPool. The pool never shrinks.
func (e *Engine) Keep(tokens int) {
	e.lock()
	defer e.unlock()
	e.kept = pagesFor(min(max(tokens, 0), math.MaxInt32))
}

// extend gives s pages for that many tokens.
func (e *Engine) extend(ctx context.Context, s *Sequence, tokens int) error {
	count := pagesFor(tokens) - len(s.pages)
	if count <= 0 {
		return nil
	}
	if e.shouldGrow(count) {
		if err := e.grow(ctx, count); err != nil {
			return err
		}
	}
	e.take(s, count)
	return nil
}

// shouldGrow reports whether that many pages are to come from a larger pool.
func (e *Engine) shouldGrow(count int) bool {
	return count > len(e.free) && (count > len(e.free)+e.idle.Len() || e.size < min(e.kept, e.limit()))
}

// take gives s free pages, and then those of the prefixes that have been idle longest.
func (e *Engine) take(s *Sequence, count int) {
	for len(e.free) < count {
		e.forget(e.idle.Front().Value.(*entry))
	}
	s.pages, e.free = append(s.pages, e.free[:count]...), e.free[count:]
}

func (e *Engine) limit() int {
	limit := math.MaxInt32 / ir.PageSize
	if e.config.MaxPool > 0 {
		limit = min(limit, pagesFor(e.config.MaxPool))
	}
	if e.refused > 0 {
		limit = min(limit, e.refused-1)
	}
	return limit
}

// grow makes count pages available. It doubles the pool, since each move costs a copy and new programs, but not past
// what can be needed or is to be kept.
func (e *Engine) grow(ctx context.Context, count int) error {
	need, most := e.size+count-len(e.free)-e.idle.Len(), e.demand
	if need > e.limit() {
		return errFull
	}
	if need <= e.size {
		most = e.kept
	} else if e.idle.Len() > 0 {
		most = max(most, e.kept)
	}
	size := min(max(need, pagesFor(e.config.FirstPool), min(max(2*e.size, need+e.idle.Len()), most)), e.limit())
	e.settle()
	err := e.session.GrowState(ctx, size*ir.PageSize)
	if errors.Is(err, ir.ErrOutOfMemory) && size > need {
		if e.kept, size, err = 0, need, nil; need > e.size {
			err = e.session.GrowState(ctx, size*ir.PageSize)
		}
	}
	if errors.Is(err, ir.ErrOutOfMemory) {
		e.refused = size
	}
	for ; err == nil && e.size < size; e.size++ {
		e.free, e.entries = append(e.free, int32(e.size)), append(e.entries, newEntry(e.size))
	}
	return e.noteLoss(err)
}
