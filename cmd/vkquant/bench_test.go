package main

import "testing"

func TestBenchAtADepth(t *testing.T) {
	got := decode[object](t, "", "bench", "random:tiny", "-t", "1", "-p", "3", "-n", "4", "-r", "2", "--depth", "40")
	if got["depth"] != 40.0 || got["prefill_tokens_per_s"] == nil || got["decode_tokens_per_s"] == nil {
		t.Errorf("got %v", got)
	}
}
