package gpu

import (
	"fmt"
	"testing"

	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/tensor"
)

type attentionShape struct {
	heads, kvHeads, dim int
	code                tensor.DType
	queries             int
}

// everyAttentionVariant runs the hard cases of a shape on each variant that the device offers for them.
func everyAttentionVariant(t *testing.T, d *device, s attentionShape) {
	for _, c := range conformance.AttentionEdges(s.heads, s.kvHeads, s.dim, s.code, s.queries) {
		for i, count := 0, 1; i < count; i++ {
			var name string
			d.picker = func(step *ir.Step, _ string, names []string) int {
				if _, ok := step.Op.(ir.Attention); !ok {
					return 0
				}
				count, name = len(names), names[i]
				return i
			}
			if r := c.Run(t.Context(), d); r.Err != nil {
				t.Errorf("%s on %s: %v", c.Name, name, r.Err)
			}
		}
	}
}

func TestEveryAttentionVariant(t *testing.T) {
	shapes := []attentionShape{{4, 1, 32, tensor.E4M3, 3}, {3, 1, 24, tensor.E4M3, 36}}
	if testenv.Full() {
		for _, queries := range []int{1, 20, 66} {
			shapes = append(shapes,
				attentionShape{8, 2, 128, tensor.F16, queries}, attentionShape{7, 1, 64, tensor.E4M3, queries},
				attentionShape{2, 2, 256, tensor.F16, queries}, attentionShape{10, 1, 80, tensor.F32, queries},
				attentionShape{13, 1, 4, tensor.E4M3, queries}, attentionShape{1, 1, 252, tensor.F32, queries})
		}
	}
	for _, s := range shapes {
		for _, tier := range []string{tierMatrix, tierPortable} {
			if tier == tierMatrix && (s.queries <= fewQueries || s.code == tensor.F32) {
				continue
			}
			t.Run(fmt.Sprint(tier, s), func(t *testing.T) {
				offered(t, tier)
				everyAttentionVariant(t, open(t, Options{Tier: tier, unchecked: true}), s)
			})
		}
	}
}
