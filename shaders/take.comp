#version 450
// y[outer][i][inner] = x[outer][indices[i]][inner]. Each element counts as a row. x may be bound in pieces,
// and then each dispatch writes what comes from its own.
#include "common.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint size, count, inner;
    // The word for an index that is out of range.
    uint missing;
    uint firstWord, words;
} p;

layout(binding = 1) readonly buffer X { uint x[]; };
layout(binding = 2) readonly buffer Indices { int indices[]; };
layout(binding = 3) writeonly buffer Y { uint y[]; };

void main() {
    uint i = threadIndex(), element = p.rows.first + i, slice = element / p.inner;
    if (i >= liveRows(p.rows)) return;
    int index = indices[slice % p.count];
    uint entry = uint(index) + (index < 0 ? p.size : 0);
    uint at = (slice / p.count * p.size + entry) * p.inner + element % p.inner - p.firstWord;
    if (entry >= p.size) y[i] = p.missing;
    else if (at < p.words) y[i] = x[at];
}
