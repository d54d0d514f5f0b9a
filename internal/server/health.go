package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/vkquant/vkquant/model"
)

const healthPath = "/health"

// health knows whether the device works. A request that meets a loss says that it does not, and only a probe that it does.
// A probe is a real step, so after a loss it is also what loads the weights again.
type health struct {
	log  *slog.Logger
	wake chan struct{} // asks for a probe

	mu     sync.Mutex
	now    condition
	faults int // reported by requests
}

type condition struct {
	device string
	fault  error
	probed time.Time
	// next is closed when another probe has ended.
	next chan struct{}
}

func newHealth(device string, log *slog.Logger) *health {
	return &health{log: log, wake: make(chan struct{}, 1), now: condition{device: device, next: make(chan struct{})}}
}

func isFault(err error) bool {
	return errors.Is(err, model.ErrDeviceLost) || errors.Is(err, model.ErrClosed)
}

func (h *health) state() condition {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.now
}

func (h *health) note(err error) {
	if isFault(err) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.now.fault, h.faults = err, h.faults+1
		h.ask()
	}
}

func (h *health) ask() {
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// watch probes when it is asked to, and at intervals while there is a fault.
func (h *health) watch(ctx context.Context, interval time.Duration, probe func(context.Context) (device string, err error)) {
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if h.state().fault != nil {
			retry = time.After(interval)
		}
		select {
		case <-h.wake:
		case <-retry:
		case <-ctx.Done():
			return
		}
		h.mu.Lock()
		before := h.faults
		h.mu.Unlock()
		if device, err := probe(ctx); ctx.Err() == nil {
			h.record(device, err, before)
		}
	}
}

func (h *health) record(device string, err error, faultsBefore int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case err == nil && h.faults != faultsBefore:
		return // a request has newer word, and has asked for another probe
	case err == nil && h.now.fault != nil:
		h.log.Info("serving again on " + device)
	case err != nil && (h.now.fault == nil || h.now.fault.Error() != err.Error()):
		h.log.Warn("the device does not work", "error", err)
	}
	close(h.now.next)
	h.now = condition{device, err, time.Now(), make(chan struct{})}
}

// probe computes one token.
func (s *Server) probe(ctx context.Context) (device string, err error) {
	if s.model.IsEncoder() {
		_, err = s.model.EmbedTokens(ctx, []int{0})
	} else {
		_, err = s.model.Generate(ctx, model.Request{PromptTokens: []int{0}, MaxTokens: 1})
	}
	return s.model.Info().Device, err
}

// getHealth tries the device, since nothing else would notice one that was lost while idle. If the probe is slow,
// as behind a long step, the answer is what was last known.
func (s *Server) getHealth(ctx context.Context, w *response, _ *http.Request) error {
	now := s.health.state()
	if now.fault == nil && time.Since(now.probed) >= s.timeouts.probe {
		s.health.ask()
		select {
		case <-now.next:
		case <-time.After(s.timeouts.health):
		case <-ctx.Done():
		}
		now = s.health.state()
	}
	if now.fault != nil {
		return w.json(http.StatusServiceUnavailable, object{"status": "unavailable", "device": now.device, "error": now.fault.Error()})
	}
	return w.json(http.StatusOK, object{"status": "ok", "device": now.device})
}
