package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/format/safetensors"
)

// calibration is what --calibration holds: text, or sequences of ids.
type calibration struct {
	text   string
	tokens [][]int
}

func readCalibration(a *app, path string) (c calibration, err error) {
	switch {
	case path == "":
	case isSafetensors(path):
		c.tokens, err = readSequences(path)
	default:
		c.text, err = readPlainText(a, "--calibration", path)
	}
	return c, err
}

// isSafetensors goes by a file's name, or by its start: a length of eight bytes and then JSON. It leaves a pipe unread.
func isSafetensors(path string) bool {
	if strings.HasSuffix(strings.ToLower(path), ".safetensors") {
		return true
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	var start [9]byte
	_, err = io.ReadFull(f, start[:])
	return err == nil && string(start[4:]) == "\x00\x00\x00\x00{"
}

// readSequences returns the rows of a file's input_ids, less the padding that an attention_mask marks.
func readSequences(path string) (sequences [][]int, err error) {
	f, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	t, ok := f.Tensor("input_ids")
	if !ok {
		return nil, fmt.Errorf("%s has no tensor input_ids, only %q", path, f.Names())
	}
	ids := integers(t)
	if len(t.Shape) < 1 || len(t.Shape) > 2 || len(ids) == 0 {
		return nil, fmt.Errorf("%s: input_ids is %s %v, and must be I64 or I32 [N T], with at least one token", path, t.DType, t.Shape)
	}
	mask := slices.Repeat([]int{1}, len(ids))
	if m, ok := f.Tensor("attention_mask"); ok {
		if mask = integers(m); !slices.Equal(m.Shape, t.Shape) || mask == nil || slices.Max(mask) < 1 {
			return nil, fmt.Errorf("%s: attention_mask must be integers of shape %v, not all 0", path, t.Shape)
		}
	}
	length := t.Shape[len(t.Shape)-1]
	sequences = make([][]int, len(ids)/length)
	for i, id := range ids {
		if mask[i] != 0 {
			sequences[i/length] = append(sequences[i/length], id)
		}
	}
	return sequences, nil
}
