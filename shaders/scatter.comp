#version 450
// y[outer][entry][inner] is the sum of x[outer][i][inner] over each i whose index names the entry, in order.
// Float atomics would add in any order, so the first two phases chain each entry's slices, and the third follows the chains.
#include "common.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint size, count, inner;
} p;

// Rows are indices in the first two, and elements of y in the third.
const uint ENDS = 0, LINKS = 1, SUMS = 2;
layout(constant_id = 12) const uint PHASE = ENDS;

layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) readonly buffer Indices { int indices[]; };
// Each entry's first i, and the complement of its last. Both start as NONE.
layout(binding = 3) buffer Firsts { uint firsts[]; };
layout(binding = 4) buffer Lasts { uint lasts[]; };
layout(binding = 5) buffer Links { uint links[]; };
layout(binding = 6) writeonly buffer Y { float y[]; };

const uint NONE = 0xFFFFFFFFu;

uint entryOf(uint i) { return uint(indices[i]) + (indices[i] < 0 ? p.size : 0); }

void main() {
    if (threadIndex() >= liveRows(p.rows)) return;
    uint i = p.rows.first + threadIndex();
    if (PHASE == SUMS) {
        uint slice = i / p.inner, first = slice / p.size * p.count * p.inner + i % p.inner;
        float sum = 0.0;
        for (uint j = firsts[slice % p.size]; j != NONE; j = links[j]) sum += x[first + j * p.inner];
        y[threadIndex()] = sum;
        return;
    }
    uint entry = entryOf(i);
    if (entry >= p.size) return;
    if (PHASE == ENDS) {
        atomicMin(firsts[entry], i);
        atomicMin(lasts[entry], ~i);
        return;
    }
    uint last = ~lasts[entry], next = i + 1;
    while (next < last && entryOf(next) != entry) next++;
    links[i] = i == last ? NONE : next;
}
