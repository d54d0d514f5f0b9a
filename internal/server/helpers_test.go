package server

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/model"
)

const (
	llama, bert = "models/llama", "encoders/bert"
	name        = "org/tiny"
	// The small Llama's tokens are bytes, and then these.
	bos, eos, vocabulary = 256, 257, 264
	// exact is the scheme in which the models give transformers' results.
	exact = "f32,act=none"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t testing.TB, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

// expected is what transformers computed. See tools/oracles/model_cases.py.
type expected struct {
	Small []struct {
		IDs    []int64
		Stride int
	}
	Chat struct {
		Messages               []model.Message
		IDs, Greedy, Penalized []int
	}
}

func oracle(t *testing.T) (e expected) {
	must(t, textfile.ReadJSON(testenv.Data(t, "models/expected.json"), &e))
	return e
}

func floats(t *testing.T, file, tensor string) []float32 {
	f, err := safetensors.Open(testenv.Data(t, file))
	must(t, err)
	defer f.Close()
	entry, _ := f.Tensor(tensor)
	return append([]float32{}, codec.View[float32](entry.Data)...)
}

func loadModel(t *testing.T, folder string, opts model.Options) *model.Model {
	t.Helper()
	if opts.Device == "" {
		opts.Device = "cpu"
	}
	opts.Validate = opts.Device == "gpu" && os.Getenv("VKQUANT_TEST_VALIDATE") == "1"
	m, err := model.Load(t.Context(), testenv.Data(t, folder), opts)
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return m
}

// fixture is a server on a port of its own.
type fixture struct {
	*Server
	t      *testing.T
	url    string
	http   *http.Client
	client openai.Client
	// stop shuts the server down and waits for that.
	stop func()
}

func start(t *testing.T, m Model, config Config, adjust ...func(*timeouts)) *fixture {
	t.Helper()
	if config.Name = name; config.Parallel == 0 {
		config.Parallel, config.Queue = 8, 64
	}
	s, err := New(t.Context(), m, config)
	must(t, err)
	s.timeouts.probe, s.timeouts.health = time.Millisecond, time.Minute
	for _, change := range adjust {
		change(&s.timeouts)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := s.Serve(ctx, listener); err != nil {
			t.Error(err)
		}
	})
	f := &fixture{Server: s, t: t, url: "http://" + listener.Addr().String(), http: &http.Client{Transport: &http.Transport{}}}
	f.client, f.stop = f.clientWith(config.Key), func() { cancel(); serving.Wait() }
	t.Cleanup(func() { f.http.CloseIdleConnections(); f.stop() })
	return f
}

func startLlama(t *testing.T) *fixture {
	return start(t, loadModel(t, llama, model.Options{Scheme: exact}), Config{})
}

func (f *fixture) clientWith(key string) openai.Client {
	return openai.NewClient(option.WithBaseURL(f.url+"/v1"), option.WithAPIKey(key), option.WithHTTPClient(f.http), option.WithMaxRetries(0))
}

// open sends a GET, or a POST as curl -d does. Headers come as names and values.
func (f *fixture) open(ctx context.Context, path, body string, headers ...string) (*http.Response, error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	if verb, rest, ok := strings.Cut(path, " "); ok {
		method, path = verb, rest
	}
	r, err := http.NewRequestWithContext(ctx, method, f.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	return f.http.Do(r)
}

type answer struct {
	status int
	header http.Header
	body   string
	Error  struct{ Message, Type, Param, Code string }
}

func (f *fixture) call(path, body string, headers ...string) (a answer) {
	f.t.Helper()
	r, err := f.open(f.t.Context(), path, body, headers...)
	if err != nil {
		f.t.Error(err)
		return a
	}
	defer r.Body.Close()
	data, err := io.ReadAll(r.Body)
	if a.status, a.header, a.body = r.StatusCode, r.Header, string(data); err == nil && a.status >= 400 && path != healthPath {
		err = json.Unmarshal(data, &a)
	}
	if err != nil {
		f.t.Errorf("%s gave %d and %q: %v", path, a.status, data, err)
	}
	return a
}

// metric returns the value of a series of ours, given with its labels.
func (f *fixture) metric(series string) int {
	f.t.Helper()
	_, rest, _ := strings.Cut(f.call("/metrics", "").body, "\nvkquant_"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		f.t.Fatalf("there is no metric %s", series)
	}
	return int(value)
}

// rigged is a model whose Generate a test can interfere with.
type rigged struct {
	*model.Model
	mu sync.Mutex
	// fault is what every call gives, at its next text if it has begun.
	fault error
	// each is called with the text of a reply, and returns what to stream instead.
	each func(ctx context.Context, text string) string
}

func (r *rigged) setFault(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = err
}

func (r *rigged) Generate(ctx context.Context, req model.Request) (model.Reply, error) {
	fault := func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.fault
	}
	if err := fault(); err != nil {
		return model.Reply{PromptTokens: []int{bos}}, err
	}
	if stream := req.Stream; stream != nil && r.each != nil {
		req.Stream = func(text string) error {
			if text = r.each(ctx, text); fault() != nil {
				return fault()
			}
			return stream(text)
		}
	}
	return r.Model.Generate(ctx, req)
}

// gated returns a model that streams a piece of text for each value sent on the gate, and freely once that is closed.
func gated(t *testing.T) (*rigged, chan struct{}) {
	gate := make(chan struct{})
	return &rigged{Model: loadModel(t, llama, model.Options{}), each: func(ctx context.Context, text string) string {
		select {
		case <-gate:
		case <-ctx.Done():
		}
		return text
	}}, gate
}
