package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
)

const (
	lengthBytes    = 8
	maxHeaderBytes = 100_000_000 // the format's own limit
	maxAxes        = 64          // as in NumPy
	metadataKey    = "__metadata__"
	remedy         = "download or write it again"
)

// entry is a tensor as the header describes it. Offsets count from the end of the header.
type entry struct {
	name    string
	DType   string  `json:"dtype"`
	Shape   numbers `json:"shape"`
	Offsets numbers `json:"data_offsets"`
}

// numbers is a list that is counted before it is decoded.
type numbers []int

func (n *numbers) UnmarshalJSON(data []byte) error {
	if bytes.Count(data, []byte(",")) >= maxAxes {
		return errors.ErrUnsupported
	}
	return json.Unmarshal(data, (*[]int)(n))
}

// elementBits returns 0 for a dtype that the format does not define.
func elementBits(dtype string) int {
	switch dtype {
	case "F4":
		return 4
	case "F6_E2M3", "F6_E3M2":
		return 6
	case "BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ":
		return 8
	case "U16", "I16", "F16", "BF16":
		return 16
	case "U32", "I32", "F32":
		return 32
	case "U64", "I64", "F64", "C64":
		return 64
	}
	return 0
}

// byteSize returns the bytes that the dtype and shape need.
func byteSize(name, dtype string, shape []int) (int, error) {
	bits := elementBits(dtype)
	if bits == 0 {
		return 0, fmt.Errorf("tensor %q has the unknown dtype %q", name, dtype)
	}
	// Zeros are left out of the product, so that no run of an empty tensor's dimensions overflows in a caller.
	for _, n := range shape {
		if n < 0 || n > math.MaxInt/bits {
			return 0, fmt.Errorf("tensor %q has the impossible shape %v", name, shape)
		}
		bits *= max(n, 1)
	}
	if slices.Contains(shape, 0) {
		bits = 0
	}
	if bits%8 != 0 {
		return 0, fmt.Errorf("tensor %q is %s %v, which is not a whole number of bytes", name, dtype, shape)
	}
	return bits / 8, nil
}

// checkSize reports whether size bytes are exactly what the dtype and shape need.
func checkSize(name, dtype string, shape []int, size int) error {
	need, err := byteSize(name, dtype, shape)
	if err == nil && need != size {
		err = fmt.Errorf("tensor %q is %s %v, which needs %d bytes, but has %d", name, dtype, shape, need, size)
	}
	return err
}

// parse checks a whole file and returns tensors that point into it.
func parse(file []byte) ([]Tensor, map[string]string, error) {
	header, data, err := split(file)
	if err != nil {
		return nil, nil, err
	}
	entries, metadata, err := parseHeader(header)
	if err != nil {
		return nil, nil, fmt.Errorf("damaged header: %w; %s", err, remedy)
	}
	size, err := checkLayout(entries)
	if err != nil {
		return nil, nil, fmt.Errorf("damaged header: %w; %s", err, remedy)
	}
	if size != len(data) {
		fault := "truncated"
		if size < len(data) {
			fault = "damaged"
		}
		return nil, nil, fmt.Errorf("%s: the file has %d bytes, but its header describes %d; %s",
			fault, len(file), uint64(size)+uint64(len(file)-len(data)), remedy)
	}
	tensors := make([]Tensor, len(entries))
	for i, e := range entries {
		tensors[i] = Tensor{e.name, e.DType, e.Shape, data[e.Offsets[0]:e.Offsets[1]:e.Offsets[1]]}
	}
	return tensors, metadata, nil
}

func split(file []byte) (header, data []byte, err error) {
	if len(file) < lengthBytes {
		return nil, nil, fmt.Errorf("truncated: the file has only %d bytes; %s", len(file), remedy)
	}
	n, rest := binary.LittleEndian.Uint64(file), file[lengthBytes:]
	if n > maxHeaderBytes {
		return nil, nil, notSafetensors(file)
	}
	if n > uint64(len(rest)) {
		return nil, nil, fmt.Errorf("truncated: the file has %d bytes, but its header alone needs %d; %s",
			len(file), n+lengthBytes, remedy)
	}
	return rest[:n], rest[n:], nil
}

// notSafetensors names the things most often found under a weight file's name.
func notSafetensors(file []byte) error {
	switch start := bytes.TrimSpace(file[:min(len(file), 512)]); {
	case bytes.HasPrefix(start, []byte("version https://git-lfs")):
		return errors.New("this is a Git LFS pointer, not the tensors; run `git lfs pull` in its folder")
	case bytes.HasPrefix(start, []byte("<")):
		return errors.New("this is an HTML page, not the tensors; the download failed, so fetch it again")
	case bytes.HasPrefix(start, []byte("GGUF")):
		return errors.New("this is a GGUF file, not a safetensors file")
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		return errors.New("this is a zip archive, as torch.save writes, not a safetensors file; convert it first")
	}
	return fmt.Errorf("damaged, or not a safetensors file: it does not start with a header length; %s", remedy)
}

// parseHeader reads key by key, because decoding into a map would hide a repeated name.
func parseHeader(header []byte) (entries []entry, metadata map[string]string, err error) {
	if err := json.Unmarshal(header, new(json.RawMessage)); err != nil {
		return nil, nil, err
	}
	dec := json.NewDecoder(bytes.NewReader(header))
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return nil, nil, errors.New("it is not a JSON object")
	}
	seen := map[string]bool{}
	for dec.More() {
		key, err := dec.Token()
		if err != nil {
			return nil, nil, err
		}
		name, _ := key.(string)
		if seen[name] {
			return nil, nil, fmt.Errorf("%q appears twice", name)
		}
		seen[name] = true
		if name == metadataKey {
			if dec.Decode(&metadata) != nil {
				return nil, nil, errors.New(metadataKey + " must map strings to strings")
			}
			continue
		}
		e := entry{name: name}
		if dec.Decode(&e) != nil || e.Shape == nil || len(e.Offsets) != 2 {
			return nil, nil, fmt.Errorf("tensor %q needs a dtype, a shape of whole numbers and two data_offsets, with at most %d axes", name, maxAxes)
		}
		entries = append(entries, e)
	}
	return entries, metadata, nil
}

// checkLayout sorts the entries, checks that they tile a range from 0, and returns its length.
func checkLayout(entries []entry) (int, error) {
	slices.SortStableFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.Offsets[0], b.Offsets[0]), cmp.Compare(a.Offsets[1], b.Offsets[1]))
	})
	next := 0
	for i, e := range entries {
		begin, end := e.Offsets[0], e.Offsets[1]
		switch {
		case begin < 0 || end < begin:
			return 0, fmt.Errorf("tensor %q has the impossible data_offsets %v", e.name, e.Offsets)
		case begin < next:
			return 0, fmt.Errorf("tensors %q and %q overlap", entries[i-1].name, e.name)
		case begin > next:
			return 0, fmt.Errorf("%d bytes before tensor %q belong to no tensor", begin-next, e.name)
		}
		if err := checkSize(e.name, e.DType, e.Shape, end-begin); err != nil {
			return 0, err
		}
		next = end
	}
	return next, nil
}
