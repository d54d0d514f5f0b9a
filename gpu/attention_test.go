package gpu

import (
	"fmt"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/shaders"
	"github.com/vkquant/vkquant/tensor"
)

func describedHardware(name string) *hardware {
	a := described(name)
	return &hardware{a, offeredTiers(&a)}
}

func attentionOf(heads, kvHeads, dim int, code tensor.DType, tokens, context int) attentionWork {
	return attentionWork{ir.Attention{Heads: heads, KVHeads: kvHeads, HeadDim: dim}, code, tokens, context}
}

func TestAttentionsHardCasesOnCards(t *testing.T) {
	type run struct {
		card string
		attentionWork
	}
	runs := []run{{"narrow", attentionOf(2, 1, 24, tensor.E4M3, 36, 0)}}
	if testenv.Long() {
		runs = append(runs, run{"hopper", attentionOf(4, 1, 32, tensor.E4M3, 3, 0)}, run{"rdna2", attentionOf(7, 1, 24, tensor.F32, 36, 0)})
	}
	if testenv.Full() {
		for _, card := range cards {
			runs = append(runs, run{card, attentionOf(8, 2, 128, tensor.F16, 36, 0)}, run{card, attentionOf(7, 1, 72, tensor.E4M3, 20, 0)},
				run{card, attentionOf(1, 1, 256, tensor.F16, 66, 0)})
		}
		for _, tokens := range []int{1, 36} {
			runs = append(runs, run{"rdna2", attentionOf(10, 1, 80, tensor.F32, tokens, 0)}, run{"rdna2", attentionOf(8, 1, 128, tensor.E4M3, tokens, 0)},
				run{"rdna2", attentionOf(13, 1, 4, tensor.E4M3, tokens, 0)}, run{"rdna2", attentionOf(1, 1, 252, tensor.F32, tokens, 0)})
		}
	}
	for _, r := range runs {
		t.Run(fmt.Sprintf("%s/%d of %d×%d/%v/%d", r.card, r.Heads, r.KVHeads, r.HeadDim, r.code, r.tokens), func(t *testing.T) {
			d := openAs(t, described(r.card), Options{})
			for _, c := range conformance.AttentionEdges(r.Heads, r.KVHeads, r.HeadDim, r.code, r.tokens) {
				t.Run(c.Name, func(t *testing.T) {
					if testenv.Full() || r.tokens <= fewQueries {
						onEveryVariant(t, d, c)
					} else {
						check(t, c.Run(t.Context(), d).Err)
					}
				})
			}
		})
	}
}

// The driver package works out a pipeline's shared memory from its SPIR-V.
func TestEveryAttentionVariantFitsItsCard(t *testing.T) {
	least := describedHardware("xe2")
	least.Limits.SharedBytes, least.Limits.MaxInvocations = 16<<10, 128
	for _, h := range []*hardware{least, describedHardware("hopper"), describedHardware("rdna3"), describedHardware("xe2")} {
		for dim := 4; dim <= ir.MaxHeadDim; dim += 4 {
			for i, group := range []int{1, 3, 4, 7, 12, 16} {
				code := []tensor.DType{tensor.F16, tensor.E4M3, tensor.F32}[(i+dim/8)%3]
				w := attentionOf(2*group, 2, dim, code, []int{1, 32, 512}[(i/2+dim/24)%3], 256<<i)
				for _, v := range h.attentionVariants(w) {
					spirv, err := shaders.SPIRV(v.shader)
					check(t, err)
					constants := slices.Concat(words(v.threads), make([]uint32, 11), v.specialized(w))
					spec := driver.PipelineSpec{SPIRV: spirv, Bindings: bindingsNeeded, Constants: constants, SubgroupSize: v.subgroup}
					if err := admit(&h.Adapter, spec); err != nil {
						t.Fatalf("%v for %+v on %s: %v", v, w, h.Name, err)
					}
				}
			}
		}
	}
}

func TestAttentionsDefaultsForLlama(t *testing.T) {
	for _, c := range []struct {
		card            string
		code            tensor.DType
		tokens, context int
		shader          string
		merged          bool
	}{
		{"hopper", tensor.F16, 1, 256, "attention", false},
		{"hopper", tensor.E4M3, 1, 8192, "attention", true},
		{"hopper", tensor.F16, 32, 8192, "attention_matrix", true},
		{"hopper", tensor.F16, 512, 512, "attention_matrix", false},
		{"hopper", tensor.F32, 512, 512, "attention_tiled", false},
		{"rdna2", tensor.F16, 512, 512, "attention_tiled", false},
	} {
		h, w := describedHardware(c.card), attentionOf(32, 8, 128, c.code, c.tokens, c.context)
		v := h.attentionVariants(w)[0]
		if v.shader != c.shader || v.splits > 1 != c.merged {
			t.Errorf("%+v got %v", c, v)
		}
		if v.rows < w.group() || c.merged && v.groups(w, c.tokens)*v.splits < h.cores() {
			t.Errorf("%+v got %v, which reads the cache twice or leaves cores idle", c, v)
		}
	}
}
