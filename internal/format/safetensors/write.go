package safetensors

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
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
	// Widest elements first, after a header padded to 8 bytes, leaves every tensor aligned.
	tensors = slices.Clone(tensors)
	slices.SortFunc(tensors, func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(elementBits(b.DType), elementBits(a.DType)), cmp.Compare(a.Name, b.Name))
	})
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
