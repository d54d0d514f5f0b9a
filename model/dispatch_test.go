package model

import (
	"fmt"
	"testing"

	"github.com/vkquant/vkquant/internal/testenv"
)

func TestWhatADecodedTokenCostsAGPU(t *testing.T) {
	const layers = 3
	type run struct {
		shape, scheme string
		tokens        int
	}
	// Past 256 tokens attention has a second dispatch.
	runs := []run{{"smollm2-135m", "int4", 1}}
	if testenv.Full() {
		runs = append(runs, run{"tiny", "int4", 300})
		for _, scheme := range []string{"fp8,kv=e4m3", "fp8,act=e4m3", "int8,act=int8", "int5,act=int8,act-group=32", "bf16"} {
			runs = append(runs, run{"smollm2-135m", scheme, 1})
		}
	}
	for _, r := range runs {
		t.Run(r.shape+"/"+r.scheme, func(t *testing.T) {
			m := load(t, fmt.Sprintf("random:%s,layers=%d", r.shape, layers), Options{Device: "gpu", Scheme: r.scheme, Context: 512})
			p, err := m.Profile(t.Context(), ProfileOptions{Decode: r.tokens})
			must(t, err)
			if p.DispatchesPerToken > 6*layers+6 {
				t.Errorf("a token takes %v dispatches", p.DispatchesPerToken)
			}
			var moved int64
			for _, k := range p.Kernels {
				moved += k.Bytes
			}
			// One token's keys and values are next to nothing.
			if weights := m.Info().WeightBytes; r.tokens == 1 && (moved < weights || moved > weights+weights/20) {
				t.Errorf("a token moves %d bytes for %d of weights", moved, weights)
			}
		})
	}
}
