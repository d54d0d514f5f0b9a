package model

import (
	"strings"
	"testing"
)

func TestARandomShapeTakesACountOfLayers(t *testing.T) {
	for name, want := range map[string]int{"llama3-8b": 32, "llama3-8b,layers=4": 4, "GPT2,Layers=1": 1, "minilm-l6,layers=7": 7} {
		if info, err := Describe(t.Context(), randomPrefix+name, Options{}); err != nil || info.Layers != want {
			t.Errorf("%s gave %d layers and %v, want %d", name, info.Layers, err, want)
		}
	}
	for _, option := range []string{"", "4", "layers=", "layers=0", "layers=257", "heads=2", "layers=2,layers=3"} {
		if _, err := Describe(t.Context(), "random:tiny,"+option, Options{}); err == nil || !strings.Contains(err.Error(), "layers=N") {
			t.Errorf("%q gave %v", option, err)
		}
	}
}
