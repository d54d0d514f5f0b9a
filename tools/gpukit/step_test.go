package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(limit time.Duration, script string, args ...string) step {
	return step{"shell", limit, func(ctx context.Context) (output, error) {
		return command(ctx, nil, "sh", append([]string{"-c", script}, args...)...)
	}}
}

func TestEachWayThatAStepEnds(t *testing.T) {
	for _, c := range []struct {
		script, want string
		values       int
	}{
		{`echo chatter; echo '{"a":1}'; echo '[2]'`, "ok", 2},
		{`echo '{"ok":false}'; echo loading >&2; echo no memory >&2; exit 2`, "failed: exit status 2: no memory", 1},
		{`echo 'SIGSEGV: bad' >&2; seq 5000 >&2; exit 2`, "failed: exit status 2: SIGSEGV: bad", 0},
		{`kill -KILL $$`, "failed: signal: killed", 0},
		{`echo chatter`, "failed: it printed no JSON", 0},
	} {
		r := shell(time.Minute, c.script).do(t.Context())
		if r.summary() != c.want || len(r.Values) != c.values || len(r.Log) > 2*endBytes+10 {
			t.Errorf("%s gave %q, %v and %d bytes of log, want %q and %d values", c.script, r.summary(), r.Values, len(r.Log), c.want, c.values)
		}
	}
}

// The child holds a pipe open, so the pipe's end shows that it has died.
func TestAnEndedStepLeavesNoChild(t *testing.T) {
	for _, ending := range []string{"wait", "exit 0"} {
		pipe := filepath.Join(t.TempDir(), "pipe")
		check(t, syscall.Mkfifo(pipe, 0o600))
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan result)
		go func() {
			done <- shell(time.Minute, `echo '{}'; exec 3>"$0"; sleep 30 >/dev/null 2>&1 && echo survived >&3 & `+ending, pipe).do(ctx)
		}()
		f, err := os.Open(pipe)
		check(t, err)
		if ending == "wait" {
			cancel()
		}
		text, err := io.ReadAll(f)
		check(t, errors.Join(err, f.Close()))
		if r := <-done; len(text) > 0 || len(r.Values) != 1 || (r.Status == statusOK) == (ending == "wait") {
			t.Errorf("%s: the child wrote %q, and the step gave %+v", ending, text, r)
		}
		cancel()
	}
}

func TestLimits(t *testing.T) {
	if r := shell(50*time.Millisecond, "sleep 30; echo {}").do(t.Context()); r.Status != statusTimedOut || !strings.Contains(r.Reason, "its limit") {
		t.Errorf("a slow step gave %+v", r)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	for _, want := range []string{"timed out: the run's time was used up", "skipped: the run's time was used up"} {
		if got := shell(time.Minute, "sleep 30; echo {}").do(ctx).summary(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAStepThatCannotBeKilledIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		r := step{"stuck", time.Minute, func(context.Context) (output, error) {
			<-release
			return output{}, nil
		}}.do(t.Context())
		if r.Status != statusTimedOut || r.Seconds != (time.Minute+grace).Seconds() {
			t.Errorf("got %+v", r)
		}
	})
}
