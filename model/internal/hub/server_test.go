package hub

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	weightsName = "model.safetensors"
	commitA     = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
	commitB     = "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"
)

func weights() string              { return strings.Repeat("0123456789", 1000) }
func etagOf(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

// fakeHub serves org/repo as a plain mirror does: only HEAD carries the commit and ETag, and a 404 is bare.
type fakeHub struct {
	*httptest.Server
	cacheDir string

	mu       sync.Mutex
	main     string
	commits  map[string]map[string]string
	requests []string
	// intercept may answer in the hub's place.
	intercept func(w http.ResponseWriter, r *http.Request) bool
}

func newHub(t *testing.T) *fakeHub {
	h := &fakeHub{cacheDir: t.TempDir(), main: commitA, commits: map[string]map[string]string{
		commitA: {"config.json": "old", "sub/a b#.txt": "nested", weightsName: weights()},
		commitB: {"config.json": "new", weightsName: weights()},
	}}
	h.Server = httptest.NewServer(h)
	t.Cleanup(h.Close)
	for _, key := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
		"HUGGINGFACE_HUB_CACHE", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT"} {
		t.Setenv(key, "")
	}
	t.Setenv("HF_ENDPOINT", h.URL+"/")
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_HUB_CACHE", h.cacheDir)
	return h
}

func (h *fakeHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	h.requests = append(h.requests, strings.TrimSpace(r.Method+" "+r.Header.Get("Range")))
	main, intercept := h.main, h.intercept
	h.mu.Unlock()
	if intercept != nil && intercept(w, r) {
		return
	}
	if strings.HasPrefix(r.URL.Path, "/api/models/org/repo/") {
		var files []string
		for name := range h.commits[main] {
			files = append(files, fmt.Sprintf(`{"rfilename":%q}`, name))
		}
		fmt.Fprintf(w, `{"sha":%q,"siblings":[%s]}`, main, strings.Join(files, ","))
		return
	}
	commit, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/org/repo/resolve/"), "/")
	if commit == "main" {
		commit = main
	}
	content, ok := h.commits[commit][name]
	if !ok {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	if r.Method == http.MethodHead {
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("ETag", `W/"`+etagOf(content)+`"`)
	}
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
}

// onGet answers the first n downloads with serve.
func (h *fakeHub) onGet(n int, serve http.HandlerFunc) {
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		h.mu.Lock()
		mine := r.Method == http.MethodGet && n > 0
		if mine {
			n--
		}
		h.mu.Unlock()
		if mine {
			serve(w, r)
		}
		return mine
	}
}

// take returns the methods and ranges asked for since the last call.
func (h *fakeHub) take() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	requests := strings.Join(h.requests, ", ")
	h.requests = nil
	return requests
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, name string) *Repo {
	t.Helper()
	repo, err := Open(t.Context(), name, Options{})
	must(t, err)
	return repo
}

func wantFile(t *testing.T, repo *Repo, name, want string) {
	t.Helper()
	path, err := repo.File(t.Context(), name)
	if err != nil {
		t.Error(err)
	} else if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %.20q (%d bytes), %v", name, got, len(got), err)
	}
}

func wantLine(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, part)
		}
	}
}
