// Package server serves one model over OpenAI's HTTP API. docs/serving.md is its manual.
package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/vkquant/vkquant/model"
)

// Model is the part of a model.Model that a Server uses.
type Model interface {
	Info() model.Info
	IsEncoder() bool
	Tokenizer() (*model.Tokenizer, error)
	Generate(context.Context, model.Request) (model.Reply, error)
	Logits(ctx context.Context, tokens []int, visit func(position int, logits []float32) error) error
	EmbeddingTokens(text string) ([]int, error)
	EmbedTokens(ctx context.Context, tokens []int) ([]float32, error)
	Activity() model.Activity
	KeepCache(tokens int)
}

// Config is what an operator chooses.
type Config struct {
	// Name is the model's id in the API. The default is the name by which it was loaded.
	Name string
	// Key, if not empty, is the bearer token that every route but /health needs.
	Key string
	// Origins lists those whose web pages may call the server, or has "*" for all.
	Origins []string
	// Parallel is how many replies are computed at once, and Queue how many more requests may wait.
	Parallel, Queue int
	Logger          *slog.Logger
}

// maxBody bounds a request, in bytes.
const maxBody = 8 << 20

// timeouts are fields so that tests can shorten them.
type timeouts struct {
	read   time.Duration // for a whole request
	write  time.Duration // for a client to take one event or response
	grace  time.Duration // for requests to end once a shutdown begins
	probe  time.Duration // between two probes of the device
	health time.Duration // for /health to wait for a probe
}

// Server answers requests with a model that it does not own.
type Server struct {
	config    Config
	timeouts  timeouts
	model     Model
	info      model.Info
	tokenizer *model.Tokenizer
	started   time.Time

	queue   *queue
	health  *health
	metrics *metrics
}

// New returns a server for a model that can take text, once it has computed a token.
func New(ctx context.Context, m Model, config Config) (*Server, error) {
	tokenizer, err := m.Tokenizer()
	if err := cmp.Or(config.Check(), err); err != nil {
		return nil, err
	}
	s := &Server{config: config, model: m, info: m.Info(), tokenizer: tokenizer, started: time.Now(), queue: newQueue(config.Parallel, config.Queue)}
	// Kubernetes gives a shutdown 30 s, and a health check 1 s.
	s.timeouts = timeouts{read: time.Minute, write: 30 * time.Second, grace: 25 * time.Second, probe: time.Second, health: 750 * time.Millisecond}
	s.config.Name, s.config.Logger = cmp.Or(config.Name, s.info.Name), cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	s.health = newHealth(s.info.Device, s.config.Logger)
	s.metrics = newMetrics(s)
	m.KeepCache(config.Parallel * s.info.Context)
	if _, err := s.probe(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// Name returns the model's id in the API.
func (s *Server) Name() string { return s.config.Name }

// Check reports what is wrong whatever the model.
func (c Config) Check() error {
	const most = 1 << 16
	switch {
	case c.Parallel < 1 || c.Parallel > most:
		return errors.New("--parallel must be from 1 to 65536")
	case c.Queue < 0 || c.Queue > most:
		return errors.New("--queue must be from 0 to 65536")
	case strings.ContainsFunc(c.Key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("the API key must be printable ASCII with no spaces, or no client could send it")
	}
	return checkOrigins(c.Origins)
}

// Serve answers on l until ctx ends. Then it closes l, gives the requests in progress a time to end, and cuts off the rest.
func (s *Server) Serve(ctx context.Context, l net.Listener) error {
	work, cutOff := context.WithCancelCause(context.Background())
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cutOff(errShutdown)
	watcher.Go(func() { s.health.watch(work, s.timeouts.probe, s.probe) })

	server := &http.Server{
		Handler: s.routes(IsLoopback(l.Addr())), BaseContext: func(net.Listener) context.Context { return work },
		ReadTimeout: s.timeouts.read, IdleTimeout: 10 * time.Minute, ErrorLog: slog.NewLogLogger(s.config.Logger.Handler(), slog.LevelWarn),
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drained := func(within time.Duration) bool {
		ctx, cancel := context.WithTimeout(context.Background(), within)
		defer cancel()
		return server.Shutdown(ctx) == nil
	}
	if !drained(s.timeouts.grace) {
		s.config.Logger.Warn("cutting off the requests that are still in progress")
		cutOff(errShutdown)
		drained(2 * time.Second) // for their clients to be told why
	}
	return nil
}

// IsLoopback reports whether only this machine can reach an address.
func IsLoopback(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// handler answers through w, or returns why it did not.
type handler func(ctx context.Context, w *response, r *http.Request) error

func (s *Server) routes(loopback bool) http.Handler {
	mux := http.NewServeMux()
	route := func(method, path string, h handler) {
		mux.Handle(path, s.metrics.instrument(path, s.serve(func(ctx context.Context, w *response, r *http.Request) error {
			if err := s.guard(w, r, loopback); err != nil || w.begun {
				return err
			}
			if method != "" && r.Method != method && (method != http.MethodGet || r.Method != http.MethodHead) {
				w.Header().Set("Allow", method)
				return refuse(http.StatusMethodNotAllowed, "", "%s takes %s, not %s", r.URL.Path, method, r.Method)
			}
			return h(ctx, w, r)
		})))
	}
	route(http.MethodPost, "/v1/chat/completions", s.queued(s.chat))
	route(http.MethodPost, "/v1/completions", s.queued(s.completions))
	route(http.MethodPost, "/v1/embeddings", s.queued(s.embeddings))
	route(http.MethodGet, "/v1/models", s.listModels)
	route(http.MethodGet, "/v1/models/{id...}", s.getModel)
	route(http.MethodGet, healthPath, s.getHealth)
	route(http.MethodGet, "/metrics", s.metrics.serve)
	route("", "/", func(_ context.Context, _ *response, r *http.Request) error {
		return refuse(http.StatusNotFound, "", "there is no route %s: the API has /v1/chat/completions, /v1/completions, /v1/embeddings and /v1/models", r.URL.Path)
	})
	return mux
}

func (s *Server) serve(h handler) http.HandlerFunc {
	return func(rw http.ResponseWriter, r *http.Request) {
		w := &response{ResponseWriter: rw, patience: s.timeouts.write}
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if err := h(r.Context(), w, r); err != nil {
			w.fail(s.explain(r.Context(), err))
		}
	}
}
