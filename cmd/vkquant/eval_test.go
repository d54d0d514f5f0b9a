package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const evalSample = "Öl kostet 5 €.\nThe sky is blue, and the grass is green.\nA third line fills the second chunk.\n"

func evalArgs(more ...string) []string {
	return append([]string{"eval", "llama", "--context", "32"}, more...)
}

func TestEvalJSON(t *testing.T) {
	one := decode[map[string]any](t, evalSample, evalArgs()...)
	if one["kl"] != 0.0 || one["top1_agreement"] != 1.0 || one["perplexity"] != one["base_perplexity"] || one["scored_tokens"] != 45.0 {
		t.Errorf("with no scheme, got %v", one)
	}
	list := decode[[]map[string]any](t, evalSample, evalArgs("-q", "int4", "-q", "fp8", "--text", "-")...)
	if len(list) != 2 || list[1]["base_perplexity"] != one["perplexity"] || list[0]["kl"].(float64) <= list[1]["kl"].(float64) ||
		list[0]["weight_bytes"].(float64) >= list[1]["weight_bytes"].(float64) {
		t.Errorf("with two schemes, got %v", list)
	}
	lone := decode[map[string]any](t, evalSample, "eval", "gpt2", "-q", "int8", "--context", "3", "--chunks", "1")
	if value, ok := lone["kl_stderr"]; !ok || value != nil || lone["kl"] == nil {
		t.Errorf("with one token, got %v", lone)
	}
}

func TestEvalTable(t *testing.T) {
	got := succeed(t, evalSample, evalArgs("-q", "int4", "-q", "bf16")...).stdout
	if !regexp.MustCompile(`(?s)^scheme .*\nbase .* 16\.06 .*\nint4 .*±.*%\nbf16 .* 100\.00%\n\n.*int4,group=32.*tokens scored: 45`).MatchString(got) {
		t.Errorf("got\n%s", got)
	}
}

func TestEvalReadsTextAsPeopleSaveIt(t *testing.T) {
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "text")
		must(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	windows := strings.ReplaceAll(evalSample, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	must(t, err)
	want := succeed(t, evalSample, evalArgs()...).stdout
	for _, text := range []string{"\ufeff" + windows, wide} {
		if got := succeed(t, "", evalArgs("--text", file(text))...).stdout; got != want {
			t.Errorf("%q gave\n%s\nwant\n%s", text, got, want)
		}
	}
	if r := succeed(t, evalSample+"caf\xe9", evalArgs()...); !strings.Contains(r.stderr[0], "line 4") {
		t.Errorf("Latin-1 gave %q", r.stderr)
	}
	for path, part := range map[string]string{file(wide[2:]): "UTF-16", file("\r\n"): "empty", "absent.txt": "no file", "gpt2": "folder"} {
		checkFailure(t, finish(t, command(t, evalArgs("--text", path)...), ""), path, part)
	}
}
