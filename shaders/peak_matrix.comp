#version 450
// The ceiling of matrix.comp's arithmetic: each subgroup adds products of fragments of ones to independent sums.
// One fragment is loaded anew for every CHAINS products, so that a compiler cannot lift them out of the loop.
//
// variant base: -DMATRIX
// variant int: -DMATRIX -DINTEGER
#extension GL_EXT_control_flow_attributes : require
#include "features.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint FM = 16;
layout(constant_id = 2) const uint FN = 16;
layout(constant_id = 3) const uint FK = 16;

const uint CHAINS = 8;

#ifdef INTEGER
#define FACTOR int8_t
#define SUM int
const uint PER_WORD = 4;
#else
#define FACTOR float16_t
#define SUM float
const uint PER_WORD = 2;
#endif

layout(binding = 0) writeonly buffer Results { SUM results[]; };
layout(push_constant) uniform Push { uint rounds, ones; } p;

// Fragments overlap, each a row further on. The 16 spare bytes in a row stagger the banks.
const uint STRIDE = FK / PER_WORD + 4, WORDS = (FM + FN + CHAINS) * STRIDE;
shared uint tile[WORDS];

void main() {
    for (uint i = gl_LocalInvocationID.x; i < WORDS; i += gl_WorkGroupSize.x) tile[i] = p.ones;
    barrier();

    coopmat<FACTOR, gl_ScopeSubgroup, FK, FN, gl_MatrixUseB> w[CHAINS];
    coopmat<SUM, gl_ScopeSubgroup, FM, FN, gl_MatrixUseAccumulator> sums[CHAINS];
    [[unroll]] for (uint c = 0; c < CHAINS; c++) {
        coopMatLoad(w[c], tile, c * STRIDE, STRIDE, gl_CooperativeMatrixLayoutColumnMajor);
        sums[c] = coopmat<SUM, gl_ScopeSubgroup, FM, FN, gl_MatrixUseAccumulator>(0);
    }
    for (uint r = 0; r < p.rounds; r++) {
        coopmat<FACTOR, gl_ScopeSubgroup, FM, FK, gl_MatrixUseA> x;
        coopMatLoad(x, tile, r % CHAINS * STRIDE, STRIDE, gl_CooperativeMatrixLayoutRowMajor);
        [[unroll]] for (uint c = 0; c < CHAINS; c++) sums[c] = coopMatMulAdd(x, w[c], sums[c]);
    }
    [[unroll]] for (uint c = 1; c < CHAINS; c++) sums[0] += sums[c];
    coopMatStore(sums[0], results, (gl_WorkGroupID.x * gl_NumSubgroups + gl_SubgroupID) * FM * FN, FN, gl_CooperativeMatrixLayoutRowMajor);
}
