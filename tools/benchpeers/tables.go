package main

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

//go:embed gemm_torch.py
var gemmScript string

var (
	promptAndReply = work{prefill: 512, decode: 128}
	ownSchemes     = []string{"int8", "int4", "fp8", "int2", "int3", "int5", "int6"}
)

func (b *bench) row(cells ...any) {
	for _, cell := range cells {
		fmt.Fprintf(b.out, "| %v ", cell)
	}
	fmt.Fprintln(b.out, "|")
}

func (b *bench) table(caption string, heads ...any) {
	fmt.Fprintf(b.out, "\n%s\n\n", caption)
	b.row(heads...)
	fmt.Fprintln(b.out, strings.Repeat("|---", len(heads))+"|")
}

// times rounds down, so that a ratio that misses its target never reads as if it met it.
func times(ratio float64) string { return fmt.Sprintf("%.2f×", math.Floor(ratio*100+1e-9)/100) }

func met(ok bool) string {
	if ok {
		return "yes"
	}
	return "**no**"
}

// verdict returns the cells Ratio, Target and Met.
func verdict(ratio, target float64) []any {
	return []any{times(ratio), fmt.Sprintf("%g×", target), met(ratio >= target)}
}

func (b *bench) printHeading(ctx context.Context) error {
	var devices []struct {
		ID, Name string
		Tiers    []string
	}
	if err := b.query(ctx, &devices, []string{b.vkquant, "devices", "--json"}); err != nil {
		return err
	}
	var text string
	for _, d := range devices {
		if d.ID == "cpu" && len(d.Tiers) > 0 {
			text = fmt.Sprintf("%s, %d threads. vkquant's tier is `%s`", d.Name, b.threads, cmp.Or(b.tier, d.Tiers[0]))
		}
	}
	// The best of several, since one that is too low would flatter every share.
	for range b.rounds {
		var op opSpeed
		if err := b.query(ctx, &op, b.ours("bench", "op:linear,m=1,n=64,k=64", "-q", "f32", "-r", "1")); err != nil {
			return err
		}
		b.bandwidth = max(b.bandwidth, op.Ceilings.Bandwidth)
	}
	if text == "" || b.bandwidth <= 0 {
		return fmt.Errorf("%s did not describe the processor", b.vkquant)
	}
	text += fmt.Sprintf(", and it measures %.1f GB/s of memory bandwidth.", b.bandwidth/1e9)
	if b.llama != "" && len(b.files) > 0 {
		var tests []llamaTest
		if err := b.query(ctx, &tests, b.peer(smallest(b.files).Name, work{prefill: 1}, "--no-warmup")); err != nil {
			return err
		}
		if len(tests) == 0 {
			return fmt.Errorf("%s ran no test", b.llama)
		}
		text += fmt.Sprintf(" llama.cpp is build %s.", tests[0].Build)
	}
	fmt.Fprintf(b.out, "%s\nFigures are medians of interleaved runs, with their range. A ratio above 1 is in vkquant's favour.\n", text)
	return nil
}

// eachFile goes on past a file that fails.
func (b *bench) eachFile(ctx context.Context, rows func(subject) error) (err error) {
	for _, file := range b.files {
		if ctx.Err() == nil {
			err = errors.Join(err, rows(file))
		}
	}
	return err
}

func (b *bench) rates(ctx context.Context) error {
	return b.againstPeer(ctx, promptAndReply, b.rounds)
}

func (b *bench) deepDecode(ctx context.Context) error {
	return b.againstPeer(ctx, work{decode: 32, depth: b.depth}, b.depthRounds)
}

func (b *bench) againstPeer(ctx context.Context, w work, rounds int) error {
	if !slices.ContainsFunc(b.files, func(f subject) bool { return f.holds(w) }) {
		return fmt.Errorf("no file has a context of %d tokens", w.depth+max(w.prefill, w.decode))
	}
	flash, err := b.flashFor(ctx, w)
	if err != nil {
		return err
	}
	var settings []string
	for i, part := range w.parts() {
		settings = append(settings, fmt.Sprintf("%s for %s", flash[i], part.title()))
	}
	b.table(fmt.Sprintf("Tokens/s; rounds: %d. llama.cpp's flash attention is %s.", rounds, strings.Join(settings, ", and ")),
		"File", "Work", "vkquant", "llama.cpp", "Share of bandwidth", "Ratio", "Target", "Met")
	return b.eachFile(ctx, func(file subject) error {
		if !file.holds(w) {
			fmt.Fprintf(b.log, "  %s is left out: its context is %d tokens\n", file.title(), file.MaxContext)
			return nil
		}
		results, err := b.interleave(file.title(), rounds, b.ourRates(ctx, "vkquant", w, file.Name), b.bestPeer(ctx, file.Name, w, flash))
		if err != nil {
			return err
		}
		for i, part := range w.parts() {
			b.rateRow(file, part, results[0][i], results[1][i])
		}
		return nil
	})
}

func (w work) title() string {
	switch {
	case w.prefill > 0:
		return fmt.Sprintf("prefill %d", w.prefill)
	case w.depth > 0:
		return fmt.Sprintf("decode %d at depth %d", w.decode, w.depth)
	}
	return fmt.Sprintf("decode %d", w.decode)
}

func (b *bench) rateRow(file subject, w work, ours, peer samples) {
	ratio, share := ours.median()/peer.median(), ours.median()*file.bytesPerToken(w)/b.bandwidth
	cells := []any{file.title(), w.title(), ours, peer}
	percent := fmt.Sprintf("%.0f%%", math.Floor(100*share))
	switch {
	case w.prefill > 0:
		b.row(slices.Concat(cells, []any{""}, verdict(ratio, 1.5))...)
	case w.depth > 0:
		b.row(slices.Concat(cells, []any{percent}, verdict(ratio, 1.1))...)
	default:
		b.row(append(cells, percent, times(ratio), "1.2× or 90%", met(ratio >= 1.2 || share >= 0.9))...)
	}
}

func (b *bench) start(ctx context.Context) error {
	b.table(fmt.Sprintf("Start to first token: milliseconds of a whole process on a short prompt, with the file in the page cache; rounds: %d.", b.rounds),
		"File", "vkquant", "llama.cpp", "Ratio", "Target", "Met")
	return b.eachFile(ctx, func(file subject) error {
		// This run counts the prompt's tokens, and brings the file into memory.
		var reply struct {
			Prompt []int `json:"prompt_tokens"`
		}
		ours := b.ours("run", file.Name, "--raw", "-n", "1", "-p", "The capital of France is")
		if err := b.query(ctx, &reply, ours); err != nil {
			return err
		}
		peer := b.peer(file.Name, work{prefill: len(reply.Prompt)}, "--no-warmup", "-fa", cmp.Or(b.flash, b.bestFlash[promptAndReply.parts()[0]], "auto"))
		r, err := b.interleave(file.title(), b.rounds, b.wallTime(ctx, "vkquant", ours), b.wallTime(ctx, "llama.cpp", peer))
		if err == nil {
			b.row(append([]any{file.title(), r[0][0], r[1][0]}, verdict(r[1][0].median()/r[0][0].median(), 1)...)...)
		}
		return err
	})
}

func (b *bench) gemm(ctx context.Context) error {
	var op opSpeed
	var version string
	gigaflops := func(name string, argv ...string) contender {
		return contender{name, func() ([]float64, error) {
			op = opSpeed{}
			err := b.query(ctx, &op, argv)
			if version = cmp.Or(op.Torch, version); err == nil && op.Rate <= 0 {
				err = fmt.Errorf("%s left out a rate", name)
			}
			return []float64{op.Rate / 1e9}, err
		}}
	}
	const size, repeats = "1024", "20"
	r, err := b.interleave("gemm", b.rounds,
		gigaflops("vkquant", b.ours("bench", fmt.Sprintf("op:linear,m=%s,n=%[1]s,k=%[1]s", size), "-q", "f32", "-r", repeats)...),
		gigaflops("PyTorch", b.python, "-c", gemmScript, size, strconv.Itoa(b.threads), repeats))
	if err != nil {
		return err
	}
	b.table(fmt.Sprintf("GFLOP/s; rounds: %d.", b.rounds), "Work", "vkquant", "PyTorch "+version, "Ratio", "Target", "Met")
	b.row(append([]any{"f32 GEMM, " + size + "³", r[0][0], r[1][0]}, verdict(r[0][0].median()/r[1][0].median(), 0.8)...)...)
	return nil
}

// schemes runs the files that match the model again, so that every ratio is of runs from the same rounds.
func (b *bench) schemes(ctx context.Context) error {
	model, err := b.describe(ctx, b.model)
	if err != nil {
		return err
	}
	var contenders []contender
	for _, scheme := range ownSchemes {
		contenders = append(contenders, b.ourRates(ctx, scheme, promptAndReply, b.model, "-q", scheme))
	}
	twins := map[string]int{}
	for _, scheme := range []string{"int8", "int4"} {
		// These are the formats of Q8_0 and Q4_0. A converter may add a small tensor, such as RoPE's factors.
		if i := slices.IndexFunc(b.files, func(f subject) bool {
			return f.mostly(scheme+",group=32,sym,scale=f16") && math.Abs(f.Parameters/model.Parameters-1) < 1e-3
		}); i >= 0 {
			twins[scheme] = len(contenders)
			contenders = append(contenders, b.ourRates(ctx, b.files[i].title(), promptAndReply, b.files[i].Name))
		}
	}
	r, err := b.interleave(b.model, b.rounds, contenders...)
	if err != nil {
		return err
	}
	b.table(fmt.Sprintf("vkquant's own schemes on `%s`, in tokens/s; rounds: %d.", b.model, b.rounds),
		"Scheme", "Work", "vkquant", "Against vkquant on", "Its rate", "Ratio", "Target", "Met")
	for i, scheme := range ownSchemes {
		for j, part := range promptAndReply.parts() {
			cells := []any{scheme, part.title(), r[i][j]}
			base, hasTwin := twins[scheme] // or else int8, the first
			ratio, against := r[i][j].median()/r[base][j].median(), []any{contenders[base].name, r[base][j]}
			switch {
			case base == i:
				b.row(append(cells, "", "", "", "", "")...)
			case !hasTwin && (part.prefill > 0 || scheme == "int4"):
				b.row(slices.Concat(cells, against, []any{times(ratio), "", ""})...)
			case scheme == "fp8":
				b.row(slices.Concat(cells, against, verdict(ratio, 0.9))...)
			default:
				b.row(slices.Concat(cells, against, verdict(ratio, 1))...)
			}
		}
	}
	return nil
}
