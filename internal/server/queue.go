package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// queue bounds the requests in the server, and the replies and vectors that the model works on at once.
type queue struct {
	requests, slots chan struct{}
	waiting         atomic.Int64 // requests, for a slot
}

func newQueue(parallel, waiting int) *queue {
	return &queue{requests: make(chan struct{}, parallel+waiting), slots: make(chan struct{}, parallel)}
}

// acquire waits for a slot, in order of arrival.
func (q *queue) acquire(ctx context.Context) error {
	q.waiting.Add(1)
	defer q.waiting.Add(-1)
	select {
	case q.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *queue) release() { <-q.slots }

// each does count pieces of work at once, as slots come free. The first to fail ends the others.
func (q *queue) each(ctx context.Context, count int, do func(ctx context.Context, i int, held *slot) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var workers sync.WaitGroup
	for i := 0; i < count && ctx.Err() == nil && q.acquire(ctx) == nil; i++ {
		workers.Go(func() {
			held := &slot{queue: q}
			defer held.release()
			defer func() { // net/http guards only its own goroutines
				if p := recover(); p != nil {
					cancel(fmt.Errorf("internal error: %v", p))
				}
			}()
			if err := do(ctx, i, held); err != nil {
				cancel(err)
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

// slot is one that has been acquired.
type slot struct {
	queue *queue
	lost  bool // it was lent, and never came back
}

func (s *slot) release() {
	if !s.lost {
		s.queue.release()
	}
}

// lendDuring lets others have the slot if a write stalls, so that clients that do not read cannot idle the model.
func (s *slot) lendDuring(ctx context.Context, write func() error) error {
	const stalled = 100 * time.Millisecond
	lend := time.AfterFunc(stalled, s.queue.release)
	err := write()
	if !lend.Stop() {
		if err == nil {
			err = s.queue.acquire(ctx)
		}
		s.lost = err != nil
	}
	return err
}

// queued admits a request for the model, and then reads its body, whatever type that claims to have.
func (s *Server) queued(h func(ctx context.Context, w *response, body *fields) error) handler {
	return func(ctx context.Context, w *response, r *http.Request) error {
		select {
		case s.queue.requests <- struct{}{}:
			defer func() { <-s.queue.requests }()
		default:
			return refuse(http.StatusTooManyRequests, "queue_full", "the server already has %d requests, which is its limit: try again later", cap(s.queue.requests))
		}
		data, err := io.ReadAll(http.MaxBytesReader(w.ResponseWriter, r.Body, maxBody))
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return refuse(http.StatusRequestEntityTooLarge, "request_too_large", "the body is over the limit of %d bytes", maxBody)
		} else if err != nil {
			return refuse(http.StatusBadRequest, "", "the body cannot be read: %v", err)
		}
		body, err := parseBody(data)
		if err != nil {
			return err
		}
		var name string
		if body.take("model", &name, "a string"); name != "" && name != s.config.Name {
			return s.noSuchModel(name)
		}
		body.take("user", new(string), "a string") // which has no effect on a reply at OpenAI either
		return h(ctx, w, body)
	}
}
