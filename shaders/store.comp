#version 450
// Writes each token's row into its slot of a KV pool, a quad to a thread, saturating.
#include "common.glsl"
#include "codes.glsl"
#include "encode.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint quads;
} p;

layout(constant_id = 12) const uint CODE = F16;

layout(binding = 1) readonly buffer X { vec4 x[]; };
layout(binding = 2) readonly buffer Slots { uint slots[]; };
layout(binding = 3) writeonly buffer Pool { uint pool[]; };

void main() {
    uint token = threadIndex() / p.quads;
    if (token >= liveRows(p.rows)) return;
    vec4 v = x[threadIndex()];
    uint at = (slots[token] * p.quads + threadIndex() % p.quads) * (BITS_OF(CODE) / 8);

    uvec4 codes = floatBitsToUint(v);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (CODE == F32) pool[at + i] = codes[i];
        codes[i] = CODE == F16 ? encodeHalf(v[i], 0x7BFF) : encodeFloat8(E4M3, v[i]);
    }
    if (CODE == E4M3) pool[at] = packBytes(codes);
    if (CODE == F16) {
        pool[at] = codes.x | codes.y << 16;
        pool[at + 1] = codes.z | codes.w << 16;
    }
}
