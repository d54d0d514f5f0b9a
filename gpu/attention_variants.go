package gpu

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

const (
	// Up to fewQueries tokens, each has workgroups of its own. Up to mixedQueries the tuner may still prefer that,
	// and a card without matrices does: such a batch may be one token each of many sequences, which share no keys.
	fewQueries, mixedQueries = 16, 32
	// shortContext is the longest that is walked in about the time that a merge's dispatch would take.
	shortContext = 256
	maxSplits    = 64
	// sumQuads is the most quads of sums that a thread of attention.comp keeps in registers.
	sumQuads    = 24
	vectorBytes = 16
)

// attentionWork is an Attention at the capacity that it is compiled for. No token sees more than context positions.
type attentionWork struct {
	ir.Attention
	code            tensor.DType
	tokens, context int
}

// group returns how many query heads share a KV head.
func (w attentionWork) group() int { return w.Heads / w.KVHeads }

// attentionVariant is a way to divide an Attention among workgroups.
type attentionVariant struct {
	shader            string
	threads, subgroup int
	// A workgroup takes rows query heads of one KV head, of one token or more, and walks its stretch in tiles of keys.
	rows, keys, splits int
	// subnormals chooses the decoding of e4m3 that passes through f16's subnormals.
	subnormals  bool
	sharedBytes int
	constants   []uint32 // from 19 on
}

func (v attentionVariant) String() string {
	name := fmt.Sprintf("%s %dx%d threads=%d splits=%d", v.shader, v.rows, v.keys, v.threads, v.splits)
	if v.subnormals {
		name += " subnormals"
	}
	return name
}

// specialized returns the shader's constants from 12 on.
func (v attentionVariant) specialized(w attentionWork) []uint32 {
	return append(words(int(w.code), w.HeadDim, w.KVHeads, w.group(), ir.PageSize, v.threads, flag(v.subnormals)), v.constants...)
}

// groups returns how many workgroups some tokens need for each split.
func (v attentionVariant) groups(w attentionWork, tokens int) int {
	return codec.CeilDiv(tokens*w.group(), v.rows) * w.KVHeads
}

// split cuts the context so that there are about that many workgroups, each with at least one tile.
func (v attentionVariant) split(w attentionWork, groups int) attentionVariant {
	most := codec.CeilDiv(w.context, v.keys)
	if v.shader != "attention" {
		most = w.context / (shortContext / 2) // these first stage their queries, and leave far more to merge
	}
	v.splits = max(min(groups/v.groups(w, w.tokens), most, maxSplits), 1)
	return v
}

// attentionVariants lists the ways to do some work, the default first.
func (h *hardware) attentionVariants(w attentionWork) []attentionVariant {
	variants := h.tokenVariants(w)
	if w.tokens > fewQueries {
		matrix, tiled := h.spread(w, h.matrixAttention(w)), h.spread(w, h.tiledAttention(w))
		switch {
		case len(matrix) > 0 && len(tiled) > 0 && !h.prefersMatrices():
			variants = slices.Concat(tiled, matrix[:1])
		case len(matrix) > 0 && w.tokens <= mixedQueries:
			variants = slices.Concat(matrix, variants[:1])
		case len(matrix) > 0:
			variants = slices.Concat(matrix, tiled[:min(len(tiled), 1)])
		case w.tokens <= mixedQueries:
			variants = append(variants[:1], tiled...)
		case len(tiled) > 0:
			variants = tiled
		}
	}
	if w.code != tensor.E4M3 || !h.keepsSubnormals() {
		return variants
	}
	guarded := variants[0]
	for i := range variants {
		variants[i].subnormals = true
	}
	return append(variants, guarded)
}

// keepsSubnormals reports whether the driver is known to widen f16 subnormals exactly. Vulkan lets it flush them.
func (h *hardware) keepsSubnormals() bool {
	const apple, mesa = 0x106B, 0x10005
	return slices.Contains([]uint32{driver.VendorAMD, driver.VendorIntel, driver.VendorNVIDIA, apple, mesa}, h.VendorID)
}

func (h *hardware) fitting(variants []attentionVariant) []attentionVariant {
	return slices.DeleteFunc(variants, func(v attentionVariant) bool {
		return v.sharedBytes > h.Limits.SharedBytes || v.threads > min(h.Limits.MaxInvocations, h.Limits.MaxGroupSize[0])
	})
}

// spread splits the first three tilings that fit so as to give each core two workgroups, and the first in other ways too.
func (h *hardware) spread(w attentionWork, tilings []attentionVariant) (variants []attentionVariant) {
	tilings = h.fitting(tilings)
	for _, v := range tilings[:min(len(tilings), 3)] {
		variants = append(variants, v.split(w, 2*h.cores()))
	}
	if len(tilings) > 0 {
		variants = append(variants, tilings[0].split(w, h.cores()), tilings[0].split(w, 4*h.cores()))
	}
	return variants
}

// tokenVariants lists those of attention.comp. The last tiling fits any device.
func (h *hardware) tokenVariants(w attentionWork) []attentionVariant {
	var tilings []attentionVariant
	for heads := min(w.group(), sumQuads/2); heads > 0; heads-- {
		if w.group()%heads == 0 {
			tilings = append(tilings, tokenTiling(w, heads, 256), tokenTiling(w, heads, 128), tokenTiling(w, heads, 64))
		}
	}
	variants := h.spread(w, tilings)
	// Without a merge, a workgroup for each head puts more of the card to work, on keys that its cache then serves.
	whole := []attentionVariant{variants[0].split(w, 0)}
	for _, v := range h.fitting([]attentionVariant{tokenTiling(w, 1, 512)}) {
		whole = append(whole, v.split(w, 0))
	}
	switch {
	case w.context <= shortContext:
		return append(whole, variants...)
	case w.context <= 8*shortContext:
		return append(variants, whole...)
	}
	return variants
}

// tokenTiling gives a thread the widest piece that divides a head and whose sums fit its registers.
func tokenTiling(w attentionWork, heads, threads int) attentionVariant {
	quads, wide := w.HeadDim/4, 32/w.code.Bits()
	for quads%wide != 0 || heads*wide > sumQuads {
		wide /= 2
	}
	// Teams are added up one by one at the end, so narrow heads take fewer threads.
	const mostTeams = 32
	team := quads / wide
	threads = min(threads, threadsFor(mostTeams*team, 32, threads))
	slots := threads / team * heads
	return attentionVariant{
		shader: "attention", threads: threads, rows: heads, keys: threads / team * 4, constants: words(heads, wide),
		sharedBytes: vectorBytes * (heads*quads + slots*(team|1) + 2*slots),
	}
}

// runBytes bounds the shared memory of attention_runs.glsl, with room to align each array.
func runBytes(w attentionWork, rows int) int { return vectorBytes * (rows/w.group() + 8) }

// tiledAttention lists the tilings of attention_tiled.comp, best first.
func (h *hardware) tiledAttention(w attentionWork) (tilings []attentionVariant) {
	perVector := 8
	if w.code == tensor.F32 {
		perVector = 4
	}
	if w.HeadDim%perVector != 0 {
		return nil
	}
	vectors, team := w.HeadDim/perVector, threadsFor(w.HeadDim/8, 8, 16)
	for _, t := range []struct{ threads, down, keys int }{{128, 4, 32}, {256, 4, 32}, {128, 4, 64}, {64, 4, 32}, {128, 2, 32}, {64, 4, 16}, {64, 2, 16}} {
		// A thread holds its share of the next tile in registers.
		const mostLoads = 8
		if rows, keys := t.threads/team*t.down, t.keys; keys*vectors <= mostLoads*t.threads {
			tilings = append(tilings, attentionVariant{
				shader: "attention_tiled", threads: t.threads, rows: rows, keys: keys, constants: words(team, t.down, keys/team),
				sharedBytes: word*rows*(w.HeadDim+keys+team) + vectorBytes*keys*(vectors|1) + runBytes(w, rows),
			})
		}
	}
	return tilings
}

// attendsOnMatrices reports whether attention_matrix.comp can use the device's fragments for a usual head.
func (h *hardware) attendsOnMatrices() bool {
	return len(h.fitting(h.matrixAttention(attentionWork{Attention: ir.Attention{Heads: 1, KVHeads: 1, HeadDim: 64}, code: tensor.F16}))) > 0
}

// matrixAttention lists the tilings of attention_matrix.comp, best first. f32 pools ask for f32 arithmetic.
func (h *hardware) matrixAttention(w attentionWork) (tilings []attentionVariant) {
	f, ok := pickFragment(&h.Adapter, h.MatrixF16)
	lanes := matrixLanes(&h.Adapter)[0]
	if !ok || !h.has(tierMatrix) || w.code == tensor.F32 || w.HeadDim%8 != 0 || f.N%8 != 0 || f.K%8 != 0 || lanes%f.M != 0 {
		return nil
	}
	grain := max(f.N, f.K)
	padded := codec.RoundUp(w.HeadDim, grain)
	for _, t := range []struct{ subgroups, keys int }{{4, 64}, {4, 32}, {8, 32}, {4, 16}, {2, 32}, {2, 16}, {1, 16}} {
		// A thread holds its share of the next keys and values in registers, beside the queries and the sums.
		const mostLoads = 4
		rows, threads := t.subgroups*f.M, t.subgroups*lanes
		if t.keys%f.N != 0 || t.keys%f.K != 0 || padded%f.N != 0 || padded%f.K != 0 || t.keys > 16 && t.keys*padded/8 > mostLoads*threads {
			continue
		}
		tilings = append(tilings, attentionVariant{
			shader: "attention_matrix", threads: threads, subgroup: lanes, rows: rows, keys: t.keys,
			constants:   words(f.M, f.N, f.K, rows, t.keys, padded),
			sharedBytes: vectorBytes*(max(rows, 2*t.keys)*(padded/8|1)+rows*(t.keys/4+t.keys/8+2)) + word*(rows*f.N+threads) + runBytes(w, rows),
		})
	}
	return tilings
}
