package tokenizer

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/model/internal/hub"
)

// oracle is a line of testdata/tokenizer/cases.json, which tools/oracles/tokenizer_cases.py writes.
type oracle struct {
	Name string
	// A tokenizer is a repository, or else the file Base with the keys of Patch and Model replaced.
	Repo, Base   string
	Patch, Model map[string]any
	Config       json.RawMessage
	ModelType    string

	Size          int
	Before, After []int
	IDs           [][]int
	Decodes       []struct {
		IDs           []int
		Text, Skipped string
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readOracles(t *testing.T) (texts []string, oracles []oracle) {
	t.Helper()
	must(t, textfile.ReadJSON(testenv.Data(t, "tokenizer/texts.json"), &texts))
	must(t, textfile.ReadJSON(testenv.Data(t, "tokenizer/cases.json"), &oracles))
	return texts, oracles
}

// save writes a file as a Windows editor might.
func save(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(content), "\n", "\r\n")), 0o600))
	return path
}

func (o oracle) load(t *testing.T) (*Tokenizer, error) {
	t.Helper()
	if o.Repo != "" {
		var paths [2]string
		repo, err := hub.Open(t.Context(), o.Repo, hub.Options{})
		for i, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
			if err == nil {
				paths[i], err = repo.File(t.Context(), name)
			}
		}
		if err != nil {
			testenv.Missing(t, "the tokenizer of "+o.Repo, "allow downloads from huggingface.co ("+err.Error()+")")
		}
		return Load(paths[0], paths[1])
	}
	var file map[string]any
	must(t, textfile.ReadJSON(testenv.Data(t, "tokenizer/"+o.Base+".json"), &file))
	maps.Copy(file["model"].(map[string]any), o.Model)
	maps.Copy(file, o.Patch)
	content, err := json.MarshalIndent(file, "", " ")
	must(t, err)
	config := ""
	if o.Config != nil {
		config = save(t, "tokenizer_config.json", o.Config)
	}
	return LoadFor(o.ModelType, save(t, "tokenizer.json", content), config)
}

func loadNamed(t *testing.T, name string) *Tokenizer {
	t.Helper()
	_, oracles := readOracles(t)
	tok, err := oracles[slices.IndexFunc(oracles, func(o oracle) bool { return o.Name == name })].load(t)
	must(t, err)
	return tok
}

func TestAgainstOracles(t *testing.T) {
	texts, oracles := readOracles(t)
	for _, o := range oracles {
		t.Run(o.Name, func(t *testing.T) {
			tok, err := o.load(t)
			must(t, err)
			if tok.Size() != o.Size {
				t.Errorf("size %d, want %d", tok.Size(), o.Size)
			}
			var wg sync.WaitGroup
			for i, text := range texts {
				wg.Go(func() {
					if got := tok.Encode(text, false); !slices.Equal(got, o.IDs[i]) {
						t.Errorf("%q\n got %v\nwant %v", text, got, o.IDs[i])
					} else if got := tok.Encode(text, true); !slices.Equal(got, slices.Concat(o.Before, o.IDs[i], o.After)) {
						t.Errorf("%q with special tokens: %v", text, got)
					}
				})
			}
			wg.Wait()
			for _, d := range o.Decodes {
				if text, skipped := tok.Decode(d.IDs, false), tok.Decode(d.IDs, true); text != d.Text || skipped != d.Skipped {
					t.Errorf("%v\n got %q, %q\nwant %q, %q", d.IDs, text, skipped, d.Text, d.Skipped)
				}
			}
		})
	}
}

func TestVocabTxtAlone(t *testing.T) {
	texts, _ := readOracles(t)
	want := loadNamed(t, "bert")
	path := save(t, "vocab.txt", []byte(strings.Join(want.tokens, " \r\n")+"\n"))
	got, err := Load(path, "")
	must(t, err)
	for _, text := range append(texts, "the [MASK] sky") {
		if a, b := got.Encode(text, true), want.Encode(text, true); !slices.Equal(a, b) {
			t.Errorf("%q\n got %v\nwant %v", text, a, b)
		}
	}
	_, err = Load(path, save(t, "tokenizer_config.json", []byte(`{"tokenizer_class": "BertJapaneseTokenizer"}`)))
	if err == nil || !strings.Contains(err.Error(), "BertJapaneseTokenizer, which needs a tokenizer.json") {
		t.Errorf("another class gave %v", err)
	}
}

func TestStreamGivesEachCharacterOnce(t *testing.T) {
	const text = "Öl für 5 € 🦊"
	for _, name := range []string{"llama3", "llama2", "smollm2", "gpt2"} {
		t.Run(name, func(t *testing.T) {
			tok := loadNamed(t, name)
			ids := tok.Encode(text, true)
			s := tok.NewStream(true)
			for range 2 { // a flushed stream starts afresh
				var chunks []string
				for _, id := range slices.Concat([]int{-1, tok.Size()}, ids) {
					if chunks = append(chunks, s.Next(id)); !utf8.ValidString(chunks[len(chunks)-1]) {
						t.Errorf("a broken character in %q", chunks)
					}
				}
				if rest := s.Flush(); strings.Join(chunks, "") != text || rest != "" || chunks[len(chunks)-1] != "🦊" {
					t.Errorf("chunks %q, then %q", chunks, rest)
				}
			}
			if got := tok.Decode(ids[:len(ids)-1], true); !strings.HasPrefix(got, "Öl für 5 € \ufffd") {
				t.Errorf("cut short: %q", got)
			}
		})
	}
}

func TestOneBOSAfterATemplate(t *testing.T) {
	tok := loadNamed(t, "llama3")
	bos, ok := tok.ID("<s>")
	rendered, plain := tok.Encode("<s>the sky", false), tok.Encode("the sky", true)
	if !ok || !slices.Equal(rendered, plain) || plain[0] != bos || plain[1] == bos {
		t.Errorf("BOS is %d; rendered %v, plain %v", bos, rendered, plain)
	}
}

// Quadratic work on these inputs would outlast the test binary's timeout.
func TestLongRuns(t *testing.T) {
	for _, name := range []string{"llama3", "llama2"} {
		tok := loadNamed(t, name)
		for _, unit := range []string{"the", " "} {
			text := strings.Repeat(unit, 1<<20/len(unit)) + "x"
			if ids := tok.Encode(text, false); len(ids) > len(text)/2 || tok.Decode(ids, false) != text {
				t.Errorf("%s: a run of %q gave %d ids, or did not round-trip", name, unit, len(ids))
			}
		}
	}
}

func TestInvalidUTF8(t *testing.T) {
	tok := loadNamed(t, "llama3")
	if got := tok.Decode(tok.Encode("a\xffb\xe2\x82", false), false); got != "a\ufffdb\ufffd" {
		t.Errorf("got %q", got)
	}
}

func TestBadFiles(t *testing.T) {
	for patch, want := range map[string]string{
		`{"patch":{"model":{"type":"Unigram","vocab":[["a",0]]}}}`: `model type "Unigram"`,
		`{"patch":{"model":null}}`:                                 `"model" is missing`,
		`{"patch":{"normalizer":{"type":"Precompiled"}}}`:          `normalizer type "Precompiled"`,
		`{"patch":{"post_processor":{"type":"New"}}}`:              `post_processor type "New"`,
		`{"patch":{"decoder":{"type":"CTC"}}}`:                     `decoder type "CTC"`,
		`{"patch":{"decoder":{"type":"Strip"}}}`:                   "one character",
		`{"patch":{"added_tokens":[{"content":3}]}}`:               "added_tokens.content",
		`{"model":{"vocab":{"a":99999999999},"merges":[]}}`:        "impossible id",
		`{"model":{"vocab":[]}}`:                                   "model.vocab",
		`{"model":{"merges":["no such"]}}`:                         `merge 0, of "no"`,
		`{"model":{"merges":3}}`:                                   "model.merges",
		`{"model":{"unk_token":"<?>"}}`:                            "unk_token",
		`{"model":{"dropout":0.1}}`:                                "dropout",
		`{"config":{"legacy":"no"}}`:                               `tokenizer_config.json, line 1: key "legacy"`,

		`{"patch":{"pre_tokenizer":{"type":"Sequence","pretokenizers":[null,{"type":"New"}]}}}`: `pre_tokenizer type "New"`,
		`{"patch":{"pre_tokenizer":{"type":"Split","pattern":{"Regex":"(\n"}}}}`:                `pattern "(\n"`,
		`{"patch":{"pre_tokenizer":{"type":"Split","pattern":{"String":"a"},"behavior":"X"}}}`:  `behavior "X"`,
		`{"patch":{"post_processor":{"type":"BertProcessing","cls":["a",1],"sep":["b",9999]}}}`: "id 9999",
	} {
		o := oracle{Base: "bytes"}
		must(t, json.Unmarshal([]byte(patch), &o))
		_, err := o.load(t)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), ".json") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want one line with %s", patch, err, want)
		}
	}
}
