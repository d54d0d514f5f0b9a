// What the kernels for y = x·wᵀ + bias + residual share. x is M×K and w is N×K.
#include "codes.glsl"
#include "planes.glsl"
#ifdef CONV
#include "window.glsl"
#endif

layout(push_constant) uniform Push {
    Rows rows;
    uint k;
    // w may be one shard of the weights: its n rows give the columns of y from firstColumn on.
    uint n, firstColumn, columns;
    Planes x, w;
    // A power of two that brings all of w within the range of f16, and its inverse.
    float wShrink, wRestore;
    // Each split sums a stretch of the columns.
    uint splits, stretch;
#ifdef CONV
    // n is then the rows of w in each group.
    Window window;
#endif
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

#ifdef CONV
#include "patches.glsl"
#endif

layout(binding = 5) readonly buffer Bias { float bias[]; };
layout(binding = 6) readonly buffer Residual { float residual[]; };
// The bits of floats, or of the integers that join.comp adds up.
layout(binding = 7) writeonly buffer Y { uint y[]; };

uint indexOf(uint m, uint n) { return m * p.columns + p.firstColumn + n; }

uint withAddends(uint m, uint n, uint bits) {
    if (BIAS) bits = floatBitsToUint(uintBitsToFloat(bits) + bias[p.firstColumn + n]);
    if (RESIDUAL) bits = floatBitsToUint(uintBitsToFloat(bits) + residual[indexOf(m, n)]);
    return bits;
}

void finish(uint m, uint n, uint bits) { y[indexOf(m, n)] = withAddends(m, n, bits); }
