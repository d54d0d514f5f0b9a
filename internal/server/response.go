package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// object is a JSON object that is written.
type object = map[string]any

// response is one JSON value or a stream of events. A stream's status waits for its first event, so that an early
// failure still gets its own.
type response struct {
	http.ResponseWriter
	patience time.Duration

	mu    sync.Mutex // the choices of a request send their events at once
	begun bool
}

func (w *response) json(status int, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Length", fmt.Sprint(len(data)+1))
	return w.send(status, "application/json", "%s\n", data)
}

func (w *response) event(value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.data(data)
}

func (w *response) data(data []byte) error {
	return w.send(http.StatusOK, "text/event-stream", "data: %s\n\n", data)
}

func (w *response) send(status int, kind, format string, data []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.begun {
		w.begun = true
		w.Header().Set("Content-Type", kind)
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Accel-Buffering", "no") // or nginx would hold a stream back
		w.WriteHeader(status)
	}
	control := http.NewResponseController(w.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(w.patience)) // it fails only if the write will
	if _, err := fmt.Fprintf(w, format, data); err != nil || control.Flush() != nil {
		return errGone
	}
	return nil
}

// fail sends an error: as the last event of a stream, which the official clients then raise.
func (w *response) fail(e *apiError) {
	if w.begun {
		_ = w.event(object{"error": e})
		return
	}
	if e.status == http.StatusTooManyRequests || e.status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	_ = w.json(e.status, object{"error": e})
}
