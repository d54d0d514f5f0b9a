package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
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
