package hub

import (
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

func TestLayoutAndWarmCache(t *testing.T) {
	h := newHub(t)
	load := func(name string) {
		repo := open(t, name)
		wantFile(t, repo, "sub/a b#.txt", "nested")
		if _, err := repo.File(t.Context(), "absent.json"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("absent file: %v", err)
		}
		_, err := repo.Weights(t.Context())
		must(t, err)
	}
	load("org/repo")
	for name, want := range map[string]string{
		"refs/main":                                commitA,
		"blobs/" + etagOf("nested"):                "nested",
		"snapshots/" + commitA + "/" + weightsName: weights(),
		".no_exist/" + commitA + "/absent.json":    "",
	} {
		if got, err := os.ReadFile(filepath.Join(h.cacheDir, "models--org--repo", name)); err != nil || string(got) != want {
			t.Errorf("%s: %.20q, %v", name, got, err)
		}
	}
	h.take()
	load("org/repo")
	if got := h.take(); got != "HEAD" {
		t.Errorf("a warm cache cost %q", got)
	}
	load("org/repo@" + commitA)
	t.Setenv("HF_HUB_OFFLINE", "true")
	load("org/repo")
	if got := h.take(); got != "" {
		t.Errorf("a pinned commit and offline mode cost %q", got)
	}
	_, err := open(t, "org/repo").File(t.Context(), "config.json")
	wantLine(t, err, "config.json", "HF_HUB_OFFLINE")
	_, err = Open(t.Context(), "org/other", Options{})
	wantLine(t, err, "org/other", "HF_HUB_OFFLINE", h.cacheDir)

	t.Setenv("HF_HUB_OFFLINE", "0")
	h.Close()
	load("org/repo")
	_, err = Open(t.Context(), "org/other", Options{})
	wantLine(t, err, "org/other", "cannot reach")
}

func TestBranchMoves(t *testing.T) {
	h := newHub(t)
	before := open(t, "org/repo")
	wantFile(t, before, weightsName, weights())
	h.main = commitB
	wantFile(t, before, "config.json", "old")
	h.take()
	after := open(t, "org/repo")
	wantFile(t, after, weightsName, weights())
	if got := h.take(); got != "HEAD, HEAD" {
		t.Errorf("an unchanged blob cost %q", got)
	}
	wantFile(t, after, "config.json", "new")
	must(t, os.Remove(after.remote.cache.blob(etagOf("new"))))
	wantFile(t, after, "config.json", "new")
	t.Setenv("HF_HUB_OFFLINE", "1")
	wantFile(t, open(t, "org/repo"), "config.json", "new")
}

func TestTokenStaysWithTheEndpoint(t *testing.T) {
	h := newHub(t)
	must(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("\ufeffsaved\r\n"), 0o600))
	cdn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" || r.Method != http.MethodGet {
			t.Errorf("the CDN got %s with %v", r.Method, r.Header)
		}
		_, _ = w.Write([]byte(weights()))
	}))
	defer cdn.Close()
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if got := r.Header.Get("Authorization"); got != "Bearer saved" {
			t.Errorf("the endpoint got the token %q", got)
		}
		w.Header().Set("X-Repo-Commit", commitA)
		w.Header().Set("X-Linked-Etag", `"`+etagOf(weights())+`"`)
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(weights())))
		http.Redirect(w, r, cdn.URL, http.StatusFound)
		return true
	}
	wantFile(t, open(t, "org/repo"), weightsName, weights())
}

func TestRefusals(t *testing.T) {
	h := newHub(t)
	for _, c := range []struct {
		status           int
		key, value, want string
	}{
		{401, "X-Error-Code", "RepoNotFound", "not a folder, nor a model"},
		{403, "X-Error-Code", "", "not a folder, nor a model"},
		{404, "X-Error-Code", "", "not a folder, nor a model"},
		{401, "X-Error-Code", "GatedRepo", "gated"},
		{404, "X-Error-Code", "RevisionNotFound", "no such branch"},
		{200, "X-Repo-Commit", "../../x", "not 40 hex digits"},
		{200, "X-Repo-Commit", "", "HF_ENDPOINT"},
		{200, "ETag", `"../../x"`, "unusable ETag"},
	} {
		h.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
			if c.status == 200 {
				w.Header().Set("X-Repo-Commit", commitA)
			}
			w.Header().Set(c.key, c.value)
			w.WriteHeader(c.status)
			return true
		}
		repo, err := Open(t.Context(), "org/repo", Options{})
		if err == nil {
			_, err = repo.File(t.Context(), "config.json")
		}
		wantLine(t, err, "org/repo", c.want)
	}
	if entries, _ := os.ReadDir(h.cacheDir); len(entries) > 0 {
		t.Errorf("refusals left %v in the cache", entries)
	}
}

func TestNames(t *testing.T) {
	h := newHub(t)
	dir := t.TempDir()
	file := filepath.Join(dir, "model.bin")
	must(t, os.WriteFile(file, []byte("x"), 0o600))
	for name, want := range map[string]string{
		"": "empty", file: "is a file", dir + "x": "no folder", "./models/x": "no folder", "a/b/c": "no folder",
		"a/b/": "no folder", "a/..": "no folder", "org/repo@": "not a branch", "org/repo@../x": "not a branch",
	} {
		_, err := Open(t.Context(), name, Options{})
		wantLine(t, err, want)
	}
	repo := open(t, dir)
	wantFile(t, repo, "model.bin", "x")
	if _, err := repo.File(t.Context(), "config.json"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("absent file: %v", err)
	}
	_, err := repo.File(t.Context(), "../x")
	wantLine(t, err, "not a file inside")
	_, err = repo.Weights(t.Context())
	wantLine(t, err, dir, "model.bin", "pickles")
	if got := h.take(); got != "" {
		t.Errorf("paths cost %q", got)
	}
}

func TestWeights(t *testing.T) {
	const index = weightsName + ".index.json"
	h := newHub(t)
	for want, files := range map[string]map[string]string{
		"":                         {index: `{"weight_map":{"a":"1","b":"2","c":"2"}}`, "1": "one", "2": "two"},
		"has no 2":                 {index: `{"weight_map":{"a":"1","b":"2"}}`, "1": "one"},
		"not a file inside":        {index: `{"weight_map":{"a":"../../1"}}`},
		`only "pytorch_model.bin"`: {"config.json": "{}", "pytorch_model.bin": "x"},
	} {
		t.Setenv("HF_HUB_CACHE", t.TempDir())
		h.commits[commitA] = files
		dir, err := open(t, "org/repo").Weights(t.Context())
		if want == "" {
			if err != nil || !exists(filepath.Join(dir, "1")) || !exists(filepath.Join(dir, "2")) {
				t.Errorf("shards in %s: %v", dir, err)
			}
			continue
		}
		wantLine(t, err, want)
		if errors.Is(err, fs.ErrNotExist) {
			files["2"], files[weightsName] = "two", "late"
			_, err = open(t, "org/repo").Weights(t.Context())
			must(t, err)
		}
	}
}

func TestSettings(t *testing.T) {
	newHub(t)
	home := t.TempDir()
	for key, value := range map[string]string{"HOME": home, "USERPROFILE": home, "XDG_CACHE_HOME": "", "HF_HOME": "", "HF_HUB_CACHE": ""} {
		t.Setenv(key, value)
	}
	for _, step := range [][3]string{
		{"HF_HOME", "", ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", "~/x", "x/huggingface/hub"},
		{"HF_HOME", "~/h\r", "h/hub"},
		{"HF_HUB_CACHE", "~/c", "c"},
	} {
		t.Setenv(step[0], step[1])
		if s, err := readSettings(); err != nil || s.cacheDir != filepath.Join(home, step[2]) {
			t.Errorf("%v: %s, %v", step, s.cacheDir, err)
		}
	}
	for _, key := range []string{"HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_ENDPOINT"} {
		t.Setenv(key, "soon")
		_, err := readSettings()
		wantLine(t, err, key)
	}
}
