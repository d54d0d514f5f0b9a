package tokenizer

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzScannerAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{}`, "{ \"a\" :\r\n\t1 , \"\\\\\":2,\"\\\",:}\":-3,\"\\ud83d\\ude00\\ud83d\":4, \"a\":5,\"\":6,\"é\":7}",
		`{"a":1.5}`, `{"a":1e2}`, `{"a":"1"}`, `{"a":{"b":1}}`, `{"a":99999999999999999999}`, `[["a",-1.0]]`,
		`[]`, `[ [ "a" , "]" ] , ["\"", " "] ]`, `[["a"]]`, `[["a","b","c"]]`, `[1]`, `"a"`, `7`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		raw := json.RawMessage(text)
		vocab, isVocab := scanVocabulary(raw)
		pairs, isMerges := scanMerges(raw)
		if !json.Valid(raw) || !utf8.Valid(raw) || strings.Contains(text, "null") {
			return
		}
		var wantVocab map[string]int
		if err := json.Unmarshal(raw, &wantVocab); isVocab != (err == nil) || isVocab && !maps.Equal(vocab, wantVocab) {
			t.Errorf("got the vocabulary %v (%v), want %v (%v)", vocab, isVocab, wantVocab, err)
		}
		var lists [][]string
		if json.Unmarshal(raw, &lists) == nil {
			same := slices.EqualFunc(pairs, lists, func(p [2]string, l []string) bool { return slices.Equal(p[:], l) })
			if uneven := slices.ContainsFunc(lists, func(l []string) bool { return len(l) != 2 }); isMerges == uneven || isMerges && !same {
				t.Errorf("got the merges %q (%v), want %q", pairs, isMerges, lists)
			}
		}
	})
}
