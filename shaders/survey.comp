#version 450
// The first half of choosing a token, spread over the card: a thread reads one block of logits and writes its peak.
// For sample.comp it also applies the penalty, and writes every rank.
// variant base:
// variant ranks: -DRANKS
#include "common.glsl"
#include "codes.glsl"
#include "ranks.glsl"

// Whether rows are whole quads.
layout(constant_id = 12) const bool ALIGNED = false;

layout(binding = 1) readonly buffer X { uint x[]; };
layout(binding = 1) readonly buffer XQuads { uvec4 xQuads[]; };
layout(binding = 2) writeonly buffer Peaks { uvec2 peaks[]; };

#ifdef RANKS
layout(binding = 3) readonly buffer Draws { Draw draws[]; };
layout(binding = 4) readonly buffer Seen { uint seen[]; };
layout(binding = 5) writeonly buffer Ranks { uvec4 ranks[]; };

const uint LEAST_LOGIT = 63 << 23;

// ir.Draw's Penalize, on bits.
uint penalize(Draw d, uint bits, bool repeats) {
    uint magnitude = bits & ~SIGN;
    precise float product = uintBitsToFloat(bits) * (bits < SIGN ? d.above : d.below);
    return magnitude < LEAST_LOGIT ? 0 : repeats && magnitude < INFINITY ? floatBitsToUint(product) : bits;
}
#endif

void main() {
    uint row = threadIndex() / p.blocks, block = threadIndex() % p.blocks;
    if (row >= liveRows(p.rows)) return;

    // Indices are clamped, not tested, so that all loads are in flight at once.
    uvec4 quads[BLOCK_QUADS];
    [[unroll]] for (uint i = 0; i < BLOCK_QUADS; i++) {
        uint quad = min(quadOf(block, i), (p.k - 1) / 4);
        uvec4 at = row * p.k + min(4 * quad + uvec4(0, 1, 2, 3), p.k - 1);
        if (ALIGNED) quads[i] = xQuads[row * (p.k / 4) + quad];
        else quads[i] = uvec4(x[at.x], x[at.y], x[at.z], x[at.w]);
    }
#ifdef RANKS
    Draw d = draws[row];
    [[unroll]] for (uint i = 0; i < BLOCK_QUADS; i++) {
        uint quad = min(quadOf(block, i), (p.k - 1) / 4), repeats = seen[row * ceilDiv(p.k, 32) + quad / 8] >> quad % 8 * 4;
        [[unroll]] for (uint j = 0; j < 4; j++) quads[i][j] = penalize(d, quads[i][j], (repeats >> j & 1) != 0 || 4 * quad + j == d.last);
    }
#endif

    uvec2 peak = uvec2(0);
    [[unroll]] for (uint i = 0; i < BLOCK_QUADS; i++) {
        uvec4 quad;
        [[unroll]] for (uint j = 0; j < 4; j++) {
            uint index = 4 * quadOf(block, i) + j;
            quad[j] = index < p.k ? rankOf(quads[i][j]) : 0;
            peak = quad[j] > peak.x ? uvec2(quad[j], index) : peak;
        }
#ifdef RANKS
        ranks[row * p.blocks * BLOCK_QUADS + quadOf(block, i)] = quad;
#endif
    }
    peaks[row * p.blocks + block] = peak;
}
