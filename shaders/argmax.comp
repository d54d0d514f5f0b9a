#version 450
// Greedy sampling: the index of each row's first greatest value, or −1 if it has a NaN. One workgroup takes a row.
#include "common.glsl"
#include "codes.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint k;
} p;

layout(binding = 1) readonly buffer X { uint x[]; };
layout(binding = 2) writeonly buffer Y { int y[]; };

shared uint bestRank, bestIndex;

const uint NAN_RANK = 0xFFFFFFFFu;

// An integer that orders as the float does, with both zeros equal.
uint rank(uint bits) {
    uint magnitude = bits & ~SIGN;
    return magnitude > INFINITY ? NAN_RANK : bits >= SIGN ? SIGN - magnitude : SIGN + magnitude;
}

void main() {
    uint row = groupIndex(), best = 0, index = 0;
    if (row >= liveRows(p.rows)) return;
    if (THREAD == 0) {
        bestRank = 0;
        bestIndex = p.k;
    }
    barrier();
    for (uint i = THREAD; i < p.k; i += LOCAL) {
        uint candidate = rank(x[row * p.k + i]);
        index = candidate > best ? i : index;
        best = max(best, candidate);
    }
    atomicMax(bestRank, best);
    barrier();
    if (best == bestRank) atomicMin(bestIndex, index);
    barrier();
    if (THREAD == 0) y[row] = bestRank == NAN_RANK ? -1 : int(bestIndex);
}
