#version 450
// The tiled product for many tokens. 128 threads decode a slice of both operands into shared memory; then each
// multiplies TOKENS rows of x by 4 rows of w in registers. A thread's rows are strided, so that neighbours read
// different banks and write adjacent columns.
//
//   thread (i, j), 8 × 16:   tokens i, i+8, i+16 ...   weight rows j, j+16, j+32, j+48
//
// variant base:
// variant int: -DINTEGER
// variant int_dot: -DINTEGER -DDOT
#include "common.glsl"
#include "product.glsl"

layout(constant_id = 15) const uint TOKENS = 4;

const uint DOWN = 8, ACROSS = 16, ROWS = 4;
const uint TILE_M = DOWN * TOKENS, TILE_N = ACROSS * ROWS;

uvec2 origin;
uint live;
uint sums[TOKENS * ROWS];

// Rows beyond the edge repeat the last one, and their results are dropped.
uint tokenAt(uint i) { return min(origin.x + i, live - 1); }
uint rowAt(uint j) { return min(origin.y + j, p.n - 1); }

#ifdef INTEGER
#include "integer.glsl"

const uint SLICE = 32;
// The tile holds w's rows, then x's. Second terms lie apart, so that a row stays 48 bytes, which staggers the banks.
struct Stored { uvec4 low, high; Terms first; };
shared Stored tile[TILE_N + TILE_M];
shared Terms seconds[wHALVES ? TILE_N + TILE_M : 1];

void put(Chunk c) {
    tile[THREAD] = Stored(c.low, c.high, c.first);
    if (wHALVES) seconds[THREAD] = c.second;
}

Chunk get(uint row) {
    Stored s = tile[row];
    return Chunk(s.low, s.high, s.first, wHALVES ? seconds[row] : NO_TERMS);
}

void load(uint k) {
    if (THREAD < TILE_N) {
        put(wChunk(rowAt(THREAD), k));
    } else if (THREAD - TILE_N < TILE_M) {
        put(xChunk(tokenAt(THREAD - TILE_N), k));
    }
}

void multiply(uint i, uint j) {
    Chunk w[ROWS];
    [[unroll]] for (uint r = 0; r < ROWS; r++) w[r] = get(j + r * ACROSS);
    [[unroll]] for (uint t = 0; t < TOKENS; t++) {
        Chunk x = get(TILE_N + i + t * DOWN);
        [[unroll]] for (uint r = 0; r < ROWS; r++) sums[t * ROWS + r] = accumulate(sums[t * ROWS + r], x, w[r]);
    }
}
#else
const uint SLICE = 16, QUADS = SLICE / 4;
// The spare quad in each row staggers the banks.
shared vec4 xTile[TILE_M][QUADS + 1], wTile[TILE_N][QUADS + 1];

float accumulated(uint bits, uint m, uint n) { return uintBitsToFloat(bits); }

void load(uint k) {
    uint q = THREAD % QUADS;
    for (uint i = THREAD / QUADS; i < TILE_M; i += LOCAL / QUADS) xTile[i][q] = xValues(tokenAt(i), k + 4 * q);
    for (uint j = THREAD / QUADS; j < TILE_N; j += LOCAL / QUADS) wTile[j][q] = wValues(rowAt(j), k + 4 * q);
}

void multiply(uint i, uint j) {
    for (uint q = 0; q < QUADS; q++) {
        vec4 w[ROWS];
        [[unroll]] for (uint r = 0; r < ROWS; r++) w[r] = wTile[j + r * ACROSS][q];
        [[unroll]] for (uint t = 0; t < TOKENS; t++) {
            vec4 x = xTile[i + t * DOWN][q];
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                sums[t * ROWS + r] = floatBitsToUint(addDot(uintBitsToFloat(sums[t * ROWS + r]), x, w[r]));
            }
        }
    }
}
#endif

void main() {
    origin = tileOrigin(TILE_M, TILE_N);
    live = liveRows(p.rows);
    if (origin.x >= live || origin.y >= p.n) return;
    fillTable();

    uint i = THREAD / ACROSS, j = THREAD % ACROSS;
    [[unroll]] for (uint s = 0; s < TOKENS * ROWS; s++) sums[s] = 0;
    for (uint k = 0; k < p.k; k += SLICE) {
        load(k);
        barrier();
        multiply(i, j);
        barrier();
    }
    [[unroll]] for (uint s = 0; s < TOKENS * ROWS; s++) {
        uint m = origin.x + i + s / ROWS * DOWN, n = origin.y + j + s % ROWS * ACROSS;
        if (m < live && n < p.n) finish(m, n, accumulated(sums[s], m, n));
    }
}
