#version 450
// The tiled product for many tokens, without matrix units. The threads load the next slice of both operands into
// registers while each multiplies TOKENS rows of x by ROWS rows of w from shared memory. A thread's rows are strided,
// so that neighbours read different banks and write adjacent columns.
//
//   thread (i, j), DOWN × 16:   tokens i, i + DOWN ...   weight rows j, j + 16 ...
//
// With CONV, x is the patches of images.
//
// variant base:
// variant int: -DINTEGER
// variant int_dot: -DINTEGER -DDOT
// variant conv: -DCONV
// variant conv_int: -DCONV -DINTEGER
// variant conv_int_dot: -DCONV -DINTEGER -DDOT
#include "common.glsl"
#include "product.glsl"
#include "tile.glsl"

layout(constant_id = 18) const uint DOWN = 8;

const uint ACROSS = 16, THREADS = DOWN * ACROSS, TOKENS = TILE_M / DOWN, ROWS = TILE_N / ACROSS;

// The row and the place in it of a thread's load, with each loads a row. Adjacent threads read adjacent bytes.
uvec2 placeOf(uint load, uint each) { return uvec2((load * THREADS + THREAD) / each, THREAD % each); }

bool within(uint load, uint each, uint rows) { return rows * each % THREADS == 0 || placeOf(load, each).x < rows; }

uint sums[TOKENS * ROWS];

const Fetched NOTHING = Fetched(Run(uvec4(0), uvec4(0)), Packed(uvec2(0), 0), Packed(uvec2(0), 0));

#ifdef INTEGER
#include "integer.glsl"

const uint CHUNKS = SLICE / 32, PLANE = TILE_M + TILE_N;
const uint X_LOADS = (TILE_M * CHUNKS + THREADS - 1) / THREADS, W_LOADS = (TILE_N * CHUNKS + THREADS - 1) / THREADS;

// Each chunk's plane holds x's rows, then w's. Second terms lie apart, so that a row stays 48 bytes, which staggers
// the banks. Terms are the scale, offset, zero point and sum, all as floats, since cards multiply those faster.
struct Stored { uvec4 low, high; vec4 terms; };
shared Stored tile[CHUNKS * PLANE];
shared vec4 seconds[wHALVES ? CHUNKS * PLANE : 1];

Fetched xFetched[X_LOADS], wFetched[W_LOADS];
// If WHOLE, zero points wait for the end.
int xSums[TOKENS], wSums[ROWS];

// With the last slice's values gone, a compiler need not copy the new ones into their registers, and wait to do so.
void forget() {
    [[unroll]] for (uint l = 0; l < X_LOADS; l++) xFetched[l] = NOTHING;
    [[unroll]] for (uint l = 0; l < W_LOADS; l++) wFetched[l] = NOTHING;
}

void fetch(uint k) {
    [[unroll]] for (uint l = 0; l < W_LOADS; l++) {
        uvec2 at = placeOf(l, CHUNKS);
        if (within(l, CHUNKS, TILE_N)) wFetched[l] = wFetch(rowAt(at.x), k + 32 * at.y, 32);
    }
    [[unroll]] for (uint l = 0; l < X_LOADS; l++) {
        uvec2 at = placeOf(l, CHUNKS);
        if (within(l, CHUNKS, TILE_M)) xFetched[l] = tokenChunk(at.x, k + 32 * at.y);
    }
}

vec4 floatsOf(Terms t) { return WHOLE ? vec4(0, 0, 0, t.sum) : vec4(t.scale, t.offset, t.zero, t.sum); }

void putChunk(uint at, Chunk c) {
    tile[at] = Stored(c.low, c.high, floatsOf(c.first));
    if (wHALVES) seconds[at] = floatsOf(c.second);
}

void put(uint k) {
    [[unroll]] for (uint l = 0; l < W_LOADS; l++) {
        uvec2 at = placeOf(l, CHUNKS);
        if (within(l, CHUNKS, TILE_N)) putChunk(at.y * PLANE + TILE_M + at.x, wChunkOf(wFetched[l], k + 32 * at.y));
    }
    [[unroll]] for (uint l = 0; l < X_LOADS; l++) {
        uvec2 at = placeOf(l, CHUNKS);
        if (within(l, CHUNKS, TILE_M)) putChunk(at.y * PLANE + at.x, xChunkOf(xFetched[l], k + 32 * at.y));
    }
}

// One chain, which needs no additions beside the dot instructions.
int addDots(int sum, uvec4 a, uvec4 b) { return sum + dot4(a.x, b.x) + dot4(a.y, b.y) + dot4(a.z, b.z) + dot4(a.w, b.w); }

// addPiece in floats. A piece's integers are under 2²⁴, so centring them is still exact.
uint addScaled(uint total, int products, vec4 x, vec4 w) {
    float sum = float(products);
    if (wCENTRED) sum = fma(-w.z, x.w, sum);
    if (xZEROS) sum = fma(-x.z, w.w, sum);
    sum = fma(sum, x.x * w.x, uintBitsToFloat(total));
    return floatBitsToUint(wOFFSETS ? fma(x.y, w.y, sum) : sum);
}

void multiply(uint i, uint j) {
    [[dont_unroll]] for (uint plane = 0; plane < CHUNKS * PLANE; plane += PLANE) {
        Stored w[ROWS];
        vec4 wSecond[ROWS];
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            w[r] = tile[plane + TILE_M + j + r * ACROSS];
            if (wHALVES) wSecond[r] = seconds[plane + TILE_M + j + r * ACROSS];
            if (WHOLE && xZEROS) wSums[r] += int(w[r].terms.w);
        }
        [[unroll]] for (uint t = 0; t < TOKENS; t++) {
            Stored x = tile[plane + i + t * DOWN];
            vec4 xSecond = wHALVES ? seconds[plane + i + t * DOWN] : vec4(0);
            if (WHOLE && wCENTRED) xSums[t] += int(x.terms.w);
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                uint total = sums[t * ROWS + r];
                int products = addDots(WHOLE ? int(total) : 0, x.low, w[r].low);
                if (wHALVES) total = addScaled(total, products, x.terms, w[r].terms);
                products = addDots(wHALVES ? 0 : products, x.high, w[r].high);
                sums[t * ROWS + r] = WHOLE ? uint(products) : addScaled(total, products, wHALVES ? xSecond : x.terms, wHALVES ? wSecond[r] : w[r].terms);
            }
        }
    }
}

// Centres and scales whole rows. Splits are joined as integers, so that they too are rounded once.
void conclude(uint i, uint j) {
    if (!WHOLE) return;
    [[unroll]] for (uint s = 0; s < TOKENS * ROWS; s++) {
        uint m = tokenAt(i + s / ROWS * DOWN), n = rowAt(j + s % ROWS * ACROSS);
        uint sum = uint(centredSum(int(sums[s]), xSums[s / ROWS], xZero(m, 0), wSums[s % ROWS], wZero(n, 0) + wCENTRE));
        uint scaled = floatBitsToUint(accumulated(sum, m, n));
        sums[s] = p.splits > 1 ? sum : scaled;
    }
}
#else
const uint QUADS = SLICE / 4;
// f32 weights, and those whose blocks can end anywhere, are decoded a quad at a time as they are loaded.
const bool BY_QUADS = wFINE || wCODE == F32;
const uint W_EACH = BY_QUADS ? QUADS : SLICE / RUN;
const uint X_LOADS = (TILE_M * QUADS + THREADS - 1) / THREADS, W_LOADS = (TILE_N * W_EACH + THREADS - 1) / THREADS;

// x's rows, then w's. The spare quad in each staggers the banks.
shared vec4 tile[TILE_M + TILE_N][QUADS + 1];

vec4 xHeld[X_LOADS], wHeld[W_LOADS];
Fetched wFetched[W_LOADS];

void forget() {
    [[unroll]] for (uint l = 0; l < X_LOADS; l++) xHeld[l] = vec4(0);
    [[unroll]] for (uint l = 0; l < W_LOADS; l++) {
        wHeld[l] = vec4(0);
        wFetched[l] = NOTHING;
    }
}

void fetch(uint k) {
    [[unroll]] for (uint l = 0; l < W_LOADS; l++) {
        uvec2 at = placeOf(l, W_EACH);
        if (!within(l, W_EACH, TILE_N)) continue;
        if (BY_QUADS) wHeld[l] = wValues(rowAt(at.x), k + 4 * at.y);
        else wFetched[l] = wFetch(rowAt(at.x), k + RUN * at.y, RUN);
    }
    [[unroll]] for (uint l = 0; l < X_LOADS; l++) {
        uvec2 at = placeOf(l, QUADS);
        if (within(l, QUADS, TILE_M)) xHeld[l] = tokenValues(at.x, k + 4 * at.y);
    }
}

void put(uint k) {
    [[unroll]] for (uint l = 0; l < X_LOADS; l++) {
        uvec2 at = placeOf(l, QUADS);
        if (within(l, QUADS, TILE_M)) tile[at.x][at.y] = xHeld[l];
    }
    [[unroll]] for (uint l = 0; l < W_LOADS; l++) {
        uvec2 at = placeOf(l, W_EACH);
        if (!within(l, W_EACH, TILE_N)) continue;
        if (BY_QUADS) {
            tile[TILE_M + at.x][at.y] = wHeld[l];
            continue;
        }
        vec3 blocks[2] = halvesOf(wFetched[l], k + RUN * at.y);
        [[unroll]] for (uint q = 0; q < RUN / 4; q++) {
            vec4 scaled = wDecode(quadOf(wCODE, wFetched[l].run, q), blocks[q / 4].zzzz) * blocks[q / 4].x;
            tile[TILE_M + at.x][at.y * RUN / 4 + q] = wOFFSETS ? scaled + blocks[q / 4].y : scaled;
        }
    }
}

void multiply(uint i, uint j) {
    [[dont_unroll]] for (uint q = 0; q < QUADS; q++) {
        vec4 w[ROWS];
        [[unroll]] for (uint r = 0; r < ROWS; r++) w[r] = tile[TILE_M + j + r * ACROSS][q];
        [[unroll]] for (uint t = 0; t < TOKENS; t++) {
            vec4 x = tile[i + t * DOWN][q];
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                sums[t * ROWS + r] = floatBitsToUint(addDot(uintBitsToFloat(sums[t * ROWS + r]), x, w[r]));
            }
        }
    }
}
#endif

void main() {
    if (!findTile()) return;
    fillTable();

    uint i = THREAD / ACROSS, j = THREAD % ACROSS;
    [[unroll]] for (uint s = 0; s < TOKENS * ROWS; s++) sums[s] = 0;
#ifdef INTEGER
    [[unroll]] for (uint t = 0; t < TOKENS; t++) xSums[t] = 0;
    [[unroll]] for (uint r = 0; r < ROWS; r++) wSums[r] = 0;
#endif
    // Each turn loads the slice at k while it multiplies the one before.
    for (uint k = kFirst; k <= kEnd; k += SLICE) {
        forget();
        if (k < kEnd) fetch(k);
        if (k > kFirst) multiply(i, j);
        barrier();
        put(k);
        barrier();
    }
#ifdef INTEGER
    conclude(i, j);
#endif
    // All loads come first, since none may pass a store.
    [[unroll]] for (uint s = 0; s < TOKENS * ROWS; s++) {
        sums[s] = withAddends(tokenAt(i + s / ROWS * DOWN), rowAt(j + s % ROWS * ACROSS), sums[s]);
    }
    [[unroll]] for (uint s = 0; s < TOKENS * ROWS; s++) {
        uint m = origin.x + i + s / ROWS * DOWN, n = origin.y + j + s % ROWS * ACROSS;
        if (m < live && n < nEnd) y[indexOf(outputRow(m), n)] = sums[s];
    }
}
