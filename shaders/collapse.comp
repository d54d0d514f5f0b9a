#version 450
// Reduces [rows, extent, inner] to [rows, parts, inner], where each part covers a stretch of the extent.
// A team of threads takes some adjacent columns of one part, and joins its results in a tree of fixed shape:
//
//   thread (d, i), depth × across:   column i, at d, d + depth ... along the stretch
#include "common.glsl"
#include "codes.glsl"
#include "ieee.glsl"
#include "combine.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    // total is the extent of all rows together. The last may be short.
    uint extent, total, inner, parts, stretch;
    // Powers of two whose product is at most the workgroup's size.
    uint across, depth;
} p;

layout(constant_id = 12) const uint REDUCTION = SUM;

layout(binding = 1) readonly buffer X { uint x[]; };
layout(binding = 2) writeonly buffer Y { uint y[]; };

shared uint results[LOCAL];

void main() {
    uint team = threadIndex() / (p.across * p.depth), teams = ceilDiv(p.inner, p.across), d = THREAD / p.across % p.depth;
    uint column = team % teams * p.across + THREAD % p.across, part = team / teams % p.parts, row = team / teams / p.parts;
    bool live = row < liveRows(p.rows) && column < p.inner;
    uint end = live ? min((part + 1) * p.stretch, min(p.extent, p.total - (p.rows.first + row) * p.extent)) : 0;

    uint result = startOf(REDUCTION);
    for (uint j = part * p.stretch + d; j < end; j += 4 * p.depth) {
        // Four loads are in flight at once.
        uvec4 next;
        [[unroll]] for (uint l = 0; l < 4; l++) next[l] = x[(row * p.extent + min(j + l * p.depth, end - 1)) * p.inner + column];
        [[unroll]] for (uint l = 0; l < 4; l++) result = j + l * p.depth < end ? combine(REDUCTION, result, next[l]) : result;
    }
    for (uint reach = p.depth / 2; reach > 0; reach /= 2) {
        if (d >= reach && d < 2 * reach) results[THREAD] = result;
        barrier();
        if (d < reach) result = combine(REDUCTION, result, results[THREAD + reach * p.across]);
    }
    if (live && d == 0) y[(row * p.parts + part) * p.inner + column] = result;
}
