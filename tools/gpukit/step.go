package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// grace is how long a step may take to end once it is killed. A process stuck in a driver never does, and is left.
const grace = 3 * time.Second

const (
	statusOK       = "ok"
	statusFailed   = "failed"
	statusTimedOut = "timed out"
	statusSkipped  = "skipped"
)

type step struct {
	name  string
	limit time.Duration
	run   func(context.Context) (output, error)
}

// output is what a step leaves, even one that fails.
type output struct {
	Command string `json:"command,omitempty"`
	// Values has each JSON value that the command printed, and Log the two ends of its standard error.
	Values []any  `json:"values"`
	Log    string `json:"log,omitempty"`
	// setup comes from the step that finds the device.
	setup *setup
}

type result struct {
	Name    string  `json:"name"`
	Status  string  `json:"status"`
	Reason  string  `json:"reason,omitempty"`
	Seconds float64 `json:"seconds"`
	output
}

func (r result) summary() string { return strings.TrimSuffix(r.Status+": "+r.Reason, ": ") }

// absent is why a step does not apply to this machine.
type absent string

func (a absent) Error() string { return string(a) }

// do returns within the step's limit or the end of ctx, plus grace.
func (s step) do(ctx context.Context) result {
	r, start := result{Name: s.name, Status: statusOK}, time.Now()
	if ctx.Err() != nil {
		r.Status, r.Reason = statusSkipped, ending(ctx)
		return r
	}
	limited, cancel := context.WithTimeout(ctx, s.limit)
	defer cancel()
	type outcome struct {
		output
		err error
	}
	done := make(chan outcome, 1)
	go func() {
		out, err := s.run(limited)
		done <- outcome{out, err}
	}()
	var o outcome
	select {
	case o = <-done:
	case <-limited.Done():
		select {
		case o = <-done:
		case <-time.After(grace):
			o.err = limited.Err()
		}
	}
	r.output, r.Seconds = o.output, time.Since(start).Seconds()
	switch {
	case o.err == nil:
	case ctx.Err() != nil:
		r.Status, r.Reason = statusTimedOut, ending(ctx)
	case limited.Err() != nil:
		r.Status, r.Reason = statusTimedOut, fmt.Sprintf("its limit is %v", s.limit.Round(time.Second))
	case errors.As(o.err, new(absent)):
		r.Status, r.Reason = statusSkipped, o.err.Error()
	default:
		r.Status, r.Reason = statusFailed, o.err.Error()
	}
	return r
}

func ending(ctx context.Context) string {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return "the run's time was used up"
	}
	return "the run was interrupted"
}

// command runs a program in a process group of its own, and leaves none of that group running.
func command(ctx context.Context, env []string, program string, args ...string) (output, error) {
	var stdout bytes.Buffer
	var stderr ends
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), &stdout, &stderr
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := cmd.Run()
	if cmd.Process != nil {
		_ = cmd.Cancel() // as a rule nothing is left to kill
	}
	if errors.Is(err, exec.ErrWaitDelay) {
		err = nil
	}
	out := output{Command: strings.Join(cmd.Args, " "), Log: stderr.String()}
	for line := range bytes.Lines(stdout.Bytes()) {
		var value any
		if json.Unmarshal(line, &value) == nil {
			out.Values = append(out.Values, value)
		}
	}
	switch {
	case err != nil && out.Log != "":
		return out, fmt.Errorf("%w: %s", err, gist(out.Log))
	case err == nil && out.Values == nil:
		return out, errors.New("it printed no JSON")
	}
	return out, err
}

// gist returns the line that starts a Go program's crash, or else the last.
func gist(log string) (line string) {
	for line = range strings.SplitSeq(log, "\n") {
		if strings.HasPrefix(line, "SIG") || strings.HasPrefix(line, "panic:") || strings.HasPrefix(line, "fatal error:") {
			break
		}
	}
	return line
}

// ends keeps the start of a stream, where a crash names its cause, and the end, where an error does.
type ends struct {
	head, tail []byte
	cut        bool
}

const endBytes = 2000

func (e *ends) Write(p []byte) (int, error) {
	n := min(endBytes-len(e.head), len(p))
	e.head, e.tail = append(e.head, p[:n]...), append(e.tail, p[n:]...)
	if extra := len(e.tail) - endBytes; extra > 0 {
		e.tail, e.cut = e.tail[extra:], true
	}
	return len(p), nil
}

func (e *ends) String() string {
	if !e.cut {
		return strings.TrimSpace(string(e.head) + string(e.tail))
	}
	// Whole lines only: a piece of a path would escape the scrubbing.
	head := e.head[:bytes.LastIndexByte(e.head, '\n')+1]
	_, tail, _ := bytes.Cut(e.tail, []byte("\n"))
	return strings.TrimSpace(string(head) + "[…]\n" + string(tail))
}

// decodeAll reads a step's values as a type that names some of their fields. One that does not fit is left out.
func decodeAll[T any](values []any) (list []T) {
	for _, v := range values {
		var one T
		if text, err := json.Marshal(v); err == nil && json.Unmarshal(text, &one) == nil {
			list = append(list, one)
		}
	}
	return list
}

// last is the last value that decodeAll gives, or the zero value.
func last[T any](values []any) (one T) {
	if list := decodeAll[T](values); list != nil {
		return list[len(list)-1]
	}
	return one
}
