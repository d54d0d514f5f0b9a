package gpu

import (
	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
)

// tileGEMM matches the 8 × 16 threads of gemm.comp.
func tileGEMM(_ *hardware, p product) tiling {
	each := threadsFor(codec.CeilDiv(p.m, 8), 2, 8)
	return tiling{threads: 128, tokens: 8 * each, rows: 64, constants: words(each)}
}

// matrixSubgroups is the two by two subgroups of matrix.comp.
const matrixSubgroups = 4

// tileMatrix gives each subgroup four by four fragments, or two by two if that would leave much of a card idle.
func tileMatrix(h *hardware, p product) tiling {
	shapes := h.MatrixF16
	if p.integer() {
		shapes = h.MatrixInt8
	}
	f, _ := pickFragment(&h.Adapter, shapes)
	const enoughTiles = 96
	side := 4
	if p.m < 8*f.M || codec.CeilDiv(p.m, 8*f.M)*codec.CeilDiv(p.n, 8*f.N) < enoughTiles ||
		matrixSharedBytes(f, side) > h.Limits.SharedBytes {
		side = 2
	}
	return tiling{
		threads: matrixSubgroups * h.Subgroup.Size, subgroup: h.Subgroup.Size,
		tokens: 2 * side * f.M, rows: 2 * side * f.N, constants: words(f.M, f.N, f.K, side, side),
	}
}

// matrixSharedBytes bounds the shared memory of both variants of matrix.comp.
func matrixSharedBytes(f driver.MatrixShape, side int) int {
	const rowBytes, tableBytes = 2*chunk + 16, 16 * word
	return 2*side*(f.M+f.N)*rowBytes + matrixSubgroups*f.M*f.N*word + tableBytes
}
