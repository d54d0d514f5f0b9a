package gguf

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
)

func openTypes(t testing.TB) *File {
	f := oracle.Must(Open(testenv.Data(t, "gguf/types.gguf")))(t)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func TestValuesAreTheGGUFPackages(t *testing.T) {
	f, expected := openTypes(t), oracle.Must(safetensors.Open(testenv.Data(t, "gguf/types.safetensors")))(t)
	defer expected.Close()
	if len(expected.Names()) != 15 {
		t.Fatalf("the oracle has %q", expected.Names())
	}
	for _, name := range expected.Names() {
		stored, _ := f.Tensor(name)
		want, _ := expected.Tensor(name)
		if stored.Type.String() != name || !slices.Equal(stored.Shape, want.Shape) {
			t.Fatalf("%s is %v %v", name, stored.Type, stored.Shape)
		}
		row := len(want.Data) / 3
		for _, r := range [][2]int{{0, 3}, {1, 2}, {2, 3}, {3, 3}} {
			got := oracle.Must(oracle.Must(stored.ReadRows(r[0], r[1]))(t).Float32())(t)
			if !bytes.Equal(codec.Bytes(got), want.Data[r[0]*row:r[1]*row]) {
				t.Errorf("%s: rows %v differ", name, r)
			}
		}
		_, err := stored.ReadRows(2, 4)
		oracle.Refused(t, err, "outside")

		// Many copies cross the buffer's end.
		const copies = 301
		blocks := make([]byte, oracle.Must(stored.length())(t))
		if err := stored.read(blocks, 0); err != nil {
			t.Fatal(err)
		}
		tall := Tensor{Type: stored.Type, Shape: []int{3 * copies, 512}, data: bytes.NewReader(bytes.Repeat(blocks, copies))}
		one, all := oracle.Must(stored.ReadRows(0, 3))(t), oracle.Must(tall.ReadRows(0, 3*copies))(t)
		for _, planes := range [][2][]byte{{all.Data, one.Data}, {all.Scales, one.Scales}, {all.Zeros, one.Zeros}} {
			if !bytes.Equal(planes[0], bytes.Repeat(planes[1], copies)) {
				t.Errorf("%s: a tall tensor differs", name)
			}
		}
	}
	other, _ := f.Tensor("IQ4_XS")
	_, err := other.ReadRows(0, 1)
	oracle.Refused(t, err, "IQ4_XS is not supported")
}

func TestMetadata(t *testing.T) {
	m := openTypes(t).Metadata
	want := Metadata{
		"general.architecture": "none", "general.alignment": int64(64),
		"uint8": int64(255), "int8": int64(-128), "uint16": int64(65535), "int16": int64(-32768),
		"uint32": int64(1<<32 - 1), "int32": int64(-1 << 31), "uint64": int64(1 << 40), "int64": int64(-1 << 40),
		"float32": 0.5, "float64": 0.1, "bool": true, "string": "Öl 🦊",
		"ints": []int64{1, -2}, "floats": []float64{0.25}, "flags": []bool{true, false}, "texts": []string{"a", ""},
	}
	if !reflect.DeepEqual(m, want) {
		t.Errorf("got %v", m)
	}
	if oracle.Must(Get(m, "uint8", 0.0))(t) != 255 || oracle.Must(Get(m, "absent", "x"))(t) != "x" {
		t.Error("an integer is no float, or an absent key has no default")
	}
	_, err := Get(m, "ints", int64(0))
	oracle.Refused(t, err, "ints should be an integer, not a list of integers")
	_, err = Get(Metadata{"x": math.NaN()}, "x", 0.0)
	oracle.Refused(t, err, "x is NaN")
}

// encode writes a header's parts: a string with its length, and an int as 64 bits.
func encode(parts ...any) (data []byte) {
	for _, part := range parts {
		switch p := part.(type) {
		case string:
			data = append(binary.LittleEndian.AppendUint64(data, uint64(len(p))), p...)
		case int:
			data = binary.LittleEndian.AppendUint64(data, uint64(p))
		default:
			data, _ = binary.Append(data, binary.LittleEndian, p)
		}
	}
	return data
}

func file(tensors, keys int, parts ...any) []byte {
	return slices.Concat([]byte(magic), encode(uint32(3), tensors, keys), encode(parts...), make([]byte, 256))
}

func damaged() map[string][]byte {
	type u = uint32
	vector := func(name string, length int, kind u, offset int) []byte {
		return encode(name, u(1), length, kind, offset)
	}
	return map[string][]byte{
		"empty":                          nil,
		"git lfs pull":                   []byte("version https://git-lfs.github.com/spec/v1\n"),
		"HTML":                           []byte("\n<!DOCTYPE html>"),
		"GGML file":                      []byte("tjgg\x03\x00\x00\x00"),
		"not a GGUF file":                []byte("GG"),
		"big-endian":                     []byte("GGUF\x00\x00\x00\x03"),
		"version 1":                      []byte("GGUF\x01\x00\x00\x00"),
		"tensors, and the limit":         file(-1, 0),
		"cannot hold the 60000 keys":     file(0, 60000),
		"bytes of text, and the limit":   file(0, 1, 1<<40),
		"200000000 bytes of text":        file(0, 1, "k", u(kindString), 200_000_000),
		"16000000 list entries":          file(0, 1, "k", u(kindList), u(kindU8), 16_000_000),
		"list entries, and the limit":    file(0, 1, "k", u(kindList), u(kindF64), 1<<61),
		"lists of lists":                 file(0, 1, "k", u(kindList), u(kindList), 1),
		`key "k": damaged`:               file(0, 1, "k", u(13)),
		`key "k" occurs twice`:           file(0, 2, "k", u(kindBool), true, "k", u(kindBool), true),
		"general.alignment is 0":         file(0, 1, "general.alignment", u(kindU32), u(0)),
		"general.alignment is 24":        file(0, 1, "general.alignment", u(kindU32), u(24)),
		`"t" has 5 axes`:                 file(1, 0, "t", u(5)),
		`"t" has an axis of`:             file(1, 0, vector("t", -1, 0, 0)),
		"impossible size":                file(1, 0, "t", u(4), 1<<30, 1<<30, 1<<30, 16, u(0), 0),
		"multiple of the 256":            file(1, 0, vector("t", 32, 12, 0)),
		"offset 4, which is not":         file(1, 0, vector("t", 1, 0, 4)),
		`tensor "t" needs 4000 from`:     file(1, 0, vector("t", 1000, 0, 0)),
		`tensor "far" needs 4 from byte`: file(1, 0, vector("far", 1, 0, -32)),
		`tensor "t" occurs twice`:        file(2, 0, vector("t", 1, 0, 0), vector("t", 1, 0, 32)),
		`"a" and "b" overlap`:            file(2, 0, vector("b", 1, 0, 32), vector("a", 9, 0, 0)),
	}
}

func TestDamagedHeadersCostLittle(t *testing.T) {
	for want, data := range damaged() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := ReadHeader(bytes.NewReader(data), int64(len(data)))
		runtime.ReadMemStats(&after)
		if oracle.Refused(t, err, want); after.TotalAlloc-before.TotalAlloc > 1<<20 {
			t.Errorf("%s: allocated %d bytes", want, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

func TestTruncation(t *testing.T) {
	data := oracle.Must(os.ReadFile(testenv.Data(t, "gguf/types.gguf")))(t)
	for size := len(magic); size < len(data)-256; size += 1 + size/200 {
		_, err := ReadHeader(bytes.NewReader(data[:size]), int64(size))
		oracle.Refused(t, err, "cut short")
	}

	path := filepath.Join(t.TempDir(), "m.gguf")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	f := oracle.Must(Open(path))(t)
	defer f.Close()
	if err := os.Truncate(path, 2000); err != nil {
		t.Fatal(err)
	}
	stored, _ := f.Tensor("Q4_K")
	_, err := stored.ReadRows(0, 1)
	oracle.Refused(t, err, "become shorter")
}

func TestSplitFiles(t *testing.T) {
	part := func(number, count, total int, tensor string) []byte {
		kind := uint32(kindU64)
		return file(1, 3, "split.no", kind, number, "split.count", kind, count, "split.tensors.count", kind, total, tensor, uint32(1), 1, uint32(0), 0)
	}
	const first, second = "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"
	for want, files := range map[string]map[string][]byte{
		"":                          {first: part(0, 2, 2, "a"), second: part(1, 2, 2, "b")},
		first + " is missing":       {second: part(1, 2, 2, "b")},
		second + " is missing":      {first: part(0, 2, 2, "a")},
		"is part 2 of 2 by its":     {first: part(1, 2, 2, "b"), second: part(0, 2, 2, "a")},
		"but part 1 of 1 by its":    {"renamed.gguf": part(0, 2, 2, "a")},
		`tensor "a" is in both`:     {first: part(0, 2, 2, "a"), second: part(1, 2, 2, "a")},
		"is 3, but the 2 parts hol": {first: part(0, 2, 3, "a"), second: part(1, 2, 3, "b")},
	} {
		dir := t.TempDir()
		for name, data := range files {
			if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		for name := range files {
			f, err := Open(filepath.Join(dir, name))
			if want != "" {
				oracle.Refused(t, err, want)
				continue
			}
			b, _ := oracle.Must(f, err)(t).Tensor("b")
			if !slices.Equal(f.Names(), []string{"a", "b"}) || !strings.HasSuffix(f.Path, first) || !strings.HasSuffix(b.Path, second) {
				t.Errorf("from %s: %q in %s, and b in %s", name, f.Names(), f.Path, b.Path)
			}
			_ = f.Close()
		}
	}
}

// A header that passes promises that every tensor of a supported type can be read, in memory near its size.
func FuzzReadHeader(f *testing.F) {
	for _, data := range damaged() {
		f.Add(data)
	}
	for kind := range uint32(44) {
		f.Add(file(1, 1, "k", kind%13, 1, "t", uint32(2), 256, 1, kind, 0))
		f.Add(file(1, 0, "t", uint32(2), 256, 1, kind, 0))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		h, err := ReadHeader(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			if strings.Contains(err.Error(), "\n") {
				t.Errorf("more than one line: %q", err)
			}
			return
		}
		for _, stored := range h.Tensors {
			if format, err := stored.Type.Format(); err == nil {
				l := oracle.Must(format.Layout(stored.Shape...))(t)
				if stored.data = bytes.NewReader(data); l.Bytes() > 2*len(data) {
					t.Fatalf("%v %v needs %d bytes, from a file of %d", stored.Type, stored.Shape, l.Bytes(), len(data))
				}
				oracle.Must(oracle.Must(stored.ReadRows(0, l.Rows))(t).Layout())(t)
			}
		}
	})
}

func BenchmarkRepack(b *testing.B) {
	for kind := range Type(21) {
		if stored := (Tensor{Type: kind, Shape: []int{256, 4096}}); kind.block().values > 1 {
			b.Run(kind.String(), func(b *testing.B) {
				size := oracle.Must(stored.length())(b)
				stored.data = bytes.NewReader(make([]byte, size))
				for b.SetBytes(size); b.Loop(); {
					oracle.Must(stored.ReadRows(0, 256))(b)
				}
			})
		}
	}
}
