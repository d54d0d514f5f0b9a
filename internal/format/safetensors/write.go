package safetensors

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/vkquant/vkquant/internal/atomicfile"
)

// Write saves tensors to path, which keeps its old content unless the whole new file was written.
func Write(path string, tensors []Tensor, metadata map[string]string) error {
	return Stream(path, tensors, metadata, func(t Tensor, w io.Writer) error {
		_, err := w.Write(t.Data)
		return err
	})
}

// Stream is Write for tensors too large to hold: produce writes each one's bytes in turn, in an order of Stream's choosing.
// An error of produce's own is returned as it is.
func Stream(path string, tensors []Tensor, metadata map[string]string, produce func(t Tensor, w io.Writer) error) error {
	tensors = fileOrder(tensors)
	header, err := encodeHeader(tensors, metadata)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	var produced error
	err = atomicfile.Write(path, func(file *bufio.Writer) error {
		_, _ = file.Write(header) // Flush repeats the first error
		for _, t := range tensors {
			w := &counter{Writer: file}
			if err := produce(t, w); err != nil {
				if file.Flush() == nil {
					produced = err
				}
				return cmp.Or(file.Flush(), err)
			}
			if err := checkSize(t.Name, t.DType, t.Shape, w.bytes); err != nil {
				return err
			}
		}
		return nil
	})
	return cmp.Or(produced, err)
}

// fileOrder puts the widest elements first. After a header padded to 8 bytes, that leaves every tensor aligned.
func fileOrder(tensors []Tensor) []Tensor {
	return slices.SortedFunc(slices.Values(tensors), func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(elementBits(b.DType), elementBits(a.DType)), cmp.Compare(a.Name, b.Name))
	})
}

// Size returns the bytes that a tensor of t's type and shape takes, or 0 if there can be none.
func (t Tensor) Size() int {
	size, _ := byteSize(t.Name, t.DType, t.Shape)
	return size
}

// Writer fills the tensors of a new file side by side, so that codes and their scales take one pass.
// It keeps its first error for Close. Goroutines may append to different tensors.
type Writer struct {
	mu    sync.Mutex
	file  *os.File
	spans map[string]*span
	err   error
}

// span is the part of the file that a tensor has yet to fill.
type span struct{ next, end int64 }

// Create starts a file that must not exist, for tensors whose Data is ignored. The caller must Close it.
func Create(path string, tensors []Tensor, metadata map[string]string) (*Writer, error) {
	tensors = fileOrder(tensors)
	header, err := encodeHeader(tensors, metadata)
	if err != nil {
		return nil, err
	}
	w, at := &Writer{spans: map[string]*span{}}, int64(len(header))
	for _, t := range tensors {
		w.spans[t.Name] = &span{at, at + int64(t.Size())}
		at += int64(t.Size())
	}
	if w.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err != nil {
		return nil, err
	}
	_, w.err = w.file.Write(header)
	return w, nil
}

// Append adds to the bytes of a tensor.
func (w *Writer) Append(name string, data []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch s := w.spans[name]; {
	case w.err != nil:
	case s == nil || int64(len(data)) > s.end-s.next:
		w.err = fmt.Errorf("tensor %q has no room for %d more bytes", name, len(data))
	default:
		_, w.err = w.file.WriteAt(data, s.next)
		s.next += int64(len(data))
	}
}

// Err returns the first error so far.
func (w *Writer) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// Close puts the file on the disk, and fails unless every tensor is whole.
func (w *Writer) Close() error {
	for name, s := range w.spans {
		if w.err == nil && s.next < s.end {
			w.err = fmt.Errorf("tensor %q lacks its last %d bytes", name, s.end-s.next)
		}
	}
	if w.err == nil {
		w.err = w.file.Sync()
	}
	return cmp.Or(w.err, w.file.Close())
}

type counter struct {
	io.Writer
	bytes int
}

func (c *counter) Write(data []byte) (int, error) {
	c.bytes += len(data)
	return c.Writer.Write(data)
}

func encodeHeader(tensors []Tensor, metadata map[string]string) ([]byte, error) {
	header := map[string]any{}
	if len(metadata) > 0 {
		header[metadataKey] = metadata
	}
	offset := 0
	for _, t := range tensors {
		if t.Name == metadataKey || !utf8.ValidString(t.Name) {
			return nil, fmt.Errorf("a tensor cannot be named %q", t.Name)
		}
		if header[t.Name] != nil {
			return nil, fmt.Errorf("two tensors are named %q", t.Name)
		}
		size, err := byteSize(t.Name, t.DType, t.Shape)
		if err != nil {
			return nil, err
		}
		shape := append([]int{}, t.Shape...) // a scalar's is [], not null
		header[t.Name] = entry{DType: t.DType, Shape: shape, Offsets: []int{offset, offset + size}}
		offset += size
	}
	text, err := json.Marshal(header)
	if err != nil {
		return nil, err
	}
	for len(text)%8 != 0 {
		text = append(text, ' ')
	}
	if len(text) > maxHeaderBytes {
		return nil, fmt.Errorf("the header has %d bytes, and the format allows %d", len(text), maxHeaderBytes)
	}
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), nil
}
