package hub

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// emptyGGUF has no keys and no tensors, and then a megabyte.
func emptyGGUF() string { return "GGUF\x03" + strings.Repeat("\x00", 1<<20) }

func TestChoosingAGGUFFile(t *testing.T) {
	const first, second = "big/m-Q8_0-00001-of-00002.gguf", "big/m-Q8_0-00002-of-00002.gguf"
	several := []string{"m-Q4_0.gguf", "m-Q4_K_M.gguf", first, second, "mmproj-f16.gguf", "README.md"}
	const choices = `; the choices are "` + first + `", "m-Q4_0.gguf", "m-Q4_K_M.gguf"`
	h := newHub(t)
	for _, c := range []struct {
		files            []string
		name, want, fail string
	}{
		{[]string{"config.json", "m.GGUF", "mmproj-f16.gguf", "imatrix.gguf", "._m.GGUF"}, "org/repo", "m.GGUF", ""},
		{[]string{first, second}, "org/repo", first, ""},
		{[]string{weightsName, "m.gguf"}, "org/repo", "", ""},
		{[]string{weightsName, "m.gguf"}, "org/repo:m.gguf", "m.gguf", ""},
		{several, "org/repo@main:" + second, first, ""},
		{several, "org/repo:q4_k_m", "m-Q4_K_M.gguf", ""},
		{several, "org/repo", "", "org/repo has 3 GGUF models; name one, as in org/repo:" + first + choices},
		{several, "org/repo:Q4", "", `no GGUF file has "Q4" in its name` + choices},
		{several, "org/repo:m-Q5_0.gguf", "", "the repository has no m-Q5_0.gguf" + choices},
		{[]string{first}, "org/repo", "", "the repository has no " + second},
		{several, "org/repo:../m.gguf", "", "not a file inside"},
		{several, "org/repo:", "", "not a file inside"},
		{several, "org/repo:model.safetensors", "", "only a GGUF file"},
		{several, "models/m.gguf", "", "there is no file"},
	} {
		t.Setenv("HF_HUB_CACHE", t.TempDir())
		h.commits[commitA] = map[string]string{}
		for _, name := range c.files {
			h.commits[commitA][name] = name
		}
		var got, path string
		repo, err := Open(t.Context(), c.name, Options{})
		if err == nil {
			got, err = repo.GGUF(t.Context())
		}
		if got != "" {
			path, err = repo.Parts(t.Context(), got)
		}
		if c.fail != "" {
			wantLine(t, err, c.fail)
			continue
		}
		if data, _ := os.ReadFile(path); err != nil || got != c.want || string(data) != c.want || got == first && !repo.Has(second) {
			t.Errorf("%s among %q gave %q, holding %q: %v", c.name, c.files, got, data, err)
		}
		t.Setenv("HF_HUB_OFFLINE", "1")
		if h.take(); got != "" {
			if again, err := open(t, c.name).GGUF(t.Context()); again != got || h.take() != "" {
				t.Errorf("offline, %s gave %q: %v", c.name, again, err)
			}
		}
		t.Setenv("HF_HUB_OFFLINE", "")
	}
}

func TestGGUFFilesOnThisMachine(t *testing.T) {
	h, dir := newHub(t), t.TempDir()
	add := func(name string) string {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(emptyGGUF()), 0o600))
		return filepath.Join(dir, name)
	}
	want := func(name, file string) {
		t.Helper()
		if got, err := open(t, name).GGUF(t.Context()); got != file || err != nil {
			t.Errorf("%s gave %q, %v; want %q", name, got, err, file)
		}
	}
	want(dir, "")
	want(add("sha256-0123"), "sha256-0123")
	add("a.gguf")
	want(dir, "a.gguf")
	want(add("b.gguf"), "b.gguf")
	_, err := open(t, dir).GGUF(t.Context())
	wantLine(t, err, dir, "2 GGUF models", `"a.gguf", "b.gguf"`)
	add(weightsName)
	want(dir, "")
	if got := h.take(); got != "" {
		t.Errorf("paths cost %q", got)
	}
}

func TestAHeaderCostsNoDownload(t *testing.T) {
	h := newHub(t)
	h.commits[commitA] = map[string]string{"m.gguf": emptyGGUF(), "page.gguf": "<html>"}
	repo := open(t, "org/repo:m.gguf")
	header, where, err := repo.Header(t.Context(), "m.gguf")
	if entries, _ := os.ReadDir(h.cacheDir); err != nil || header.Metadata == nil || where != "org/repo:m.gguf" || len(entries) > 0 {
		t.Errorf("got %v from %s, with %v in the cache: %v", header, where, entries, err)
	}
	_, _, err = repo.Header(t.Context(), "page.gguf")
	wantLine(t, err, "org/repo:page.gguf", "HTML")
	_, _, err = repo.Header(t.Context(), "n.gguf")
	wantLine(t, err, "has no n.gguf", `"m.gguf"`)
}
