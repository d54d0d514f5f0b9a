package onnx

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"

	"github.com/vkquant/vkquant/internal/codec"
)

// maxMessage is the most that a protocol buffer may hold.
const maxMessage = 1<<31 - 1

// sizeOf is asked before a file is opened, because opening a named pipe would block.
func sizeOf(path string) (int, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	if !info.Mode().IsRegular() {
		return 0, fmt.Errorf("%s is not a regular file", path)
	}
	return int(info.Size()), nil
}

// Read parses a model's own file. The result has a Graph, and an error names the file.
func Read(path string) (*Model, error) {
	size, err := sizeOf(path)
	if err != nil {
		return nil, err
	}
	if size > maxMessage {
		return nil, fmt.Errorf("%s is not an ONNX model: those keep what exceeds 2 GB in other files", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		return nil, fmt.Errorf("%s is a Git LFS pointer, not the model: run git lfs pull", path)
	}
	m := &Model{}
	if err = decode(data, reflect.ValueOf(m).Elem()); err == nil && (m.Graph == nil || m.IRVersion == 0 || len(m.Opsets) == 0) {
		err = errors.New("it lacks a graph, a version or an opset")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is truncated or is not an ONNX model: %w", path, err)
	}
	return m, nil
}

// Bytes returns a copy of the elements as Raw would hold them, wherever they are.
// Each has that many bits, and model is the file that the tensor comes from.
func (t *Tensor) Bytes(bits int, model string) (data []byte, err error) {
	count, bound := 1, 1
	for _, n := range t.Shape {
		if n < 0 || n > 1<<48/bound {
			return nil, fmt.Errorf("the shape %v is impossible", t.Shape)
		}
		count, bound = count*n, bound*max(n, 1)
	}
	size := codec.CeilDiv(count*bits, 8)
	if t.Location == elsewhere {
		return t.fetch(size, model)
	}
	data = slices.Concat(t.Raw, codec.Bytes(t.Floats))
	for _, v := range t.Int32s { // elements of under 8 bits are packed into a byte for each
		data = appendLittle(data, uint64(v), max(bits/8, 1))
	}
	for _, v := range t.Int64s {
		data = appendLittle(data, uint64(v), 8)
	}
	for _, v := range t.Doubles {
		data = appendLittle(data, math.Float64bits(v), 8)
	}
	if len(data) != size {
		return nil, fmt.Errorf("the shape %v needs %d bytes, but it has %d", t.Shape, size, len(data))
	}
	return data, nil
}

func appendLittle(data []byte, value uint64, bytes int) []byte {
	for i := range bytes {
		data = append(data, byte(value>>(8*i)))
	}
	return data
}

// fetch reads external data.
func (t *Tensor) fetch(size int, model string) ([]byte, error) {
	entries := map[string]string{}
	for _, e := range t.External {
		entries[e.Key] = e.Value
	}
	path, err := beside(model, entries["location"])
	if err != nil {
		return nil, err
	}
	available, err := sizeOf(path)
	if err != nil {
		return nil, err
	}
	offset, err := strconv.Atoi(cmp.Or(entries["offset"], "0"))
	if want := strconv.Itoa(size); err != nil || offset < 0 || cmp.Or(entries["length"], want) != want {
		return nil, fmt.Errorf("the shape %v needs %d bytes, which the offset %q and length %q do not give", t.Shape, size, entries["offset"], entries["length"])
	}
	if size > available-offset {
		return nil, fmt.Errorf("it needs %d bytes from offset %d of %s, which has only %d: that file is truncated, or is a Git LFS pointer", size, offset, path, available)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, size)
	_, err = file.ReadAt(data, int64(offset))
	return data, err
}

// beside resolves a location, which must stay inside the model's folder. If the model is a link, as in the Hugging Face cache,
// a link may also lead to the folder of its target.
func beside(model, location string) (string, error) {
	outside := fmt.Errorf("its data is at %q, outside the model's folder", location)
	if !filepath.IsLocal(filepath.FromSlash(location)) {
		return "", outside
	}
	resolve := func(path string) (string, error) {
		path, err := filepath.Abs(path)
		if err != nil {
			return "", err
		}
		return filepath.EvalSymlinks(path)
	}
	path, err := resolve(filepath.Join(filepath.Dir(model), filepath.FromSlash(location)))
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("its data is in %s, which must be beside the model: %w", location, fs.ErrNotExist)
	}
	folder, folderErr := resolve(filepath.Dir(model))
	target, targetErr := resolve(model)
	if err = cmp.Or(err, folderErr, targetErr); err != nil {
		return "", err
	}
	for _, root := range []string{folder, filepath.Dir(target)} {
		if relative, err := filepath.Rel(root, path); err == nil && filepath.IsLocal(relative) {
			return path, nil
		}
	}
	return "", outside
}
