package weights

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// deviation is what transformers gives fresh weights.
const deviation = 0.02

// Random returns a set that has any tensor asked for, in bf16: ones for a norm's weights, and otherwise normal values
// that depend only on the tensor's name and the row.
func Random() Set {
	r := &random{}
	for i := range r.quantiles {
		p := (float64(i) + 0.5) / float64(len(r.quantiles))
		r.quantiles[i] = codec.ToBF16(float32(deviation * math.Sqrt2 * math.Erfinv(2*p-1)))
	}
	return r
}

// random looks values up, so that one draw of 64 bits makes five of them.
type random struct{ quantiles [1 << 12]uint16 }

func (r *random) Open(spec Spec) (tensor.Source, error) {
	shape, seed := spec.sizes(), fnv.New64a()
	fmt.Fprint(seed, spec.Name, spec.Part)
	cols, ones := shape[len(shape)-1], len(shape) == 1 && strings.HasSuffix(spec.Name, ".weight")
	return &dense{tensor.BF16, shape, func(dst []byte, lo, hi int) {
		values := codec.View[uint16](dst)
		if ones {
			for i := range values {
				values[i] = codec.ToBF16(1)
			}
			return
		}
		for row := lo; row < hi; row++ {
			r.fill(values[(row-lo)*cols:][:cols], rand.NewPCG(seed.Sum64(), uint64(row)))
		}
	}}, nil
}

func (r *random) fill(row []uint16, source *rand.PCG) {
	for i := 0; i < len(row); {
		bits := source.Uint64()
		for end := min(i+5, len(row)); i < end; i++ {
			row[i], bits = r.quantiles[bits%uint64(len(r.quantiles))], bits>>12
		}
	}
}

func (*random) Tie(_, _ string) error    { return nil }
func (*random) Where(name string) string { return fmt.Sprintf("tensor %q", name) }
func (*random) Unused() []string         { return nil }
func (*random) Close() error             { return nil }
