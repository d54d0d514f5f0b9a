package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// executor runs a program, and returns its standard output and the wall time of the whole process.
type executor func(ctx context.Context, argv ...string) ([]byte, time.Duration, error)

func execute(ctx context.Context, argv ...string) ([]byte, time.Duration, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	start := time.Now()
	out, err := cmd.Output()
	if err != nil {
		log := strings.TrimSpace(stderr.String())
		err = fmt.Errorf("%.200s: %w: %s", strings.Join(argv, " "), err, log[strings.LastIndexByte(log, '\n')+1:])
	}
	return out, time.Since(start), err
}

// query runs a program and decodes its JSON.
func (b *bench) query(ctx context.Context, into any, argv []string) error {
	out, _, err := b.execute(ctx, argv...)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(out, into); err != nil {
		return fmt.Errorf("reading the output of %s: %w", argv[0], err)
	}
	return nil
}

func (b *bench) ours(args ...string) []string {
	argv := slices.Concat([]string{b.vkquant}, args, []string{"-d", "cpu", "-t", strconv.Itoa(b.threads), "--json"})
	if b.tier != "" {
		argv = append(argv, "--tier", b.tier)
	}
	return argv
}

// work is tokens to time, and how many the cache holds before them.
type work struct{ prefill, decode, depth int }

// args are those that both programs spell alike. At a depth repeats cost little, since the context is filled only once.
func (w work) args() []string {
	repeats := "1"
	if w.depth > 0 {
		repeats = "3"
	}
	return []string{"-p", strconv.Itoa(w.prefill), "-n", strconv.Itoa(w.decode), "-r", repeats}
}

// checked returns the rates that w asks for, prefill first.
func (w work) checked(program string, prefill, decode float64) (rates []float64, err error) {
	if w.prefill > 0 {
		rates = append(rates, prefill)
	}
	if w.decode > 0 {
		rates = append(rates, decode)
	}
	if slices.Min(rates) <= 0 {
		return nil, fmt.Errorf("%s left out a rate", program)
	}
	return rates, nil
}

func (b *bench) ourRates(ctx context.Context, name string, w work, model ...string) contender {
	return contender{name, func() ([]float64, error) {
		var r struct {
			Prefill float64 `json:"prefill_tokens_per_s"`
			Decode  float64 `json:"decode_tokens_per_s"`
		}
		if err := b.query(ctx, &r, b.ours(slices.Concat([]string{"bench"}, model, w.args(), []string{"--depth", strconv.Itoa(w.depth)})...)); err != nil {
			return nil, err
		}
		return w.checked(b.vkquant, r.Prefill, r.Decode)
	}}
}

// llamaTest is an element of llama-bench's output.
type llamaTest struct {
	Build  string  `json:"build_commit"`
	Prompt int     `json:"n_prompt"`
	Rate   float64 `json:"avg_ts"`
}

// peer keeps a build that has a GPU back end on the CPU.
func (b *bench) peer(path string, w work, more ...string) []string {
	return slices.Concat([]string{b.llama, "-m", path, "-dev", "none", "-t", strconv.Itoa(b.threads), "-o", "json", "-d", strconv.Itoa(w.depth)}, w.args(), more)
}

func (b *bench) peerRates(ctx context.Context, path string, w work, flash string) ([]float64, error) {
	var tests []llamaTest
	if err := b.query(ctx, &tests, b.peer(path, w, "-fa", flash)); err != nil {
		return nil, err
	}
	var prefill, decode float64
	for _, t := range tests {
		if t.Prompt > 0 {
			prefill = t.Rate
		} else {
			decode = t.Rate
		}
	}
	return w.checked(b.llama, prefill, decode)
}

// parts splits w into what gives one rate each.
func (w work) parts() []work {
	return slices.DeleteFunc([]work{{prefill: w.prefill, depth: w.depth}, {decode: w.decode, depth: w.depth}}, func(p work) bool { return p.prefill+p.decode == 0 })
}

// flashFor returns the peer's faster setting of flash attention for each part of w. It tries both once, on the smallest
// file that has the context.
func (b *bench) flashFor(ctx context.Context, w work) (settings []string, err error) {
	parts := w.parts()
	if b.flash == "" && b.bestFlash[parts[0]] == "" {
		files := slices.DeleteFunc(slices.Clone(b.files), func(f subject) bool { return !f.holds(w) })
		try := func(flash string) contender {
			return contender{flash, func() ([]float64, error) { return b.peerRates(ctx, smallest(files).Name, w, flash) }}
		}
		results, err := b.interleave("flash attention", 1, try("on"), try("off"))
		if err != nil {
			return nil, err
		}
		for i, part := range parts {
			if b.bestFlash[part] = "on"; results[1][i].median() > results[0][i].median() {
				b.bestFlash[part] = "off"
			}
		}
	}
	for _, part := range parts {
		settings = append(settings, cmp.Or(b.flash, b.bestFlash[part]))
	}
	return settings, nil
}

// bestPeer takes one process for both parts of w, unless they want different settings.
func (b *bench) bestPeer(ctx context.Context, path string, w work, flash []string) contender {
	return contender{"llama.cpp", func() (rates []float64, err error) {
		parts := w.parts()
		if flash[0] == flash[len(flash)-1] {
			parts = []work{w}
		}
		for i, part := range parts {
			more, err := b.peerRates(ctx, path, part, flash[i])
			if err != nil {
				return nil, err
			}
			rates = append(rates, more...)
		}
		return rates, nil
	}}
}

// wallTime times a whole process, in milliseconds.
func (b *bench) wallTime(ctx context.Context, name string, argv []string) contender {
	return contender{name, func() ([]float64, error) {
		_, took, err := b.execute(ctx, argv...)
		return []float64{took.Seconds() * 1e3}, err
	}}
}

// subject is a model as `vkquant info` describes it.
type subject struct {
	Name        string
	Parameters  float64
	Vocabulary  int
	Context     int
	MaxContext  int     `json:"max_context"`
	WeightBytes float64 `json:"weight_bytes"`
	CacheBytes  float64 `json:"cache_bytes"`
	Weights     []weight
}

type weight struct {
	Name, Format string
	Shape        []int
	Bytes        float64
}

func (b *bench) describe(ctx context.Context, name string) (s subject, err error) {
	err = b.query(ctx, &s, []string{b.vkquant, "info", name, "--json"})
	s.Name = name
	return s, err
}

func smallest(files []subject) subject {
	return slices.MinFunc(files, func(a, b subject) int { return cmp.Compare(a.WeightBytes, b.WeightBytes) })
}

func (s subject) title() string { return strings.TrimSuffix(filepath.Base(s.Name), ".gguf") }

func (s subject) holds(w work) bool { return w.depth+max(w.prefill, w.decode) <= s.MaxContext }

// bytesPerToken is what a decode step of w must read, on average: the cache, and the weights but for an embedding
// that is not also the head. It is too much for a model with sliding windows or a table of positions.
func (s subject) bytesPerToken(w work) float64 {
	total := s.WeightBytes + s.CacheBytes/float64(s.Context)*float64(w.depth+w.decode/2)
	untied := slices.ContainsFunc(s.Weights, func(t weight) bool { return t.Name == "head.weight" })
	for _, t := range s.Weights {
		if untied && t.Name == "embed.weight" {
			total -= t.Bytes
		}
	}
	return total
}

// mostly reports whether more than half of the matrices have a format.
func (s subject) mostly(format string) bool {
	lead := 0
	for _, t := range s.Weights {
		if t.Format == format {
			lead++
		} else if len(t.Shape) == 2 {
			lead--
		}
	}
	return lead > 0
}

// opSpeed is the output of `vkquant bench op:`, which gemm_torch.py follows.
type opSpeed struct {
	Rate     float64 `json:"flops_per_s"`
	Torch    string
	Ceilings struct {
		Bandwidth float64 `json:"bytes_per_s"`
	}
}
