package model

import (
	"errors"
	"strings"
	"testing"
)

func TestBenchFillsTheDepthOnce(t *testing.T) {
	m := load(t, "random:tiny", Options{Context: 44})
	s := spyOn(m, 64, false)
	times, err := m.Bench(t.Context(), BenchOptions{Prefill: 4, Decode: 3, Depth: 40, Repeats: 2})
	must(t, err)
	equal(t, []int{len(times.Prefill), len(times.Decode)}, []int{2, 2})
	// Five steps of 8 tokens that read nothing fill the cache. Then come 1+2 prompts, and 2+3+3 tokens.
	equal(t, s.bytesRead, []int{0, 0, 0, 0, 0, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4})

	if _, err := m.Bench(t.Context(), BenchOptions{Decode: 5, Depth: 40, Repeats: 1}); !errors.Is(err, ErrTooLong) {
		t.Errorf("45 tokens in a context of 44 gave %v", err)
	}
	if _, err := m.Bench(t.Context(), BenchOptions{Decode: 1, Depth: -1, Repeats: 1}); err == nil {
		t.Error("a negative depth was accepted")
	}
}

func TestBenchRefusesToTimeARecomputedDepth(t *testing.T) {
	m := load(t, "../testdata/gguf/models/phi3-long.gguf", Options{})
	for depth, refused := range map[int]bool{0: false, 12: false, 13: true, 16: true, 17: false} {
		_, err := m.Bench(t.Context(), BenchOptions{Decode: 4, Depth: depth, Repeats: 1})
		if refused != (err != nil) || refused && !strings.Contains(err.Error(), "past 16 tokens") {
			t.Errorf("depth %d gave %v", depth, err)
		}
	}
}
