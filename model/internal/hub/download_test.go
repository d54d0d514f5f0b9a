package hub

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// sendPart announces the whole file and sends 4,000 bytes of it.
func sendPart(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", strconv.Itoa(len(weights())))
	_, _ = io.WriteString(w, weights()[:4000])
	_ = http.NewResponseController(w).Flush()
}

func sendPartAndStall(w http.ResponseWriter, r *http.Request) {
	sendPart(w, r)
	<-r.Context().Done()
}

func send(content string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, content) }
}

func TestRecovery(t *testing.T) {
	for name, c := range map[string]struct {
		first    http.HandlerFunc
		requests string
	}{
		"broken":  {sendPart, "GET, GET bytes=4000-"},
		"stalled": {sendPartAndStall, "GET, GET bytes=4000-"},
		"busy":    {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) }, "GET, GET"},
		"damaged": {send(strings.Repeat("x", len(weights()))), "GET, GET"},
		"long":    {send(weights() + "x"), "GET, GET"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			t.Setenv("HF_HUB_ETAG_TIMEOUT", "60")
			if name == "stalled" {
				t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
			}
			h.onGet(1, c.first)
			wantFile(t, open(t, "org/repo"), weightsName, weights())
			if got := h.take(); got != "HEAD, HEAD, "+c.requests {
				t.Errorf("requests: %s", got)
			}
		})
	}
}

func TestDamagedFileIsNeverCached(t *testing.T) {
	h := newHub(t)
	h.onGet(attempts, send(strings.Repeat("x", len(weights()))))
	repo := open(t, "org/repo")
	_, err := repo.File(t.Context(), weightsName)
	wantLine(t, err, weightsName, "SHA-256")
	wantFile(t, repo, weightsName, weights())
}

func TestCancelThenResume(t *testing.T) {
	for ignoresRange, wantStart := range map[int]int64{0: 4000, 1: 0} {
		h := newHub(t)
		h.onGet(1, sendPartAndStall)
		ctx, cancel := context.WithCancel(t.Context())
		var seen []Progress
		repo, err := Open(ctx, "org/repo", Options{Progress: func(p Progress) {
			if seen = append(seen, p); p.Done == 4000 {
				cancel()
			}
		}})
		must(t, err)
		if _, err := repo.Weights(ctx); !errors.Is(err, context.Canceled) {
			t.Fatalf("cancelled: %v", err)
		}
		seen = nil
		h.onGet(ignoresRange, send(weights()))
		wantFile(t, repo, weightsName, weights())
		if seen[0].Done != wantStart || seen[len(seen)-1] != (Progress{weightsName, 10000, 10000}) {
			t.Errorf("progress: %v", seen)
		}
	}
}

func TestConcurrentDownloadsShareOne(t *testing.T) {
	h := newHub(t)
	var wg sync.WaitGroup
	for range 6 {
		repo := open(t, "org/repo")
		wg.Go(func() { wantFile(t, repo, weightsName, weights()) })
	}
	wg.Wait()
	if got := h.take(); strings.Count(got, "GET") != 1 {
		t.Errorf("requests: %s", got)
	}
}
