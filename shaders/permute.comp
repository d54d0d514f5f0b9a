#version 450
// y[row][i] = x[row][order[i]], an element to a thread. Writes are adjacent, and a row's reads stay in the cache.
#include "common.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint k;
} p;

layout(binding = 1) readonly buffer X { uint x[]; };
layout(binding = 2) readonly buffer Order { uint order[]; };
layout(binding = 3) writeonly buffer Y { uint y[]; };

void main() {
    uint i = threadIndex(), row = i / p.k;
    if (row < liveRows(p.rows)) y[i] = x[row * p.k + order[i % p.k]];
}
