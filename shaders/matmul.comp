#version 450
// A stack of products of f32 or int32 matrices, either of which may be transposed. It is tiled as gemm.comp is:
// the threads load the next slice into registers while each multiplies its rows and columns from shared memory.
// Each tile of each split counts as a row.
#include "common.glsl"

// An operand's first word, and its steps along the stack, its own side of y, and k.
struct Walk { uint start, matrix, side, k; };

layout(push_constant) uniform Push {
    Rows rows;
    uint m, n, k;
    // Each split sums a stretch of k, into its own matrix of y.
    uint splits, stretch;
    Walk a, b;
    uint yStart, yMatrix, ySplit, yRow;
} p;

layout(constant_id = 12) const bool INTEGER = false;
layout(constant_id = 13) const uint SIDE = 64;
layout(constant_id = 14) const uint DOWN = 8;

layout(binding = 1) readonly buffer A { uint a[]; };
layout(binding = 2) readonly buffer B { uint b[]; };
layout(binding = 3) writeonly buffer Y { uint y[]; };

const uint ACROSS = 16, THREADS = DOWN * ACROSS, ROWS = SIDE / DOWN, COLUMNS = SIDE / ACROSS;
const uint QUADS = 4, LOADS = SIDE * QUADS / THREADS;

// a's rows, then b's columns. The spare quad in each staggers the banks.
shared uvec4 tile[2 * SIDE][QUADS + 1];

uvec4 aHeld[LOADS], bHeld[LOADS];
uint sums[ROWS * COLUMNS];

// The row of the tile and the quad of a thread's load. Adjacent threads go the way that the operand lies in memory.
uvec2 placeOf(Walk w, uint load) {
    uint item = load * THREADS + THREAD;
    return w.k == 1 ? uvec2(item / QUADS, item % QUADS) : uvec2(item % SIDE, item / SIDE);
}

// Where a quad's words lie. Those beyond an edge repeat the last, so that no load needs a branch.
uvec4 wordsOf(Walk w, uint matrix, uint side, uvec4 k) { return w.start + matrix * w.matrix + side * w.side + min(k, p.k - 1) * w.k; }

uvec4 columnsOf(Walk w, uint load, uint k) { return k + 4 * placeOf(w, load).y + uvec4(0, 1, 2, 3); }

void fetch(uint matrix, uvec2 origin, uint k) {
    [[unroll]] for (uint l = 0; l < LOADS; l++) {
        uvec4 at = wordsOf(p.a, matrix, min(origin.x + placeOf(p.a, l).x, p.m - 1), columnsOf(p.a, l, k));
        aHeld[l] = uvec4(a[at.x], a[at.y], a[at.z], a[at.w]);
        at = wordsOf(p.b, matrix, min(origin.y + placeOf(p.b, l).x, p.n - 1), columnsOf(p.b, l, k));
        bHeld[l] = uvec4(b[at.x], b[at.y], b[at.z], b[at.w]);
    }
}

void put(Walk w, uint firstRow, uint load, uint k, uvec4 held) {
    uvec2 at = placeOf(w, load);
    tile[firstRow + at.x][at.y] = held * uvec4(lessThan(columnsOf(w, load, k), uvec4(p.k)));
}

uint addProducts(uint sum, uvec4 u, uvec4 v) {
    if (INTEGER) return sum + u.x * v.x + u.y * v.y + u.z * v.z + u.w * v.w;
    return floatBitsToUint(addDot(uintBitsToFloat(sum), uintBitsToFloat(u), uintBitsToFloat(v)));
}

void multiply(uint i, uint j) {
    [[dont_unroll]] for (uint q = 0; q < QUADS; q++) {
        uvec4 columns[COLUMNS];
        [[unroll]] for (uint c = 0; c < COLUMNS; c++) columns[c] = tile[SIDE + j + c * ACROSS][q];
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            uvec4 row = tile[i + r * DOWN][q];
            [[unroll]] for (uint c = 0; c < COLUMNS; c++) sums[r * COLUMNS + c] = addProducts(sums[r * COLUMNS + c], row, columns[c]);
        }
    }
}

void main() {
    if (groupIndex() >= liveRows(p.rows)) return;
    uint index = p.rows.first + groupIndex(), down = ceilDiv(p.m, SIDE), across = ceilDiv(p.n, SIDE);
    uint split = index / (down * across) % p.splits, matrix = index / (down * across) / p.splits;
    uvec2 origin = uvec2(index / across % down, index % across) * SIDE;
    uint i = THREAD / ACROSS, j = THREAD % ACROSS, first = split * p.stretch, end = min(first + p.stretch, p.k);

    [[unroll]] for (uint s = 0; s < ROWS * COLUMNS; s++) sums[s] = 0;
    fetch(matrix, origin, first);
    for (uint k = first; k < end; k += 4 * QUADS) {
        [[unroll]] for (uint l = 0; l < LOADS; l++) {
            put(p.a, 0, l, k, aHeld[l]);
            put(p.b, SIDE, l, k, bHeld[l]);
        }
        barrier();
        if (k + 4 * QUADS < end) fetch(matrix, origin, k + 4 * QUADS);
        multiply(i, j);
        barrier();
    }
    [[unroll]] for (uint s = 0; s < ROWS * COLUMNS; s++) {
        uint m = origin.x + i + s / COLUMNS * DOWN, n = origin.y + j + s % COLUMNS * ACROSS;
        if (m < p.m && n < p.n) y[p.yStart + matrix * p.yMatrix + split * p.ySplit + m * p.yRow + n] = sums[s];
    }
}
