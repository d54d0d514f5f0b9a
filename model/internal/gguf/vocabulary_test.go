package gguf

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
)

// changed returns a vocabulary's metadata with other values for some keys, of which nil removes one.
func changed(t testing.TB, base string, changes map[string]any) gguf.Metadata {
	m := oracle.Must(gguf.OpenHeader(testenv.Data(t, "gguf/vocabularies/"+base+".gguf")))(t).Metadata
	for key, value := range changes {
		m[vocabularyPrefix+key] = value
	}
	maps.DeleteFunc(m, func(_ string, value any) bool { return value == nil })
	return m
}

func TestIDsAreLlamaCpps(t *testing.T) {
	var expected struct {
		Texts []string
		Cases []struct {
			Base, Architecture string
			Changes            map[string]any
			IDs                [][]int
		}
	}
	if err := textfile.ReadJSON(testenv.Data(t, "gguf/vocabularies/cases.json"), &expected); err != nil || len(expected.Cases) == 0 {
		t.Fatal(err)
	}
	for _, c := range expected.Cases {
		t.Run(fmt.Sprint(c.Base, " ", c.Architecture, " ", c.Changes), func(t *testing.T) {
			m := changed(t, c.Base, c.Changes)
			m["general.architecture"] = c.Architecture
			tokenizer := oracle.Must(ReadText(m))(t).Tokenizer
			for i, text := range expected.Texts {
				if got := tokenizer.Encode(text, true); !slices.Equal(got, c.IDs[i]) {
					t.Errorf("%q\ngot  %v\nwant %v", text, got, c.IDs[i])
				}
			}
			const text = " Öl für 5 €  🦊\n"
			if got := tokenizer.Decode(tokenizer.Encode(text, true), true); got != text && c.Base != "words" {
				t.Errorf("%q came back as %q", text, got)
			}
		})
	}
}

func TestSpecialTokens(t *testing.T) {
	text := oracle.Must(ReadText(changed(t, "pieces", map[string]any{"eot_token_id": int64(7), "padding_token_id": int64(1<<32 - 1)})))(t)
	if want := []int{2, 7, 420, 421}; !slices.Equal(text.Ends, want) {
		t.Errorf("the ends are %v, want %v", text.Ends, want)
	}
	if want := map[string]string{"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}; !maps.Equal(text.Named, want) {
		t.Errorf("the named tokens are %v", text.Named)
	}
	// They are <s>, <|end|>, <think> and padding.
	if ids := []int{1, 420, 422, 423}; text.Tokenizer.Decode(ids, true) != "<think>" || text.Tokenizer.Decode(ids, false) != "<s><|end|><think>" {
		t.Errorf("%v spell %q", ids, text.Tokenizer.Decode(ids, false))
	}
}

func TestKeysOfOtherWriters(t *testing.T) {
	const sample = "Öl für 5 €"
	want := oracle.Must(ReadText(changed(t, "pieces", map[string]any{"add_space_prefix": false})))(t).Tokenizer.Encode(sample, true)
	m := changed(t, "pieces", map[string]any{
		"add_space_prefix": nil, "metaspace.prepend_scheme": "first", "add_padding_token": false, "add_unknown_token": false, "eos_token_ids": []int64{2, 9},
	})
	m["general.architecture"] = "gemma3"
	text := oracle.Must(ReadText(m))(t)
	if got := text.Tokenizer.Encode(sample, true); !slices.Equal(got, want) || !slices.Equal(text.Ends, []int{2, 9, 420, 421}) {
		t.Errorf("the ids are %v, want %v, and the ends are %v", got, want, text.Ends)
	}
}

func TestBadVocabularies(t *testing.T) {
	for _, c := range []struct {
		base, key string
		value     any
		want      string
	}{
		{"bytes", "model", nil, "there is no tokenizer"},
		{"bytes", "model", "t5", `tokenizer.ggml.model is "t5"`},
		{"bytes", "pre", "new", `tokenizer.ggml.pre is "new"`},
		{"bytes", "pre", nil, "tokenizer.ggml.pre is missing"},
		{"bytes", "tokens", nil, "tokenizer.ggml.tokens is missing"},
		{"bytes", "tokens", []int64{1}, "tokenizer.ggml.tokens should be a list of texts"},
		{"bytes", "token_type", []int64{1}, "token_type 1,"},
		{"bytes", "merges", nil, "tokenizer.ggml.merges is missing"},
		{"bytes", "merges", []string{"q q"}, `merge 0, "q q"`},
		{"bytes", "eos_token_id", int64(9000), "eos_token_id is 9000"},
		{"bytes", "add_space_prefix", true, "add_space_prefix is true"},
		{"bytes", "metaspace.prepend_scheme", "first", `prepend_scheme is "first"`},
		{"pieces", "add_padding_token", true, "add_padding_token is true"},
		{"pieces", "scores", []float64{0}, "scores has 1 entries"},
		{"pieces", "token_type", slices.Repeat([]int64{7}, 424), "unknown type 7"},
		{"pieces", "bos_token_id", int64(-1), "bos_token_id is missing"},
		{"pieces", "remove_extra_whitespaces", true, "remove_extra_whitespaces is true"},
		{"pieces", "precompiled_charsmap", []int64{1}, `"tokenizer.ggml.precompiled_charsmap" is not supported`},
	} {
		_, err := ReadText(changed(t, c.base, map[string]any{c.key: c.value}))
		oracle.Refused(t, err, c.want)
	}
}

func FuzzReadText(f *testing.F) {
	for _, base := range []string{"bytes", "pieces", "words"} {
		f.Add(oracle.Must(os.ReadFile(testenv.Data(f, "gguf/vocabularies/"+base+".gguf")))(f), "<s>Öl für 5 € 🦊")
	}
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		h, err := gguf.ReadHeader(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			return
		}
		read, err := ReadText(h.Metadata)
		if err != nil {
			return
		}
		ids := read.Tokenizer.Encode(text, true)
		read.Tokenizer.Decode(ids, false)
		for _, id := range append(ids, read.Ends...) {
			if id < 0 || id >= read.Tokenizer.Size() {
				t.Errorf("the id %d is outside %d tokens", id, read.Tokenizer.Size())
			}
		}
	})
}
