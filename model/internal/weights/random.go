package weights

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/random"
	"github.com/vkquant/vkquant/tensor"
)

// Random returns a set that has any tensor asked for, in bf16: ones for a norm's weights, and otherwise normal values
// that depend only on the tensor's name and the row.
func Random() Set { return seeded{random.NewNormal()} }

type seeded struct{ normal *random.Normal }

func (s seeded) Open(spec Spec) (tensor.Source, error) {
	shape, seed := spec.sizes(), fnv.New64a()
	if len(shape) == 1 && strings.HasSuffix(spec.Name, ".weight") {
		return tensor.FromFloat32(slices.Repeat([]float32{1}, shape[0])).Cast(tensor.BF16)
	}
	fmt.Fprint(seed, spec.Name, spec.Part)
	return s.normal.Source(seed.Sum64(), shape...), nil
}

func (seeded) Tie(_, _ string) error    { return nil }
func (seeded) Where(name string) string { return fmt.Sprintf("tensor %q", name) }
func (seeded) Unused() []string         { return nil }
func (seeded) Close() error             { return nil }
