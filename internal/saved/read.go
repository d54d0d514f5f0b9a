package saved

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// Is reports whether a file should be read as a saved program: it starts as a safetensors file, or has no start and the usual suffix.
func Is(path string) bool {
	var head [9]byte
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // opening a named pipe would block
		return false
	}
	if f, err := os.Open(path); err == nil {
		defer f.Close()
		_, _ = io.ReadFull(f, head[:])
	}
	const onnx = 0x08 // the tag of its first field
	return string(head[4:]) == "\x00\x00\x00\x00{" || filepath.Ext(path) == ".vkq" && head[0] != onnx
}

// HasVersion reports whether a file is a saved program of any version, and not some other safetensors file.
func HasVersion(path string) bool {
	f, err := safetensors.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return f.Metadata()[versionKey] != ""
}

// large is the size in bytes from which a tensor stays in the file until it is needed.
const large = 4 << 20

// mapping keeps a file open for as long as a source reads from it.
type mapping struct {
	*safetensors.File
	needed bool
}

// mapped is a tensor whose planes lie in a file.
type mapped struct {
	planes *tensor.Tensor
	file   *mapping
}

func (m *mapped) Describe() (tensor.Format, []int) { return m.planes.Describe() }

func (m *mapped) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	defer runtime.KeepAlive(m.file)
	part, err := m.planes.ReadRows(lo, hi)
	if err == nil {
		m.file.copyOut(part)
	}
	return part, err
}

// copyOut gives t memory of its own, which is also aligned.
func (m *mapping) copyOut(t *tensor.Tensor) {
	for _, plane := range []*[]byte{&t.Data, &t.Scales, &t.Zeros} {
		own := append(slices.Grow([]byte(nil), codec.RoundUp(len(*plane), 8)), *plane...)
		m.Release(*plane)
		*plane = own
	}
}

// Read returns the network in a file whose checksums hold. An error names the file.
func Read(path string) (*network.Network, error) {
	f, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	m := &mapping{File: f}
	var n *network.Network
	switch v := f.Metadata()[versionKey]; v {
	case version:
		if n, err = m.read(); err != nil {
			err = fmt.Errorf("%s is damaged: %w", path, err)
		}
	case "":
		err = fmt.Errorf("%s is neither a saved program nor an ONNX file, but some other safetensors file", path)
	default:
		err = fmt.Errorf("%s is a saved program of version %q, and this vkquant reads version %s: update it", path, v, version)
	}
	if err != nil || !m.needed {
		return n, errors.Join(err, f.Close())
	}
	runtime.AddCleanup(m, func(f *safetensors.File) { _ = f.Close() }, f)
	return n, nil
}

func (m *mapping) plane(name string) []byte {
	t, _ := m.Tensor(name)
	return t.Data
}

func (m *mapping) read() (*network.Network, error) {
	text, sums := []byte(m.Metadata()[networkKey]), m.plane(sumsName)
	holds := func(i int, sum uint32) bool {
		return len(sums) >= 4*i+4 && binary.LittleEndian.Uint32(sums[4*i:]) == sum
	}
	if !holds(0, checksum(0, text)) {
		return nil, errors.New("its network fails its checksum")
	}
	var l listing
	if err := json.Unmarshal(text, &l); err != nil {
		return nil, err
	}
	tensors := make([]network.Constant, len(l.Tensors))
	for i, s := range l.Tensors {
		t := &tensor.Tensor{Shape: s.Shape, Format: s.Format.Parse()}
		var sum uint32
		for j, plane := range []*[]byte{&t.Data, &t.Scales, &t.Zeros} {
			*plane = m.plane(planeName(i, j))
			for piece := range slices.Chunk(*plane, large) {
				sum = checksum(sum, piece)
				m.Release(piece)
			}
		}
		err := errors.New("it fails its checksum")
		if holds(1+i, sum) {
			tensors[i], err = m.constant(network.Elem(s.Type), t)
		}
		if err != nil {
			return nil, fmt.Errorf("tensor %s: %w", l.nameOf(i), err)
		}
	}
	return l.parse(tensors)
}

func (l listing) nameOf(tensor int) string {
	for name, c := range l.Constants {
		if c.Tensor == tensor {
			return name
		}
	}
	return fmt.Sprint(tensor)
}

func (m *mapping) constant(elem network.Elem, t *tensor.Tensor) (network.Constant, error) {
	c := network.Constant{Elem: elem, Shape: t.Shape}
	if elem.IsFloat() {
		l, err := t.Layout()
		if c.Source = t; l.Bytes() < large {
			m.copyOut(t)
		} else {
			c.Source, m.needed = &mapped{t, m}, true
		}
		return c, err
	}
	if _, err := ir.Index.Layout(t.Shape...); err != nil {
		return c, err
	}
	bits := elem.Bits()
	if bits == 16 {
		bits = 32
	}
	if bits == 0 || len(t.Data) != codec.CeilDiv(ir.Count(t.Shape)*bits, 8) {
		return c, fmt.Errorf("%d bytes are not %v %v", len(t.Data), elem, t.Shape)
	}
	c.Data = make([]byte, ir.Count(t.Shape)*codec.CeilDiv(bits, 8))
	codec.Unpack(codec.View[int8](c.Data), t.Data, min(bits, 8))
	if elem == network.Uint4 || elem == network.Uint2 {
		for i := range c.Data {
			c.Data[i] &= 1<<bits - 1
		}
	}
	return c, nil
}
