package main

import (
	"encoding/json"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
)

const encoder = "../encoders/bert"

// nearStart checks got against the first values of a tensor in a file.
func nearStart(t *testing.T, got []float32, count int, path, name string) {
	t.Helper()
	f, err := safetensors.Open(path)
	must(t, err)
	defer f.Close()
	entry, _ := f.Tensor(name)
	want := codec.View[float32](slices.Clone(entry.Data))[:count]
	if !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-4 }) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestEmbed(t *testing.T) {
	const text = "The Sky is blue."
	var got struct{ Embedding []float32 }
	must(t, json.Unmarshal([]byte(succeed(t, "", "embed", encoder, "-p", text, "-q", "f32,act=none", "--json").stdout), &got))
	nearStart(t, got.Embedding, 32, testenv.Data(t, "encoders/results.safetensors"), "mean, normalized")
	if given, piped := succeed(t, "", "embed", encoder, "-p", text), succeed(t, "\ufeff"+text+"\r\n", "embed", encoder); given.stdout != piped.stdout || len(strings.Fields(given.stdout)) != 32 {
		t.Errorf("-p gave %q, and a pipe %q", given.stdout, piped.stdout)
	}
	for want, args := range map[string][]string{
		"the text is empty":   {"embed", encoder},
		"is a language model": {"embed", "llama", "-p", "a"},
		"is an encoder":       {"run", encoder, "--chat"},
	} {
		if r := finish(t, command(t, args...), ""); r.status != 2 || !strings.Contains(r.stderr[len(r.stderr)-1], want) {
			t.Errorf("%q gave status %d and %q, want %q", args, r.status, r.stderr, want)
		}
	}
}

func TestInferOnAnEncoder(t *testing.T) {
	var c struct{ IDs, Types []int64 }
	must(t, textfile.ReadJSON(testenv.Data(t, "encoders/cases.json"), &c))
	in, out, shape := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out"), []int{1, len(c.IDs)}
	must(t, safetensors.Write(in, []safetensors.Tensor{
		{Name: "input_ids", DType: "I64", Shape: shape, Data: codec.Bytes(c.IDs)},
		{Name: "token_type_ids", DType: "I64", Shape: shape, Data: codec.Bytes(c.Types)},
	}, nil))
	succeed(t, "", "infer", encoder, "-i", in, "-o", out, "-q", "f32,act=none")
	f, err := safetensors.Open(out)
	must(t, err)
	defer f.Close()
	got, _ := f.Tensor("last_hidden_state")
	nearStart(t, codec.View[float32](slices.Clone(got.Data)), 32*len(c.IDs), testenv.Data(t, "encoders/results.safetensors"), "hidden")
}

func TestOtherCommandsTakeAnEncoder(t *testing.T) {
	for want, args := range map[string][]string{
		`"family":"bert"`:            {"info"},
		`"ok":true`:                  {"compare", "-d", "cpu"},
		`"decode_tokens_per_s":null`: {"bench", "-p", "8", "-r", "1", "-n", "4"},
		`"name":"prefill"`:           {"profile", "-p", "8"},
	} {
		r := succeed(t, "", append(args, encoder, "-q", "int4", "--json")...)
		if !strings.Contains(strings.Join(strings.Fields(r.stdout), ""), want) {
			t.Errorf("%q gave %s", args, r.stdout)
		}
	}
}
