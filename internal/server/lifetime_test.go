package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	goruntime "runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/model"
	"github.com/vkquant/vkquant/runtime"
)

const streamBody = `{"prompt": "a", "max_tokens": 50, "ignore_eos": true, "logit_bias": {"64": 100}, "stream": true}`

// beginStream lets a gated reply send one event. The function returns the whole stream.
func (f *fixture) beginStream(gate chan struct{}) (rest func() string) {
	go func() { gate <- struct{}{} }()
	r, err := f.open(f.t.Context(), "/v1/completions", streamBody) //nolint:bodyclose // rest closes it
	must(f.t, err)
	return func() string {
		defer r.Body.Close()
		data, err := io.ReadAll(r.Body)
		must(f.t, err)
		return string(data)
	}
}

func TestAFullQueueRefusesConcurrentRequests(t *testing.T) {
	m, gate := gated(t)
	f := start(t, m, Config{Parallel: 1, Queue: 2})
	rest := f.beginStream(gate)
	var clients sync.WaitGroup
	clients.Go(func() { same(t, f.call("/v1/completions", streamBody).status, http.StatusOK) })
	ctx, leave := context.WithCancel(t.Context())
	clients.Go(func() {
		_, err := f.open(ctx, "/v1/completions", streamBody) //nolint:bodyclose // there is none
		same(t, errors.Is(err, context.Canceled), true)
	})
	eventually(t, "a full queue", func() bool { return f.metric("requests_queued") == 2 })
	a := f.call("/v1/completions", streamBody)
	same(t, []any{a.status, a.Error.Code, a.header.Get("Retry-After"), f.call(healthPath, "").status}, []any{429, "queue_full", "1", 200})
	leave()
	eventually(t, "the place of a client that left", func() bool { return f.metric("requests_in_progress") == 2 })
	close(gate)
	rest()
	clients.Wait()

	f.call("/v1/no\"such/route", "")
	eventually(t, "the last request", func() bool { return f.metric("requests_in_progress") == 0 })
	for series, want := range map[string]int{
		`requests_total{code="429",route="/v1/completions"}`: 1, `requests_total{code="499",route="/v1/completions"}`: 1, `requests_total{code="404",route="/"}`: 1,
		"disconnects_total": 1, "prompt_tokens_total": 4, "completion_tokens_total": 100, "time_to_first_token_seconds_count": 2, "device_up": 1,
	} {
		eventually(t, fmt.Sprint(series, " to be ", want), func() bool { return f.metric(series) == want })
	}
}

func TestAClientThatDoesNotReadIsClosedAndStallsNobody(t *testing.T) {
	var flood atomic.Bool
	m := &rigged{Model: loadModel(t, llama, model.Options{}), each: func(_ context.Context, text string) string {
		if flood.CompareAndSwap(true, false) {
			return strings.Repeat(text, 32<<20) // more than a socket holds
		}
		return text
	}}
	for _, patience := range []time.Duration{time.Hour, time.Second} {
		f := start(t, m, Config{Parallel: 1, Queue: 1}, func(d *timeouts) { d.write = patience })
		flood.Store(true)
		r, err := f.open(t.Context(), "/v1/completions", streamBody)
		must(t, err)
		if patience == time.Hour {
			same(t, strings.Count(f.call("/v1/completions", streamBody).body, `"text":"a"`), 50)
			same(t, f.metric("replies_running"), 1)
			must(t, r.Body.Close())
		}
		eventually(t, "the client to be dropped", func() bool { return f.metric("disconnects_total") == 1 })
		same(t, []int{f.metric("cache_pages_held"), len(f.queue.slots)}, []int{0, 0})
		must(t, r.Body.Close())
	}
}

func TestHealthAfterALostDevice(t *testing.T) {
	m, gate := gated(t)
	f, lost := start(t, m, Config{}), fmt.Errorf("vkQueueSubmit: %w", model.ErrDeviceLost)
	healthIs := func(status int, part string) {
		t.Helper()
		eventually(t, "/health to say "+part, func() bool {
			a := f.call(healthPath, "")
			return a.status == status && strings.Contains(a.body, part)
		})
	}
	healthIs(200, `{"device":"cpu","status":"ok"}`)
	rest := f.beginStream(gate)
	m.setFault(lost)
	close(gate)
	if stream := rest(); !strings.Contains(stream, `"code":"device_unavailable"`) || strings.Contains(stream, "[DONE]") {
		t.Errorf("the stream was %s", stream)
	}
	same(t, []int{f.metric("device_up"), f.call(healthPath, "").status}, []int{0, 503})

	m.setFault(errors.New("gpu:0 does not open"))
	healthIs(503, "does not open")
	same(t, f.call("/v1/completions", streamBody).status, 503)
	m.setFault(nil)
	eventually(t, "a recovery that nobody asks for", func() bool { return f.metric("device_up") == 1 })
	same(t, []int{f.call(healthPath, "").status, f.call("/v1/completions", streamBody).status}, []int{200, 200})

	m.setFault(lost) // while idle
	healthIs(503, "vkQueueSubmit")
	m.setFault(nil)
	healthIs(200, "ok")
	must(t, m.Close())
	healthIs(503, "closed")
}

func TestShutdownClosesThePortAndFinishesOrCutsOff(t *testing.T) {
	for grace, end := range map[time.Duration]string{time.Hour: "data: [DONE]\n\n", time.Millisecond: `"code":"shutting_down"}}` + "\n\n"} {
		m, gate := gated(t)
		f := start(t, m, Config{}, func(d *timeouts) { d.grace = grace })
		rest := f.beginStream(gate)
		go f.stop()
		eventually(t, "the port to close", func() bool {
			r, err := f.open(t.Context(), "/v1/models", "")
			return err != nil || r.Body.Close() != nil
		})
		if grace == time.Hour {
			close(gate)
		}
		if stream := rest(); !strings.HasSuffix(stream, end) {
			t.Errorf("with a grace of %v the stream was %s", grace, stream)
		}
		f.stop()
		same(t, m.Activity().HeldPages, 0)
	}
}

func TestConcurrentDisconnectsLeaveNothingBehind(t *testing.T) {
	storms := map[string]int{"cpu": 1000}
	if testenv.Long() {
		storms["gpu"] = 60
	}
	for device, requests := range storms {
		t.Run(device, func(t *testing.T) {
			if devices, _ := runtime.Devices(runtime.Options{}); device == "gpu" && !strings.HasPrefix(devices[0].ID, "gpu") {
				testenv.Missing(t, "a Vulkan driver", "run it under tools/with-vulkan.sh")
			}
			var warnings strings.Builder // which has the validation layer's word on anything left when the device closes
			log := slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
			m := loadModel(t, llama, model.Options{Device: device, Context: 128, Logger: log})
			f := start(t, m, Config{Parallel: 4, Queue: 8, Logger: log})
			// Four full contexts take the pool to its limit, so from here any more memory is a leak.
			for i := range 4 {
				same(t, f.call("/v1/completions", fmt.Sprintf(`{"prompt": %q, "max_tokens": 1}`, strings.Repeat(fmt.Sprint(i), 126))).status, http.StatusOK)
			}
			f.http.CloseIdleConnections()
			eventually(t, "the connections to close", func() bool {
				return !strings.Contains(stacks(), "net/http.(*conn)") && !strings.Contains(stacks(), "persistConn")
			})
			before, goroutines := m.Activity(), goruntime.NumGoroutine()

			outcomes := f.storm(requests)
			f.http.CloseIdleConnections()
			defer func() {
				if t.Failed() {
					t.Log(stacks())
				}
			}()
			eventually(t, "the goroutines to end", func() bool { return goruntime.NumGoroutine() <= goroutines })
			after := m.Activity()
			t.Logf("%v, of which the server saw %d leave; %+v", outcomes, f.metric("disconnects_total"), after)
			same(t, []int{after.Running, after.Waiting, after.HeldPages, len(f.queue.requests), len(f.queue.slots)}, []int{0, 0, 0, 0, 0})
			same(t, []any{after.Pages, after.DeviceBytes}, []any{before.Pages, before.DeviceBytes})
			if outcomes["whole"] < requests/10 || f.metric("disconnects_total") < requests/10 {
				t.Error("too few requests ended in one of the two ways")
			}
			same(t, f.call(healthPath, "").status, http.StatusOK)
			f.http.CloseIdleConnections()
			f.stop()
			must(t, m.Close())
			same(t, warnings.String(), "")
		})
	}
}

func stacks() string {
	var text strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&text, 1)
	return text.String()
}

// storm sends seeded requests from eight clients, and counts how they ended.
func (f *fixture) storm(requests int) map[string]int {
	var mu sync.Mutex
	var next atomic.Int64
	var clients sync.WaitGroup
	outcomes := map[string]int{}
	for range 8 {
		clients.Go(func() {
			for i := next.Add(1); i <= int64(requests); i = next.Add(1) {
				outcome := f.unreliableRequest(rand.New(rand.NewPCG(uint64(i), 1)))
				mu.Lock()
				outcomes[outcome]++
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	return outcomes
}

// unreliableRequest stays to the end, or leaves after some bytes, or at some moment: before, in or after the queue.
func (f *fixture) unreliableRequest(random *rand.Rand) (outcome string) {
	text := strings.Repeat(fmt.Sprint(random.IntN(4)), random.IntN(50)) + fmt.Sprint(random.IntN(1000))
	path, body := "/v1/completions", fmt.Sprintf(`"prompt": %q, "logprobs": 1, "echo": %v`, text, random.IntN(8) == 0)
	if random.IntN(2) == 0 {
		path, body = "/v1/chat/completions", fmt.Sprintf(`"messages": [{"role": "user", "content": %q}]`, text)
	}
	way := random.IntN(3)
	body = fmt.Sprintf(`{%s, "max_tokens": %d, "ignore_eos": true, "n": %d, "temperature": %d, "frequency_penalty": %d, "stream": %v}`,
		body, 1+random.IntN(40), 1+random.IntN(2), random.IntN(2), random.IntN(2), way == 1 || random.IntN(2) == 0)
	ctx, leave := context.WithCancel(f.t.Context())
	defer leave()
	if way == 2 {
		defer time.AfterFunc(time.Duration(random.IntN(4000))*time.Microsecond, leave).Stop()
	}
	r, err := f.open(ctx, path, body)
	var data []byte
	if err == nil {
		defer r.Body.Close()
		if way == 1 && r.StatusCode == http.StatusOK {
			_, _ = io.CopyN(io.Discard, r.Body, random.Int64N(2000))
			return "left in the stream"
		}
		data, err = io.ReadAll(r.Body)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return "left at a moment"
	case err == nil && r.StatusCode == http.StatusTooManyRequests: // for those that left and are not yet gone
		return "refused"
	case err != nil || r.StatusCode != http.StatusOK || strings.Contains(string(data), `"error":`):
		f.t.Errorf("%s gave %v and %s", body, err, data)
	}
	return "whole"
}
