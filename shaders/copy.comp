#version 450
// Copies a box of words between two strided layouts, or fills an array. Axis 0 is the one along which y is densest.
// A transpose has x densest along axis 1, and passes square tiles through shared memory, so that adjacent threads read
// adjacent words and write adjacent words. Each tile then counts as a row, and otherwise each word.
#include "common.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    // Where the box starts in x and y. A fill has only its word, in place of x's start, and y follows its rows.
    uint xStart, yStart;
    uint rank, sizes[8], xSteps[8], ySteps[8];
} p;

const uint PLAIN = 0, TRANSPOSE = 1, FILL = 2;
layout(constant_id = 12) const uint MODE = PLAIN;

layout(binding = 1) readonly buffer X { uint x[]; };
layout(binding = 2) writeonly buffer Y { uint y[]; };

const uint SIDE = 32;
shared uint tile[MODE == TRANSPOSE ? SIDE : 1][SIDE + 1];

uvec2 stepsOf(uint axis) { return uvec2(p.xSteps[axis], p.ySteps[axis]); }

// The places in x and y of an index over the axes from first on.
uvec2 locate(uint index, uint first) {
    uvec2 at = uvec2(p.xStart, p.yStart);
    for (uint axis = first; axis + 1 < p.rank; axis++) {
        at += index % p.sizes[axis] * stepsOf(axis);
        index /= p.sizes[axis];
    }
    return at + index * stepsOf(p.rank - 1);
}

void transpose(uint index) {
    uvec2 sizes = uvec2(p.sizes[0], p.sizes[1]), tiles = (sizes + SIDE - 1) / SIDE;
    uvec2 corner = uvec2(index % tiles.x, index / tiles.x % tiles.y) * SIDE, room = sizes - corner;
    uvec2 at = locate(index / tiles.x / tiles.y, 2) + corner.x * stepsOf(0) + corner.y * stepsOf(1);
    uint lane = THREAD % SIDE;
    [[unroll]] for (uint pass = 0; pass < SIDE * SIDE / LOCAL; pass++) {
        uint i = (pass * LOCAL + THREAD) / SIDE;
        if (i < room.x && lane < room.y) tile[i][lane] = x[at.x + i * p.xSteps[0] + lane * p.xSteps[1]];
    }
    barrier();
    [[unroll]] for (uint pass = 0; pass < SIDE * SIDE / LOCAL; pass++) {
        uint j = (pass * LOCAL + THREAD) / SIDE;
        if (lane < room.x && j < room.y) y[at.y + lane * p.ySteps[0] + j * p.ySteps[1]] = tile[lane][j];
    }
}

void main() {
    uint i = MODE == TRANSPOSE ? groupIndex() : threadIndex();
    if (i >= liveRows(p.rows)) return;
    if (MODE == FILL) y[i] = p.xStart;
    if (MODE == TRANSPOSE) transpose(p.rows.first + i);
    if (MODE == PLAIN) {
        uvec2 at = locate(p.rows.first + i, 0);
        y[at.y] = x[at.x];
    }
}
