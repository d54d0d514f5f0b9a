#version 450
// Reduces [outer, extent, inner] to [outer, parts, inner], where each part covers a stretch of the extent and counts as a row.
// A team of threads takes some adjacent columns of one part, and joins its results in a tree of fixed shape:
//
//   thread (d, i), depth × across:   column i, at d, d + depth ... along the stretch
#include "common.glsl"
#include "codes.glsl"
#include "ieee.glsl"
#include "combine.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint extent, inner, parts, stretch;
    // A dispatch may take a box of the arrays: so many of the inner columns, from these words on, with these outer steps.
    uint columns, xStart, xOuter, yStart, yOuter;
    // Powers of two whose product is at most the workgroup's size.
    uint across, depth;
} p;

layout(constant_id = 12) const uint REDUCTION = SUM;

layout(binding = 1) readonly buffer X { uint x[]; };
layout(binding = 2) writeonly buffer Y { uint y[]; };

shared uint results[LOCAL];

void main() {
    uint team = threadIndex() / (p.across * p.depth), teams = ceilDiv(p.columns, p.across), d = THREAD / p.across % p.depth;
    uint column = team % teams * p.across + THREAD % p.across, row = p.rows.first + team / teams;
    uint part = row % p.parts, outer = row / p.parts, first = p.xStart + outer * p.xOuter + column;
    bool live = team / teams < liveRows(p.rows) && column < p.columns;
    uint end = live ? min((part + 1) * p.stretch, p.extent) : 0;

    uint result = startOf(REDUCTION);
    for (uint j = part * p.stretch + d; j < end; j += 4 * p.depth) {
        // Four loads are in flight at once.
        uvec4 next;
        [[unroll]] for (uint l = 0; l < 4; l++) next[l] = x[first + min(j + l * p.depth, end - 1) * p.inner];
        [[unroll]] for (uint l = 0; l < 4; l++) result = j + l * p.depth < end ? combine(REDUCTION, result, next[l]) : result;
    }
    for (uint reach = p.depth / 2; reach > 0; reach /= 2) {
        if (d >= reach && d < 2 * reach) results[THREAD] = result;
        barrier();
        if (d < reach) result = combine(REDUCTION, result, results[THREAD + reach * p.across]);
    }
    if (live && d == 0) y[p.yStart + outer * p.yOuter + part * p.inner + column] = result;
}
