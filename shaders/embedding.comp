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
    Planes table;
} p;

// The type that values round to.
layout(constant_id = 11) const uint MODEL = F32;

#define OP(name) w##name
#define BINDING 1
#define PLANES p.table
#define FIRST_ROW 0
#include "operand.glsl"

layout(binding = 3) readonly buffer Ids { uint ids[]; };
layout(binding = 4) writeonly buffer Y { float y[]; };

void main() {
    uint quads = ceilDiv(p.k, 4), token = threadIndex() / quads, k = threadIndex() % quads * 4;
    if (token >= liveRows(p.rows)) return;
    uint row = ids[token] - p.firstId;
    if (row >= p.ids) return;

    vec4 centred = wCentred(row, k);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (k + i >= p.k) return;
        float value = centred[i];
        if (wSCALE != 0) {
            // A driver may drop the sign of a zero product, so the sign is set by hand.
            uint scale = floatBitsToUint(wScale(row, k + i)), sign = (floatBitsToUint(value) ^ scale) & SIGN;
            value = roundTo(MODEL, uintBitsToFloat(floatBitsToUint(value * uintBitsToFloat(scale)) & ~SIGN | sign));
        }
        y[token * p.k + k + i] = value;
    }
}
