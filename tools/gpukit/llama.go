package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// llamaTest is a line of llama-bench's output.
type llamaTest struct {
	Backends string  `json:"backends"`
	GPUs     string  `json:"gpu_info"`
	Prompt   int     `json:"n_prompt"`
	Rate     float64 `json:"avg_ts"`
}

// ranOn guards the ratios against a llama-bench that fell back to the CPU or took another card.
func (t llamaTest) ranOn(d device) bool {
	return strings.Contains(t.Backends, "Vulkan") && strings.Contains(t.GPUs, d.Name)
}

// findLlama returns the llama-bench to run, and its environment.
func (k *kit) findLlama() (program string, env []string, err error) {
	env = slices.Concat(k.env, []string{"GGML_VK_VISIBLE_DEVICES=" + strings.TrimPrefix(k.Device.ID, "gpu:")})
	if k.llama != "" {
		program, err = exec.LookPath(k.llama)
		return program, env, err
	}
	if program, err = exec.LookPath(filepath.Join(k.dir, "llama", "bin", "llama-bench")); err == nil {
		return program, append(env, searchPath(env, filepath.Join(k.dir, "llama", "lib"))), nil
	}
	if program, err = exec.LookPath("llama-bench"); err != nil {
		err = absent("there is no llama-bench: name one with -llama-bench")
	}
	return program, env, err
}

func (k *kit) llamaBench(t blockType, limit time.Duration) step {
	return step{"llama-bench " + t.name, limit, func(ctx context.Context) (output, error) {
		program, env, err := k.findLlama()
		if err != nil {
			return output{}, err
		}
		m := k.shape
		if m.Family != "llama" {
			return output{}, absent("the kit writes GGUF files of Llama's shapes only")
		}
		path := filepath.Join(k.scratch, t.name+".gguf")
		defer os.Remove(path)
		if err := writeGGUF(ctx, path, m, t); err != nil {
			return output{}, fmt.Errorf("writing the model, in a folder that TMPDIR chooses: %w", err)
		}
		// With flash attention and without, since which is faster depends on the card. The table takes the better.
		z := k.sizes()
		out, err := command(ctx, env, program, "-m", path, "-p", strconv.Itoa(z.Prefill), "-n", strconv.Itoa(z.Decode),
			"-ngl", "999", "-fa", "1,0", "-r", "3", "-o", "jsonl")
		if err == nil && !last[llamaTest](out.Values).ranOn(k.Device) {
			err = errors.New("it did not run on " + k.Device.Name + " through Vulkan")
		}
		return out, err
	}}
}
