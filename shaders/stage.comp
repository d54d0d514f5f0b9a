#version 450
// Rewrites x as f16 with one f32 scale a row, for the cooperative-matrix product. One workgroup takes a row.
// Codes that already have one scale a row fit f16 exactly. Other rows are scaled by a power of two that puts
// their largest value near 2¹⁴, so that nothing overflows and little underflows.
#include "common.glsl"
#include "codes.glsl"
#include "planes.glsl"
#include "staging.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint k;
    Planes x;
} p;

#define OP(name) x##name
#define BINDING 1
#define PLANES p.x
#define FIRST_ROW p.rows.first
#include "operand.glsl"

layout(binding = 3) writeonly buffer Staged { uvec2 staged[]; };
layout(binding = 4) writeonly buffer Scales { float scales[]; };

const bool EXACT_CODES = xSCALE != 0 && xGROUP == 0;

shared uint peak;

void main() {
    uint row = groupIndex(), quads = ceilDiv(p.k, 32) * 8;
    if (row >= liveRows(p.rows)) return;

    float scale = xScale(row, 0), shrink = 1.0;
    if (!EXACT_CODES) {
        if (THREAD == 0) peak = 0;
        barrier();
        uvec4 largest = uvec4(0);
        for (uint q = THREAD; q < quads; q += LOCAL) largest = max(largest, floatBitsToUint(xValues(row, 4 * q)) & ~SIGN);
        atomicMax(peak, max(max(largest.x, largest.y), max(largest.z, largest.w)));
        barrier();
        uint exponent = max(peak >> 23, 15) - 14;
        scale = uintBitsToFloat(exponent << 23);
        shrink = uintBitsToFloat(254 - exponent << 23);
    }
    for (uint q = THREAD; q < quads; q += LOCAL) {
        vec4 v = EXACT_CODES ? xCentred(row, 4 * q) : xValues(row, 4 * q) * shrink;
        // Rounding would turn an infinity into NaN.
        if (!EXACT_CODES) v = mix(v, toElevenBits(v), lessThan(floatBitsToUint(v) & ~SIGN, uvec4(INFINITY)));
        staged[row * quads + q] = packQuad(v);
    }
    if (THREAD == 0) scales[p.rows.first + row] = scale;
}
