package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/vkquant/vkquant/model"
)

// statusGone is nginx's status for a client that left. Only the metrics see it.
const statusGone = 499

var (
	errShutdown = errors.New("the server is shutting down")
	errGone     = errors.New("the client has left, or does not read")
)

// apiError is OpenAI's error object.
type apiError struct {
	status  int
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    *string `json:"code"`
}

func (e *apiError) Error() string { return e.Message }

// refuse returns an error with a status, and a code unless that is empty.
func refuse(status int, code, format string, args ...any) *apiError {
	e := &apiError{status: status, Message: fmt.Sprintf(format, args...), Type: "invalid_request_error"}
	if status >= http.StatusInternalServerError {
		e.Type = "server_error"
	} else if status == http.StatusTooManyRequests {
		e.Type = "rate_limit_error"
	}
	if code != "" {
		e.Code = &code
	}
	return e
}

// badField refuses a field, whose name begins the message.
func badField(field, code, format string, args ...any) *apiError {
	e := refuse(http.StatusBadRequest, code, "%s %s", field, fmt.Sprintf(format, args...))
	e.Param = &field
	return e
}

// badInput blames a field for what the model said of it.
func badInput(field string, err error) *apiError {
	code := "invalid_value"
	if errors.Is(err, model.ErrTooLong) {
		code = "context_length_exceeded"
	}
	return badField(field, code, "cannot be used: %v", err)
}

// explain returns what a client is told of an error, and tells the operator of those that are not the client's.
func (s *Server) explain(ctx context.Context, err error) *apiError {
	if e, ok := errors.AsType[*apiError](err); ok {
		return e
	}
	s.health.note(err)
	switch {
	case errors.Is(context.Cause(ctx), errShutdown):
		return refuse(http.StatusServiceUnavailable, "shutting_down", "%v", errShutdown)
	case ctx.Err() != nil || errors.Is(err, errGone):
		s.metrics.disconnects.Inc()
		return refuse(statusGone, "", "%v", errGone)
	}
	s.config.Logger.Warn("a request failed", "error", err)
	switch {
	case isFault(err) || s.health.state().fault != nil:
		return refuse(http.StatusServiceUnavailable, "device_unavailable", "%v", err)
	case errors.Is(err, model.ErrOutOfMemory):
		return refuse(http.StatusServiceUnavailable, "out_of_memory", "%v", err)
	}
	return refuse(http.StatusInternalServerError, "", "%v", err)
}
