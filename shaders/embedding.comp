#version 450
// Dequantizes chosen rows of a table, a quad to a thread. The table may be one shard: other ids are left to theirs.
#define EXACT
#include "common.glsl"
#include "codes.glsl"
#include "encode.glsl"
#include "planes.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint k;
    uint firstId, ids;
    Planes w;
} p;

// The type that values round to.
layout(constant_id = 12) const uint MODEL = F32;

#define OP(name) w##name
#define BINDING 1
#define PLANES p.w
#define FIRST_ROW 0
#include "operand.glsl"

layout(binding = 3) readonly buffer Ids { uint ids[]; };
layout(binding = 4) writeonly buffer Y { float y[]; };

// a + b, with the sign that IEEE 754 gives a zero sum.
float plus(float a, float b) {
    precise float sum = a + b;
    uint bits = floatBitsToUint(sum);
    return uintBitsToFloat((bits & ~SIGN) == 0 ? floatBitsToUint(a) & floatBitsToUint(b) & SIGN : bits);
}

void main() {
    fillTable();
    uint quads = ceilDiv(p.k, 4), token = threadIndex() / quads, k = threadIndex() % quads * 4;
    if (token >= liveRows(p.rows)) return;
    uint row = ids[token] - p.firstId;
    if (row >= p.ids) return;

    vec4 centred = wCentred(row, k);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (k + i >= p.k) return;
        float value = centred[i];
        vec2 factors = wFactors(row, wSINGLY ? k + i : k, 0);
        if (wSCALE != 0) value = roundTo(MODEL, times(value, factors.x));
        if (wOFFSETS) value = roundTo(MODEL, plus(value, factors.y));
        y[token * p.k + k + i] = value;
    }
}
