package gguf

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"
	"strings"
)

// The limits of a header. The largest published vocabularies need about 16 MB and 1.3 million list entries.
const (
	maxHeader  = 1 << 28
	maxEntries = 1 << 24 // of all lists together
	maxCount   = 1 << 16 // of tensors, and of keys
	maxName    = 1 << 10
	maxAxes    = 4
	maxSide    = math.MaxInt32
)

const (
	magic  = "GGUF"
	remedy = "download or convert it again"
)

// Header is all of one file but its tensors' data.
type Header struct {
	Metadata Metadata
	Tensors  []Tensor
}

// ReadHeader reads the start of a file of that size. Each count is checked against the size before anything is
// allocated for it, and each tensor of a supported type is known to lie inside the file.
func ReadHeader(from io.Reader, size int64) (Header, error) {
	r := &reader{from: bufio.NewReaderSize(from, 1<<16), size: size}
	if start, err := r.from.Peek(int(min(max(size, 0), 512))); !bytes.HasPrefix(start, []byte(magic)) {
		if err == nil || errors.Is(err, io.EOF) {
			err = notGGUF(start)
		}
		return Header{}, err
	}
	r.bytes(len(magic))
	switch version := r.uint(4); {
	case r.err != nil || version == 2 || version == 3:
	case version&0xFFFF == 0 && version != 0:
		return Header{}, errors.New("this GGUF file is big-endian, and only little-endian ones can be read")
	default:
		return Header{}, fmt.Errorf("this is GGUF version %d, and only 2 and 3 can be read", version)
	}
	const leastTensor, leastKey = 24, 13
	tensors, keys := r.count("tensors", maxCount, leastTensor), r.count("keys", maxCount, leastKey)
	h := Header{Metadata: Metadata{}}
	for i := 0; i < keys && r.err == nil; i++ {
		key := r.string(maxName)
		if r.err != nil {
			break
		}
		if _, seen := h.Metadata[key]; seen {
			return Header{}, fmt.Errorf("key %q occurs twice", key)
		}
		if h.Metadata[key] = r.value(); r.err != nil {
			return Header{}, fmt.Errorf("key %q: %w", key, r.err)
		}
	}
	for i := 0; i < tensors && r.err == nil; i++ {
		h.Tensors = append(h.Tensors, r.tensor())
	}
	if r.err != nil {
		return Header{}, r.err
	}
	return h, h.locate(r.at, size)
}

// notGGUF names the things most often found under a weight file's name.
func notGGUF(start []byte) error {
	has := func(prefix string) bool { return bytes.HasPrefix(bytes.TrimSpace(start), []byte(prefix)) }
	switch {
	case len(start) == 0:
		return errors.New("the file is empty; " + remedy)
	case has("version https://git-lfs"):
		return errors.New("this is a Git LFS pointer, not the model; run `git lfs pull` in its folder")
	case has("<"):
		return errors.New("this is an HTML page, not the model; the download failed, so fetch it again")
	case has("lmgg") || has("fmgg") || has("tjgg"):
		return errors.New("this is a GGML file, the format before GGUF; convert the model again")
	}
	return errors.New("damaged, or not a GGUF file: it does not start with " + magic)
}

// locate makes the tensors' offsets count from the start of the file, and checks them.
func (h Header) locate(headerEnd, size int64) error {
	alignment, err := Get(h.Metadata, "general.alignment", int64(32))
	if err != nil {
		return err
	}
	if alignment < 1 || alignment > maxHeader || bits.OnesCount64(uint64(alignment)) != 1 {
		return fmt.Errorf("general.alignment is %d, which is not a power of two up to %d", alignment, maxHeader)
	}
	start := (headerEnd + alignment - 1) / alignment * alignment
	slices.SortStableFunc(h.Tensors, func(a, b Tensor) int { return cmp.Compare(a.offset, b.offset) })
	seen, last, end := map[string]bool{}, "", start
	for i := range h.Tensors {
		t := &h.Tensors[i]
		length, err := t.length()
		switch {
		case err != nil:
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		case seen[t.Name]:
			return fmt.Errorf("tensor %q occurs twice", t.Name)
		case t.offset%alignment != 0:
			return fmt.Errorf("tensor %q has the offset %d, which is not a multiple of %d", t.Name, t.offset, alignment)
		case t.offset > size-start-length:
			return fmt.Errorf("the file is cut short: it has %d bytes, but tensor %q needs %d from byte %d; %s",
				size, t.Name, length, uint64(start)+uint64(t.offset), remedy)
		case start+t.offset < end:
			return fmt.Errorf("tensors %q and %q overlap", last, t.Name)
		}
		t.offset += start
		seen[t.Name], last, end = true, t.Name, t.offset+length
	}
	return nil
}

// reader keeps its first error, after which it gives zeros.
type reader struct {
	from     *bufio.Reader
	at, size int64
	entries  int
	scratch  []byte
	chunk    strings.Builder
	err      error
}

func (r *reader) failf(format string, args ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf(format, args...))
}

// bytes returns n bytes, which are valid until the next call. The caller has bounded n.
func (r *reader) bytes(n int) []byte {
	if r.err == nil && n <= r.from.Buffered() && r.at+int64(n) <= min(r.size, maxHeader) {
		ready, _ := r.from.Peek(n)
		_, _ = r.from.Discard(n)
		r.at += int64(n)
		return ready
	}
	r.scratch = slices.Grow(r.scratch[:0], n)[:n]
	if r.at += int64(n); r.at > r.size {
		r.failf("the file is cut short: its %d bytes end inside the header; %s", r.size, remedy)
	} else if r.at > maxHeader {
		r.failf("the header is longer than the limit of %d bytes", maxHeader)
	}
	if r.err == nil {
		_, r.err = io.ReadFull(r.from, r.scratch)
	}
	if r.err != nil {
		clear(r.scratch)
	}
	return r.scratch
}

func (r *reader) uint(size int) uint64 {
	switch size {
	case 4:
		return uint64(binary.LittleEndian.Uint32(r.bytes(4)))
	case 8:
		return binary.LittleEndian.Uint64(r.bytes(8))
	}
	var word [8]byte
	copy(word[:], r.bytes(size))
	return binary.LittleEndian.Uint64(word[:])
}

// count reads how many things follow, each of at least that many bytes.
func (r *reader) count(things string, limit, least int) int {
	switch n := r.uint(8); {
	case r.err != nil:
	case n > uint64(limit):
		r.failf("damaged: the header claims %d %s, and the limit is %d; %s", n, things, limit, remedy)
	case int64(n)*int64(least) > r.size-r.at:
		r.failf("the file is cut short: its %d bytes cannot hold the %d %s that it claims; %s", r.size, n, things, remedy)
	default:
		return int(n)
	}
	return 0
}

// string cuts its result from a shared chunk, so that a vocabulary is a few objects for the collector.
func (r *reader) string(limit int) string {
	text := r.bytes(r.count("bytes of text", limit, 1))
	if len(text) > r.chunk.Cap()-r.chunk.Len() {
		r.chunk.Reset()
		r.chunk.Grow(max(len(text), 1<<14))
	}
	r.chunk.Write(text)
	return r.chunk.String()[r.chunk.Len()-len(text):]
}

func (r *reader) tensor() Tensor {
	t := Tensor{Name: r.string(maxName)}
	axes := r.uint(4)
	if axes > maxAxes {
		r.failf("tensor %q has %d axes, and the limit is %d", t.Name, axes, maxAxes)
		return t
	}
	for range axes {
		side := r.uint(8)
		if side > maxSide {
			r.failf("tensor %q has an axis of %d, and the limit is %d", t.Name, side, maxSide)
		}
		t.Shape = append(t.Shape, int(side))
	}
	slices.Reverse(t.Shape)
	t.Type, t.offset = Type(r.uint(4)), int64(min(r.uint(8), 1<<62))
	return t
}
