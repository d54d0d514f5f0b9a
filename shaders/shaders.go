// Package shaders holds the GLSL sources of the GPU kernels, and embeds the SPIR-V that tools/shaderc makes of them.
package shaders

import "embed"

//go:embed spv/*.spv
var compiled embed.FS

// SPIRV returns a compiled shader, such as "matvec_subgroup". It serves package gpu: the shaders' names and bindings
// may change between releases.
func SPIRV(name string) ([]byte, error) { return compiled.ReadFile("spv/" + name + ".spv") }
