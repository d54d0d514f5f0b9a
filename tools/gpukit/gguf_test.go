package main

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"reflect"
	"testing"
)

// vkquant's reader of GGUF, which is held to llama.cpp's files, must find the model that the file was made from.
func TestTheFileHasTheModelsShape(t *testing.T) {
	dir := t.TempDir()
	vkquant, path := filepath.Join(dir, "vkquant"), filepath.Join(dir, "model.gguf")
	if text, err := exec.Command("go", "build", "-C", "../..", "-o", vkquant, "./cmd/vkquant").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	info := func(model string) shape {
		out, err := command(t.Context(), nil, vkquant, "info", model, "--json")
		check(t, err)
		return last[shape](out.Values)
	}
	want := info("random:tiny")
	for _, blocks := range []blockType{q4_0, q8_0} {
		check(t, writeGGUF(t.Context(), path, want, blocks))
		if got := info(path); len(got.Weights) != 20 || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", blocks.name, got, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := writeGGUF(ctx, path, want, q4_0); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled write gave %v", err)
	}
}
