// Package oracle gives tests the inputs and results of the numerics scripts in tools/oracles.
package oracle

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/tensor"
)

// Seeded returns the tensor that numerics_common.py makes from the same seed, times a power of two.
func Seeded(seed uint64, times float32, shape ...int) *tensor.Tensor {
	count := 1
	for _, n := range shape {
		count *= n
	}
	values := make([]float32, count)
	for i := range values {
		const field = 1 << 21
		bits := (uint64(i) + seed<<32) * 0x9E3779B97F4A7C15
		bits = (bits ^ bits>>31) * 0xBF58476D1CE4E5B9
		bits = (bits ^ bits>>29) * 0x94D049BB133111EB
		centred := int(bits>>1%field+bits>>22%field+bits>>43) - 3<<20
		values[i] = float32(float64(centred*(i/32%5+1))/(3<<20)) * times
	}
	return tensor.FromFloat32(values, shape...)
}

// Floats returns the memory of an f32 tensor.
func Floats(t *tensor.Tensor) []float32 { return codec.View[float32](t.Data) }

// Digests holds the checksums of each case's results, by the case's name.
type Digests map[string][]string

// ReadDigests reads testdata/numerics/NAME.txt.
func ReadDigests(t testing.TB, name string) Digests {
	t.Helper()
	digests := Digests{}
	for line := range strings.Lines(string(Must(os.ReadFile(testenv.Data(t, "numerics/"+name+".txt")))(t))) {
		fields := strings.Fields(line)
		digests[fields[0]] = fields[1:]
	}
	return digests
}

// Expect fails the test unless data is a case's result at index.
func (d Digests) Expect(t testing.TB, name string, index int, what string, data []byte) {
	t.Helper()
	if index >= len(d[name]) {
		t.Fatalf("the oracle has no result %d for %s", index, name)
	}
	if got := fmt.Sprintf("%08x", crc32.ChecksumIEEE(data)); got != d[name][index] {
		t.Errorf("%s: %s have checksum %s, want %s", name, what, got, d[name][index])
	}
}

// ReadTensors reads testdata/numerics/NAME.safetensors, and returns a function that finds a tensor or fails the test.
func ReadTensors(t testing.TB, name string) func(t testing.TB, key string) *tensor.Tensor {
	t.Helper()
	file := Opened(safetensors.Open(testenv.Data(t, "numerics/"+name+".safetensors")))(t)
	codes := map[string]tensor.DType{"F32": tensor.F32, "I32": tensor.Int32, "F8_E4M3": tensor.E4M3, "F8_E5M2": tensor.E5M2}
	return func(t testing.TB, key string) *tensor.Tensor {
		t.Helper()
		stored, ok := file.Tensor(key)
		if !ok {
			t.Fatalf("%s has no tensor %s", file.Path(key), key)
		}
		return &tensor.Tensor{Shape: stored.Shape, Format: tensor.Format{Code: codes[stored.DType]}, Data: slices.Clone(stored.Data)}
	}
}

// Must returns a function that gives value, or fails its test with err.
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// Opened is [Must] for what is to be closed when the test ends.
func Opened[T io.Closer](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Must(value, err)(t)
		t.Cleanup(func() { Must(0, value.Close())(t) })
		return value
	}
}

// Refused fails the test unless err is one line that has all the parts.
func Refused(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("got no error, want one with %q", parts)
		return
	}
	missing := func(part string) bool { return !strings.Contains(err.Error(), part) }
	if slices.ContainsFunc(parts, missing) || !missing("\n") {
		t.Errorf("got the error %q, want one line with %q", err, parts)
	}
}
