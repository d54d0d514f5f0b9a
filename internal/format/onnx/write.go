package onnx

import (
	"bufio"
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"

	"github.com/vkquant/vkquant/internal/atomicfile"
	"github.com/vkquant/vkquant/internal/codec"
)

// Write saves a model whose initializers are Raw. If it exceeds 2 GB, the large ones go to path + ".data".
func Write(ctx context.Context, path string, m *Model) error { return write(ctx, path, *m, maxMessage) }

func write(ctx context.Context, path string, m Model, limit int) error {
	message := encode(reflect.ValueOf(m))
	if message.size() > limit {
		var data pieces
		m.Graph, data = externalized(*m.Graph, filepath.Base(path)+".data")
		if message = encode(reflect.ValueOf(m)); message.size() > limit {
			return fmt.Errorf("cannot write %s: it exceeds 2 GB even without its weights", path)
		}
		if err := atomicfile.Check(path); err != nil {
			return err
		}
		if err := data.save(ctx, path+".data"); err != nil {
			return err
		}
		ctx = context.WithoutCancel(ctx) // an older model would not match the new data
	}
	return message.save(ctx, path)
}

func (p pieces) save(ctx context.Context, path string) error {
	return atomicfile.Write(path, func(w *bufio.Writer) error {
		for _, piece := range p {
			if _, err := w.Write(piece); err != nil || ctx.Err() != nil {
				break // Flush repeats the error
			}
		}
		return ctx.Err()
	})
}

// externalized moves large initializers to the file at location, each on a page of its own so that readers can map it.
// Small ones stay, because shape inference reads them.
func externalized(g Graph, location string) (_ *Graph, data pieces) {
	const page = 4096
	g.Initializers = slices.Clone(g.Initializers)
	offset := 0
	for i := range g.Initializers {
		if t := &g.Initializers[i]; len(t.Raw) >= page {
			padding := codec.RoundUp(offset, page) - offset
			t.External = []Entry{{"location", location}, {"offset", strconv.Itoa(offset + padding)}, {"length", strconv.Itoa(len(t.Raw))}}
			data, offset = append(data, make([]byte, padding), t.Raw), offset+padding+len(t.Raw)
			t.Location, t.Raw = elsewhere, nil
		}
	}
	return &g, data
}
