package gpu

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/shaders"
)

// shader is a SPIR-V file and all the tiers that it needs, highest first.
type shader struct {
	name  string
	tiers []string
}

func (h *hardware) runs(s shader) bool {
	return !slices.ContainsFunc(s.tiers, func(tier string) bool { return !h.has(tier) })
}

func allShaders() []shader {
	return slices.Concat(matvecShaders, productShaders(), attentionShaders, rowShaders, samplingShaders, arrayShaders)
}

// shaderTiers gives each kernel's shader the highest tier that it needs, which answers for its faults.
func shaderTiers() map[string]string {
	tiers := map[string]string{}
	for _, s := range allShaders() {
		if tiers[s.name] = tierPortable; len(s.tiers) > 0 {
			tiers[s.name] = s.tiers[0]
		}
	}
	return tiers
}

// ownShaders lists the shaders that the highest tier in use adds, less those that the hardware rules out.
func (h *hardware) ownShaders() []string {
	tiers := shaderTiers()
	for _, s := range allShaders() {
		unbound := strings.HasPrefix(s.name, "matvec_fused") && h.Limits.MaxStorageBuffers < fusedBindings
		if !h.runs(s) || unbound || s.name == "attention_matrix" && !h.attendsOnMatrices() {
			delete(tiers, s.name)
		}
	}
	for i := range productKernels {
		if k := &productKernels[i]; !h.offers(k) {
			delete(tiers, k.shader)
			delete(tiers, k.conv)
		}
	}
	var own []string
	for name, tier := range tiers {
		if tier == h.tiers[0] {
			own = append(own, name)
		}
	}
	slices.Sort(own)
	return own
}

// readShader returns a shader's SPIR-V, from the user's folder if it is there.
func readShader(dir, name string) ([]byte, error) {
	if dir != "" {
		if code, err := os.ReadFile(filepath.Join(dir, name+".spv")); !errors.Is(err, fs.ErrNotExist) {
			return code, err
		}
	}
	return shaders.SPIRV(name)
}
