package model

import (
	"encoding/json"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
)

const miniLM = "sentence-transformers/all-MiniLM-L6-v2"

// encoderOracle is what tools/oracles/encoder_cases.py wrote.
type encoderOracle struct {
	IDs, Types       []int
	Texts, RealTexts []string
	Cases            map[string]keys
	results          map[string][]float32
}

func readEncoderOracle(t *testing.T) (o encoderOracle) {
	t.Helper()
	must(t, textfile.ReadJSON(testenv.Data(t, "encoders/cases.json"), &o))
	o.results = readFloats(t, testenv.Data(t, "encoders/results.safetensors"))
	return o
}

// encoderFolder copies the small BERT with some files replaced, and those whose content is nil removed.
func encoderFolder(t *testing.T, config, files keys) string {
	t.Helper()
	dir := folder(t, "../encoders/bert", config)
	for name, content := range files {
		data, err := json.Marshal(content)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		if content == nil {
			must(t, os.Remove(filepath.Join(dir, name)))
		}
	}
	return dir
}

func embedAll(t *testing.T, m *Model, texts []string) (all []float32) {
	t.Helper()
	for _, text := range texts {
		vector, err := m.Embed(t.Context(), text)
		must(t, err)
		all = append(all, vector...)
	}
	return all
}

func TestEncoderAgreesWithTransformers(t *testing.T) {
	o := readEncoderOracle(t)
	onEachDevice(t, func(t *testing.T, device string) {
		m := load(t, encoderFolder(t, nil, nil), Options{Device: device, Scheme: exact})
		var wg sync.WaitGroup
		for range 3 { // each in pages of its own
			wg.Go(func() {
				if got, err := m.HiddenStates(t.Context(), o.IDs, o.Types); err != nil {
					t.Error(err)
				} else {
					atLeast(t, sqnr(t, got, o.results["hidden"]), smallFloor)
				}
			})
		}
		wg.Wait()
	})
}

func TestEncoderUnderItsFirstNames(t *testing.T) {
	o, dir := readEncoderOracle(t), encoderFolder(t, keys{"architectures": []string{"BertForMaskedLM"}}, nil)
	editTensors(t, dir, func(all tensors) {
		old, rename := maps.Clone(all), strings.NewReplacer("LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta")
		clear(all)
		for name, entry := range old {
			all["bert."+rename.Replace(name)] = entry
		}
		all["cls.predictions.bias"], all["bert.embeddings.position_ids"] = old["pooler.dense.bias"], old["pooler.dense.bias"]
	})
	got, err := load(t, dir, Options{}).HiddenStates(t.Context(), o.IDs, o.Types)
	must(t, err)
	atLeast(t, sqnr(t, got, o.results["hidden"]), 50)
}

func TestEmbedFollowsTheModules(t *testing.T) {
	o := readEncoderOracle(t)
	for name, files := range o.Cases {
		t.Run(name, func(t *testing.T) {
			log := &logbook{}
			m := load(t, encoderFolder(t, nil, files), Options{Scheme: exact, Logger: slog.New(log)})
			atLeast(t, sqnr(t, embedAll(t, m, o.Texts), o.results[name]), smallFloor)
			if len(log.warnings) != 1 || !strings.Contains(log.warnings[0], "were left out") {
				t.Errorf("one text is too long, and the warnings are %q", log.warnings)
			}
		})
	}
}

func TestEmbedAgreesWithSentenceTransformers(t *testing.T) {
	o := readEncoderOracle(t)
	onEachDeviceIfLong(t, func(t *testing.T, device string) {
		texts := o.RealTexts
		if device != "cpu" {
			texts = texts[:3] // the last is long, and draws a warning
		}
		got := embedAll(t, load(t, miniLM, Options{Device: device, Scheme: exact}), texts)
		atLeast(t, sqnr(t, got, o.results[miniLM][:384*len(texts)]), smallFloor)
	})
	for scheme, floor := range map[string]float64{"int8,act=none": 25, "fp8": 15, "int4": 10} {
		t.Run(scheme, func(t *testing.T) {
			atLeast(t, sqnr(t, embedAll(t, load(t, miniLM, Options{Scheme: scheme}), o.RealTexts), o.results[miniLM]), floor)
		})
	}
}

func TestBadEncodersAreRefusedByName(t *testing.T) {
	const pooling = "1_Pooling/config.json"
	modules := func(kinds ...string) (list []keys) {
		for _, kind := range kinds {
			list = append(list, keys{"type": "sentence_transformers.models." + kind, "path": map[string]string{"Pooling": "1_Pooling"}[kind]})
		}
		return list
	}
	for want, files := range map[string]keys{
		"modules.json: module 2 is sentence_transformers.models.Dense": {"modules.json": modules("Transformer", "Pooling", "Dense")},
		"modules.json: there is no Pooling":                            {"modules.json": modules("Transformer")},
		"there is no " + pooling:                                       {pooling: nil},
		"pooling_mode is max":                                          {pooling: keys{"pooling_mode": "max"}},
		"pooling_mode is cls and mean":                                 {pooling: keys{"pooling_mode": []string{"cls", "mean"}}},
		"pooling_mode_lasttoken":                                       {pooling: keys{"pooling_mode_lasttoken": true}},
		"max_seq_length must be positive":                              {"sentence_bert_config.json": keys{"max_seq_length": 0}},
		`default_prompt_name is "q"`:                                   {"config_sentence_transformers.json": keys{"default_prompt_name": "q"}},
		"vocab.txt should have a token on each line":                   {"vocab.txt": "[UNK]\r[CLS]\r"},
		"has no tokenizer.json, and its tokenizer.model cannot":        {"vocab.txt": nil, "tokenizer.model": "x"},
	} {
		_, err := load(t, encoderFolder(t, nil, files), Options{}).Embed(t.Context(), "a")
		wantError(t, err, want)
	}
	for want, config := range map[string]keys{
		"position_embedding_type":       {"position_embedding_type": "relative_key"},
		"is_decoder":                    {"is_decoder": true},
		"BertForSequenceClassification": {"architectures": []string{"BertForSequenceClassification"}},
		"(type_vocab_size, hidden_size": {"type_vocab_size": 3},
	} {
		_, err := Describe(t.Context(), encoderFolder(t, config, nil), Options{})
		wantError(t, err, "config.json", want)
	}
}

func TestEachKindOfModelRefusesTheOthersWork(t *testing.T) {
	ctx, dir := t.Context(), encoderFolder(t, nil, nil)
	m := load(t, dir, Options{Context: 20})
	_, err := m.Generate(ctx, Request{Prompt: "a"})
	wantError(t, err, "is an encoder", "embed")
	wantError(t, m.Logits(ctx, []int{1}, func(int, []float32) error { return nil }), "is an encoder")
	_, err = Evaluate(ctx, dir, strings.Repeat("the sky ", 50), EvalOptions{Options: Options{Device: "cpu"}})
	wantError(t, err, "is an encoder")
	_, err = m.Bench(ctx, BenchOptions{Decode: 1, Repeats: 1})
	wantError(t, err, "encoder", "must be 0")
	_, err = m.Compare(ctx, CompareOptions{Decode: 1})
	wantError(t, err, "encoder", "must be 0")
	_, err = m.HiddenStates(ctx, []int{1, 2}, []int{0, 2})
	wantError(t, err, "type_vocab_size")
	_, err = m.HiddenStates(ctx, []int{1, 2}, []int{0})
	wantError(t, err, "1 token types for 2")
	_, err = m.HiddenStates(ctx, slices.Repeat([]int{1}, 21), nil)
	wantError(t, err, "raise the context, up to 40")

	_, err = load(t, "random:tiny", Options{}).Embed(ctx, "a")
	wantError(t, err, "is a language model")
}

func TestAnEncoderInGGUF(t *testing.T) {
	o, m := readEncoderOracle(t), load(t, ggufPath(t, "bert"), Options{Scheme: exact})
	got, err := m.HiddenStates(t.Context(), o.IDs, o.Types)
	must(t, err)
	atLeast(t, sqnr(t, got, o.results["hidden"]), smallFloor)
	atLeast(t, sqnr(t, embedAll(t, m, o.Texts[:1]), o.results["mean, normalized"][:m.info.Width]), smallFloor)
}
