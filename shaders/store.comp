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
    const uint WORDS = BITS_OF(CODE) / 8;
    uint at = (slots[token] * p.quads + threadIndex() % p.quads) * WORDS;
    uvec4 words = cacheWords(CODE, x[threadIndex()]);
    [[unroll]] for (uint i = 0; i < WORDS; i++) pool[at + i] = words[i];
}
