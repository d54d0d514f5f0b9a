#version 450
// Greedy sampling, after survey.comp: the index of each row's first greatest value, or −1 if it has a NaN.
// One workgroup takes a row.
#include "common.glsl"
#include "codes.glsl"
#include "ranks.glsl"
#include "best.glsl"

layout(binding = 2) writeonly buffer Y { uint y[]; };

void main() {
    uint row = groupIndex(), own;
    if (row >= liveRows(p.rows)) return;
    uvec2 best = bestOf(row, own);
    if (THREAD == 0) y[row] = best.y;
}
