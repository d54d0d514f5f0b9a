#version 450
// The ceiling of matrix.comp's arithmetic: each subgroup adds products of fragments of ones to independent sums.
// One fragment is loaded anew for every CHAINS products, so that a compiler cannot lift them out of the loop.
//
// variant base: -DMATRIX
// variant int: -DMATRIX -DINTEGER
#include "common.glsl"

layout(constant_id = 1) const uint FM = 16;
layout(constant_id = 2) const uint FN = 16;
layout(constant_id = 3) const uint FK = 16;

const uint CHAINS = 8, PER_WORD = 32 / FACTOR_BITS;

layout(binding = 0) writeonly buffer Results { Sum results[]; };
layout(push_constant) uniform Push { uint rounds, ones; } p;

// Fragments overlap, each a row further on. The 16 spare bytes in a row stagger the banks.
const uint STRIDE = FK / PER_WORD + 4, WORDS = (FM + FN + CHAINS) * STRIDE;
shared uint tile[WORDS];

void main() {
    for (uint i = THREAD; i < WORDS; i += LOCAL) tile[i] = p.ones;
    barrier();

    FactorB w[CHAINS];
    Sums sums[CHAINS];
    [[unroll]] for (uint c = 0; c < CHAINS; c++) {
        loadB(w[c], tile, c * STRIDE, STRIDE, BY_COLUMNS);
        sums[c] = zeroSums();
    }
    for (uint r = 0; r < p.rounds; r++) {
        FactorA x;
        loadA(x, tile, r % CHAINS * STRIDE, STRIDE, BY_ROWS);
        [[unroll]] for (uint c = 0; c < CHAINS; c++) sums[c] = multiplyAdd(x, w[c], sums[c]);
    }
    [[unroll]] for (uint c = 1; c < CHAINS; c++) sums[0] = addSums(sums[0], sums[c]);
    storeSums(sums[0], results, (gl_WorkGroupID.x * subgroupCount() + subgroupIndex()) * FM * FN, FN, BY_ROWS);
}
