#version 450
// The ceiling of gemm.comp's arithmetic: a tile of sums in registers, with no loads and no barriers.
//
// The host sets w[j] = j. So column 0 stays as it starts and can serve as x, which a compiler must take as changing
// at every step. The other factors rotate, so that it cannot gather the steps' products either.
//
// variant base:
// variant int: -DINTEGER
// variant int_dot: -DINTEGER -DDOT
#extension GL_EXT_control_flow_attributes : require
#include "features.glsl"
#include "dot.glsl"

layout(local_size_x_id = 0) in;

const uint DOWN = 4, ACROSS = 8, STEPS = 4;

layout(binding = 0) writeonly buffer Results { uint results[]; };
layout(push_constant) uniform Push { uint rounds, w[ACROSS]; } p;

#ifdef INTEGER
#define VALUE uint
uint multiplyAdd(uint x, uint w, uint sum) { return sum + uint(dot4(x, w)); }
#else
#define VALUE float
#define multiplyAdd fma
#endif

void main() {
    VALUE w[ACROSS], sums[DOWN][ACROSS];
    [[unroll]] for (uint j = 0; j < ACROSS; j++) {
        w[j] = VALUE(p.w[j]);
        [[unroll]] for (uint i = 0; i < DOWN; i++) sums[i][j] = VALUE(gl_LocalInvocationID.x % 16 + i + j);
    }
    for (uint r = 0; r < p.rounds; r++) {
        [[unroll]] for (uint s = 0; s < STEPS; s++) {
            [[unroll]] for (uint i = 0; i < DOWN; i++) {
                VALUE x = sums[i][0];
                [[unroll]] for (uint j = 1; j < ACROSS; j++) sums[i][j] = multiplyAdd(x, w[1 + (j + s) % (ACROSS - 1)], sums[i][j]);
                sums[i][0] = multiplyAdd(x, w[0], x);
            }
        }
    }
    uint total = 0;
    [[unroll]] for (uint e = 0; e < DOWN * ACROSS; e++) total += uint(sums[e / ACROSS][e % ACROSS]);
    results[gl_GlobalInvocationID.x] = total;
}
