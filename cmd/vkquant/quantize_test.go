package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
)

func TestQuantizeWritesWhatRunReads(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "my model")
	saved := decode[struct {
		Scheme string
		Method string `json:"quant_method"`
		Files  []string
	}](t, "", "quantize", "llama", "-q", "int4", "-o", dir+"/")
	if saved.Method != "compressed-tensors" || !slices.Contains(saved.Files, "tokenizer.json") {
		t.Errorf("got %+v", saved)
	}
	got, want := decode[reply](t, "", "run", dir, "-p", "Hi", "-n", "8"), decode[reply](t, "", "run", "llama", "-q", saved.Scheme, "-p", "Hi", "-n", "8")
	if got.Scheme != want.Scheme || !slices.Equal(got.Tokens, want.Tokens) || !slices.Equal(got.PromptTokens, want.PromptTokens) {
		t.Errorf("the folder gives %+v, want %+v", got, want)
	}
	r := succeed(t, "", "quantize", "llama", "-q", "e5m2", "-o", dir)
	if said := strings.Join(r.stderr, "\n"); !strings.Contains(r.stdout, "e5m2,row") || !strings.Contains(said, "only vkquant") || !strings.Contains(said, "replaced") {
		t.Errorf("got %+v", r)
	}
}

func TestCalibrationFilesAsUsersSaveThem(t *testing.T) {
	const text = "Öl für 5 €.\nA second line.\n"
	temp := t.TempDir()
	weights := func(name string) string {
		out := filepath.Join(temp, "out")
		succeed(t, "", "quantize", "llama", "-q", "int4", "--method", "GPTQ", "--calibration", filepath.Join(temp, name), "-o", out)
		data, err := os.ReadFile(filepath.Join(out, "model.safetensors"))
		must(t, err)
		return string(data)
	}
	windows := "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")
	for name, data := range map[string][]byte{
		"clean": []byte(text), "windows": []byte(windows), "utf16": codec.Bytes(utf16.Encode([]rune(windows))), "other": []byte(text + text[4:]),
	} {
		must(t, os.WriteFile(filepath.Join(temp, name), data, 0o600))
	}
	if want := weights("clean"); weights("windows") != want || weights("utf16") != want || weights("other") == want {
		t.Error("the weights should follow the text, and not how it was saved")
	}

	ids := func(name string, values ...int64) safetensors.Tensor {
		return safetensors.Tensor{Name: name, DType: "I64", Shape: []int{1, len(values)}, Data: codec.Bytes(values)}
	}
	must(t, safetensors.Write(filepath.Join(temp, "ids.safetensors"), []safetensors.Tensor{ids("input_ids", 5, 9, 70)}, nil))
	must(t, safetensors.Write(filepath.Join(temp, "padded"), []safetensors.Tensor{ids("input_ids", 0, 5, 9, 70), ids("attention_mask", 0, 1, 1, 1)}, nil))
	if weights("padded") != weights("ids.safetensors") {
		t.Error("padding changed the weights")
	}
}

func TestEvalCrossesBudgetsAndMethods(t *testing.T) {
	text := filepath.Join(t.TempDir(), "text")
	must(t, os.WriteFile(text, []byte(strings.Repeat("Some text to score. ", 9)), 0o600))
	rows := decode[[]struct {
		Method string
		Bits   float64 `json:"bit_budget"`
		Used   float64 `json:"bits_per_weight"`
	}](t, "", "eval", "llama", "--text", text, "--calibration", text, "--context", "32", "--bits", "4", "--bits", "6", "--method", "search", "--method", "gptq")
	if len(rows) != 4 {
		t.Fatalf("got %+v", rows)
	}
	for i, row := range rows {
		if row.Method != []string{"search", "gptq"}[i%2] || row.Bits != float64(4+i/2*2) || row.Used > row.Bits || row.Used < row.Bits-0.1 {
			t.Errorf("row %d is %+v", i, row)
		}
	}
}
