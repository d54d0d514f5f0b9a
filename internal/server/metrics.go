package server

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/vkquant/vkquant/model"
)

// metrics has no label that a client can choose.
type metrics struct {
	handler                                                   http.Handler
	requests                                                  *prometheus.CounterVec
	durations                                                 *prometheus.HistogramVec
	firstToken                                                prometheus.Histogram
	promptTokens, cachedTokens, completionTokens, disconnects prometheus.Counter
}

func newMetrics(s *Server) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	ours := prometheus.WrapRegistererWithPrefix("vkquant_", registry)
	ours.MustRegister(load{s})
	add, seconds := promauto.With(ours), prometheus.ExponentialBuckets(0.005, 2, 17)
	counter := func(name, help string) prometheus.Counter {
		return add.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return &metrics{
		handler:  promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		requests: add.NewCounterVec(prometheus.CounterOpts{Name: "requests_total", Help: "Requests that have ended."}, []string{"route", "code"}),
		durations: add.NewHistogramVec(
			prometheus.HistogramOpts{Name: "request_duration_seconds", Help: "Time to the end of a response.", Buckets: seconds}, []string{"route"}),
		firstToken: add.NewHistogram(
			prometheus.HistogramOpts{Name: "time_to_first_token_seconds", Help: "Time to a reply's first token, the queue included.", Buckets: seconds}),
		promptTokens:     counter("prompt_tokens_total", "Tokens of prompts, once for each reply, and of embedded texts."),
		cachedTokens:     counter("cached_tokens_total", "Tokens of prompts that were found in the KV cache."),
		completionTokens: counter("completion_tokens_total", "Tokens of replies that have ended."),
		disconnects:      counter("disconnects_total", "Requests whose client left or stopped reading."),
	}
}

func (m *metrics) instrument(route string, h http.Handler) http.Handler {
	label := prometheus.Labels{"route": route}
	return promhttp.InstrumentHandlerCounter(m.requests.MustCurryWith(label), promhttp.InstrumentHandlerDuration(m.durations.MustCurryWith(label), h))
}

func (m *metrics) serve(_ context.Context, w *response, r *http.Request) error {
	m.handler.ServeHTTP(w.ResponseWriter, r)
	return nil
}

func (m *metrics) countReply(reply model.Reply, waited time.Duration) {
	if len(reply.Tokens) > 0 {
		m.firstToken.Observe((waited + reply.PrefillTime).Seconds())
	}
	if len(reply.Tokens) > 0 || reply.Finish != "" {
		m.promptTokens.Add(float64(len(reply.PromptTokens)))
		m.cachedTokens.Add(float64(reply.CachedTokens))
		m.completionTokens.Add(float64(len(reply.Tokens)))
	}
}

// load collects the figures that the server and the model keep anyway, all at one moment.
type load struct{ server *Server }

func (l load) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(l, out) }

func (l load) Collect(out chan<- prometheus.Metric) {
	s, a, up := l.server, l.server.model.Activity(), int64(0)
	if s.health.state().fault == nil {
		up = 1
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	for _, m := range []struct {
		name  string
		kind  prometheus.ValueType
		value int64
		help  string
	}{
		{"device_up", gauge, up, "1 unless the device was lost and has not come back."},
		{"device_bytes", gauge, a.DeviceBytes, "Device memory of the weights and the KV cache."},
		{"requests_in_progress", gauge, int64(len(s.queue.requests)), "Requests for the model, the queued ones included."},
		{"requests_queued", gauge, s.queue.waiting.Load(), "Requests that wait for one of the parallel slots."},
		{"replies_running", gauge, int64(a.Running), "Replies that have pages of the KV cache."},
		{"replies_waiting", gauge, int64(a.Waiting), "Replies that have a slot and no pages yet."},
		{"cache_pages", gauge, int64(a.Pages), "Pages of 16 tokens in the KV cache."},
		{"cache_pages_held", gauge, int64(a.HeldPages), "Pages that requests in progress hold."},
		{"cache_pages_kept", gauge, int64(a.CachedPages), "Pages that keep a prefix until the room is needed."},
		{"steps_total", counter, a.Steps, "Forward passes for replies."},
		{"preemptions_total", counter, a.Preemptions, "Times that a full KV cache made a reply give up its pages."},
	} {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(m.name, m.help, nil, nil), m.kind, float64(m.value))
	}
}
