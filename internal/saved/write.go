// Package saved stores a network and its constants in one safetensors file.
// docs/export.md describes the format. Users keep these files, so every version stays readable.
package saved

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"reflect"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/graphfile"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

const (
	version = "1"
	// The keys of the file's metadata.
	versionKey = "vkquant_program"
	networkKey = "network"
	// sumsName holds a CRC-32 of the listing, and one of each tensor's planes. It sorts after those, and so is written last.
	sumsName = "checksums"
)

// planeName sorts so that a tensor's planes are written in turn: codes, scales, zeros.
func planeName(tensor, plane int) string {
	return fmt.Sprint(tensor, ".", [...]string{"codes", "scales", "zeros"}[plane])
}

// entry is a tensor on its way to the file.
type entry struct {
	name string
	*network.Constant
}

// sameTensor reports whether two constants hold one tensor.
func sameTensor(a, b *network.Constant) bool {
	shared := len(a.Data) > 0 && len(a.Data) == len(b.Data) && &a.Data[0] == &b.Data[0] || reflect.ValueOf(a.Source).Comparable() && a.Source != nil && a.Source == b.Source
	return a == b || shared && a.Elem == b.Elem && slices.Equal(a.Shape, b.Shape)
}

// Write replaces path only with a whole new file. It reads each source once, a piece at a time.
func Write(ctx context.Context, path string, n *network.Network) error {
	var entries []entry
	l, err := spell(n, func(name string, c *network.Constant) int {
		if i := slices.IndexFunc(entries, func(e entry) bool { return sameTensor(e.Constant, c) }); i >= 0 {
			return i
		}
		entries = append(entries, entry{name, c})
		return len(entries) - 1
	})
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	planes, owners := []safetensors.Tensor{{Name: sumsName, DType: "U8", Shape: []int{4 * (1 + len(entries))}}}, map[string]int{}
	for i, e := range entries {
		s, lengths, err := e.describe()
		if err != nil {
			return fmt.Errorf("cannot write %s: %s: %w", path, e.name, err)
		}
		l.Tensors, owners[planeName(i, 0)] = append(l.Tensors, s), i
		for plane, length := range lengths {
			if plane == 0 || length > 0 {
				planes = append(planes, safetensors.Tensor{Name: planeName(i, plane), DType: "U8", Shape: []int{length}})
			}
		}
	}
	text, _ := json.Marshal(l) // nothing in a listing can fail
	if bytes.Contains(text, []byte(`\ufffd`)) {
		return fmt.Errorf("cannot write %s: a name in the graph is not valid UTF-8", path)
	}
	sums := make([]byte, planes[0].Shape[0])
	binary.LittleEndian.PutUint32(sums, crc32.ChecksumIEEE(text))
	// What the pass over a tensor's codes leaves for its other planes.
	pending := map[string][]byte{sumsName: sums}
	return safetensors.Stream(path, planes, map[string]string{versionKey: version, networkKey: string(text)}, func(t safetensors.Tensor, w io.Writer) error {
		i, codes := owners[t.Name]
		if !codes {
			_, err := w.Write(pending[t.Name])
			delete(pending, t.Name)
			return err
		}
		sum := crc32.NewIEEE()
		scales, zeros, err := entries[i].write(ctx, io.MultiWriter(w, sum))
		if err != nil {
			return fmt.Errorf("cannot write %s: %s: %w", path, entries[i].name, err)
		}
		pending[planeName(i, 1)], pending[planeName(i, 2)] = scales, zeros
		binary.LittleEndian.PutUint32(sums[4+4*i:], checksum(sum.Sum32(), scales, zeros))
		return nil
	})
}

func checksum(sum uint32, parts ...[]byte) uint32 {
	for _, part := range parts {
		sum = crc32.Update(sum, crc32.IEEETable, part)
	}
	return sum
}

// describe returns the entry's record and the lengths of its planes.
func (e entry) describe() (stored, [3]int, error) {
	s := stored{Type: int32(e.Elem), Shape: append([]int{}, e.Shape...)}
	if e.Source == nil {
		return s, [3]int{codec.CeilDiv(len(e.Data)*min(e.Elem.Bits(), 8), 8)}, nil
	}
	format, l, err := slab.Layout(e.Source)
	s.Format = graphfile.Spell(format)
	return s, [3]int{l.DataBytes, l.ScaleBytes, l.ZeroBytes}, err
}

// write writes the entry's codes, and returns its other planes.
func (e entry) write(ctx context.Context, w io.Writer) (scales, zeros []byte, err error) {
	if e.Source == nil {
		_, lengths, _ := e.describe()
		packed := make([]byte, lengths[0])
		codec.Pack(packed, codec.View[int8](e.Data), min(e.Elem.Bits(), 8))
		_, err = w.Write(packed)
		return nil, nil, err
	}
	_, l, _ := slab.Layout(e.Source)
	err = slab.Each(ctx, e.Source, 0, l.Rows, 1, func(row int, part *tensor.Tensor) error {
		if row == 0 || l.Grid.Rows > 1 { // or else every piece has the same scales
			scales, zeros = append(scales, part.Scales...), append(zeros, part.Zeros...)
		}
		_, err := w.Write(part.Data)
		return err
	})
	return scales, zeros, err
}
