package safetensors

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"unicode/utf8"
)

// Write saves tensors to path, which keeps its old content unless the whole new file was written.
func Write(path string, tensors []Tensor, metadata map[string]string) error {
	// Widest elements first, after a header padded to 8 bytes, leaves every tensor aligned.
	tensors = slices.Clone(tensors)
	slices.SortFunc(tensors, func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(elementBits(b.DType), elementBits(a.DType)), cmp.Compare(a.Name, b.Name))
	})
	header, err := encodeHeader(tensors, metadata)
	if err == nil {
		parts := [][]byte{header}
		for _, t := range tensors {
			parts = append(parts, t.Data)
		}
		err = replaceFile(path, parts)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // the temporary name would only confuse
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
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
		if err := checkSize(t.Name, t.DType, t.Shape, len(t.Data)); err != nil {
			return nil, err
		}
		shape := append([]int{}, t.Shape...) // a scalar's is [], not null
		header[t.Name] = entry{DType: t.DType, Shape: shape, Offsets: []int{offset, offset + len(t.Data)}}
		offset += len(t.Data)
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

func replaceFile(path string, parts [][]byte) error {
	old, err := os.Stat(path)
	exists := err == nil
	if exists && !old.Mode().IsRegular() {
		return errors.New("it exists and is not a regular file")
	}
	// os.CreateTemp would give mode 0600 whatever the umask.
	temp := filepath.Join(filepath.Dir(path), "."+rand.Text()+".tmp")
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	if exists {
		_ = f.Chmod(old.Mode().Perm()) // some file systems have no modes
	}
	w := bufio.NewWriter(f)
	for _, part := range parts {
		_, _ = w.Write(part) // Flush repeats the first error
	}
	if err := cmp.Or(w.Flush(), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(temp, path)
}
