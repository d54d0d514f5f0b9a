// What the kernels for y = x·wᵀ + bias + residual share. x is M×K and w is N×K.
#include "codes.glsl"
#include "planes.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint k;
    // w may be one shard of the weights: its n rows give the columns of y from firstColumn on.
    uint n, firstColumn, columns;
    Planes x, w;
    // A power of two that brings all of w within the range of f16, and its inverse.
    float wShrink, wRestore;
} p;

layout(constant_id = 12) const bool BIAS = false;
layout(constant_id = 13) const bool RESIDUAL = false;

#define OP(name) x##name
#define BINDING 1
#define PLANES p.x
#define FIRST_ROW p.rows.first
#include "operand.glsl"

#define OP(name) w##name
#define BINDING 3
#define PLANES p.w
#define FIRST_ROW 0
#include "operand.glsl"

layout(binding = 5) readonly buffer Bias { float bias[]; };
layout(binding = 6) readonly buffer Residual { float residual[]; };
layout(binding = 7) writeonly buffer Y { float y[]; };

void finish(uint m, uint n, float sum) {
    uint column = p.firstColumn + n, at = m * p.columns + column;
    if (BIAS) sum += bias[column];
    if (RESIDUAL) sum += residual[at];
    y[at] = sum;
}

// The first token and weight row of this workgroup's tile. Neighbouring workgroups share weights, which are the
// larger operand. A spare workgroup gets a row beyond n.
uvec2 tileOrigin(uint tileM, uint tileN) {
    uint tiles = ceilDiv(p.rows.count, tileM);
    return uvec2(groupIndex() % tiles * tileM, groupIndex() / tiles * tileN);
}
