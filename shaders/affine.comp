#version 450
// Encode and Decode: between f32 and int8 with one scale and zero point. A thread takes one word of codes.
//
// variant encode: -DENCODE
// variant decode:
#include "common.glsl"
#include "codes.glsl"
#include "ieee.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    // The elements in a row, and its words of codes, padding included.
    uint k, stride;
    // Encode's.
    uint scale;
    int zero, lo, hi;
} p;

#ifdef ENCODE
#define PLAIN readonly
#define CODED writeonly
#else
#define PLAIN writeonly
#define CODED readonly
#endif
layout(binding = 1) PLAIN buffer Values { uint values[]; };
layout(binding = 2) CODED buffer Codes { uint codes[]; };
// The scale, then the zero point.
layout(binding = 3) CODED buffer Block { uint block[]; };

void main() {
    uint i = threadIndex(), row = i / p.stride, k = i % p.stride * 4;
    if (row >= liveRows(p.rows)) return;
#ifdef ENCODE
    uint word = 0;
    [[unroll]] for (uint c = 0; c < 4; c++) {
        if (k + c >= p.k) continue;
        uint steps = nearestOf(quotientOf(values[row * p.k + k + c], p.scale));
        int code = magnitudeOf(steps) > INFINITY ? p.lo : clamp(int(intOfFloat(steps)), p.lo - p.zero, p.hi - p.zero) + p.zero;
        word |= (uint(code) & 0xFF) << 8 * c;
    }
    codes[i] = word;
    if (i == 0) {
        block[0] = p.scale;
        block[1] = uint(p.zero) & 0xFF;
    }
#else
    uint scale = block[0];
    int word = int(codes[i]), zero = bitfieldExtract(int(block[1]), 0, 8);
    [[unroll]] for (uint c = 0; c < 4; c++) {
        if (k + c < p.k) values[row * p.k + k + c] = productOf(floatBitsToUint(float(bitfieldExtract(word, int(8 * c), 8) - zero)), scale);
    }
#endif
}
