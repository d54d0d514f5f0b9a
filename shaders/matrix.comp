#version 450
// The product for many tokens on cooperative matrices: f16 or float8 with f32 sums, or int8 with int32 sums.
// The f16 variant reads x as stage.comp leaves it. The others need one scale a row on both sides.
//
// Subgroups lie DOWN × ACROSS on the tile, and each keeps the sums of its patch in fragments. While they multiply one
// slice from shared memory, the threads load the next into registers and decode it. With two STAGES it then goes to
// the other half of each row, so a slice takes one barrier:
//
//   x row 0   [ stage 0 ][ stage 1 ][spare]      an odd number of 16-byte vectors, which staggers the banks
//   ...
//   w row 0   [ stage 0 ][ stage 1 ][spare]
//
// Row scales wait for the end, where sums pass through the same memory a strip at a time.
//
// variant base: -DMATRIX
// variant int: -DMATRIX -DINTEGER -DDOT
// variant conv_int: -DMATRIX -DINTEGER -DDOT -DCONV
// variant e4m3: -DMATRIX -DFLOAT8 -DFACTOR_E4M3
// variant e5m2: -DMATRIX -DFLOAT8 -DFACTOR_E5M2
#include "common.glsl"
#include "product.glsl"
#include "tile.glsl"

// The device's fragment is FM × FK by FK × FN.
layout(constant_id = 18) const uint FM = 16;
layout(constant_id = 19) const uint FN = 16;
layout(constant_id = 20) const uint FK = 16;
layout(constant_id = 21) const uint DOWN = 2;
layout(constant_id = 22) const uint ACROSS = 2;
layout(constant_id = 23) const uint LANES = 32;
layout(constant_id = 24) const uint STAGES = 2;
// Whether rows of y can be written 16 bytes at a time.
layout(constant_id = 25) const bool ALIGNED = true;

layout(binding = 6) readonly buffer ResidualQuads { vec4 residualQuads[]; };
layout(binding = 7) writeonly buffer YQuads { uvec4 yQuads[]; };

const uint THREADS = DOWN * ACROSS * LANES, PATCH_M = TILE_M / DOWN, PATCH_N = TILE_N / ACROSS;
const uint HIGH = PATCH_M / FM, WIDE = PATCH_N / FN, ROWS = TILE_M + TILE_N;

// A row's slice is VECTORS vectors. Fragments start on a vector, so if their rows are 8 bytes each vector takes two.
const uint PER_VECTOR = 128 / FACTOR_BITS, VECTORS = SLICE / PER_VECTOR, SPREAD = FK < PER_VECTOR ? 2 : 1;
const uint STRIDE = STAGES * VECTORS * SPREAD + 1;
// A strip is one fragment high and a patch wide.
const uint QUADS = PATCH_N / 4, STRIP = FM * (QUADS + 1), STRIPS = DOWN * ACROSS * STRIP;

shared uvec4 tile[ROWS * STRIDE > STRIPS ? ROWS * STRIDE : STRIPS];
shared float scales[ROWS];

// Threads take a vector of x, or a run of w, at a time.
const uint RUN_VECTORS = RUN / PER_VECTOR, RUNS = SLICE / RUN;
const uint X_LOADS = (TILE_M * VECTORS + THREADS - 1) / THREADS, W_LOADS = (TILE_N * RUNS + THREADS - 1) / THREADS;

uvec4 xHeld[X_LOADS], wHeld[W_LOADS * RUN_VECTORS];
Fetched wFetched[W_LOADS];
Sums sums[HIGH * WIDE];

// The row and the place in it of a thread's load, with each loads a row. Adjacent threads read adjacent bytes.
// Eight threads store at once, and rows of four vectors miss each other's banks if they go 0 4 1 5 2 6 3 7.
uvec2 placeOf(uint load, uint each) {
    uint item = load * THREADS + THREAD, row = item / each;
    return uvec2(VECTORS == 4 ? row & ~7u | (row & 1) << 2 | row >> 1 & 3 : row, item % each);
}

bool hasX(uint load) { return TILE_M * VECTORS % THREADS == 0 || placeOf(load, VECTORS).x < TILE_M; }
bool hasW(uint load) { return TILE_N * RUNS % THREADS == 0 || placeOf(load, RUNS).x < TILE_N; }

#ifdef INTEGER
#include "integer.glsl"

// Each row's zero point and sum, for the formula in integer.glsl. Threads keep their shares of the sums to the end.
const bool SHIFTED = wCENTRED || xZEROS;
shared int zeros[SHIFTED ? ROWS : 4], rowSums[SHIFTED ? ROWS : 4];
int xSums[X_LOADS], wSums[W_LOADS];

int byteSum(uvec4 v) { return dot16(v, uvec4(0x01010101)); }

uvec4 decodeVector(Fetched f, uint k, uint v) {
    uvec4 bytes;
    [[unroll]] for (uint i = 0; i < 4; i++) bytes[i] = wWiden(quadOf(wCODE, f.run, 4 * v + i).x);
    return bytes;
}

float wRowScale(uint n) { return wScale(n, 0); }

// Splits are joined as integers, so that the whole row is rounded once.
uint resultOf(uint bits, uint i, uint j) {
    int sum = SHIFTED ? centredSum(int(bits), rowSums[i], zeros[i], rowSums[j], zeros[j]) : int(bits);
    uint scaled = floatBitsToUint(float(sum) * (scales[i] * scales[j]));
    return p.splits > 1 ? uint(sum) : scaled;
}
#else
#ifdef FLOAT8
uvec4 decodeVector(Fetched f, uint k, uint v) { return f.run.low; }

float wRowScale(uint n) { return wScale(n, 0); }
#else
#include "halves.glsl"

uvec4 decodeVector(Fetched f, uint k, uint v) {
    vec3 block = halvesOf(f, k)[v / 2];
    return uvec4(stageQuad(quadOf(wCODE, f.run, 2 * v), block), stageQuad(quadOf(wCODE, f.run, 2 * v + 1), block));
}

float wRowScale(uint n) { return EXACT_CODES ? wScale(n, 0) : p.wRestore; }
#endif

uint resultOf(uint bits, uint i, uint j) {
    precise float scaled = uintBitsToFloat(bits) * scales[j] * scales[i];
    return floatBitsToUint(scaled);
}
#endif

void describeRows() {
    for (uint i = THREAD; i < ROWS; i += THREADS) {
        scales[i] = i < TILE_M ? xScale(tokenAt(i), 0) : wRowScale(rowAt(i - TILE_M));
#ifdef INTEGER
        if (!SHIFTED) continue;
        int zero = i < TILE_M ? xZero(tokenAt(i), 0) : wZero(rowAt(i - TILE_M), 0) + wCENTRE;
        int valid = int(min(kEnd, p.k) - kFirst), padding = int(kEnd - kFirst) - valid;
        zeros[i] = zero;
        rowSums[i] = i < TILE_M ? 0 : -valid * zero - padding * W_PADDING;
#endif
    }
}

void fetch(uint k) {
    [[unroll]] for (uint l = 0; l < W_LOADS; l++) {
        uvec2 at = placeOf(l, RUNS);
        if (hasW(l)) wFetched[l] = wFetch(rowAt(at.x), k + at.y * RUN, RUN);
    }
    [[unroll]] for (uint l = 0; l < X_LOADS; l++) {
        uvec2 at = placeOf(l, VECTORS);
        if (hasX(l)) xHeld[l] = tokenVector(at.x, k, at.y);
    }
}

void decode(uint k) {
    [[unroll]] for (uint l = 0; l < W_LOADS; l++) {
        if (!hasW(l)) continue;
        [[unroll]] for (uint v = 0; v < RUN_VECTORS; v++) {
            wHeld[l * RUN_VECTORS + v] = decodeVector(wFetched[l], k + placeOf(l, RUNS).y * RUN, v);
        }
    }
}

void putVector(uint row, uint vector, uvec4 value) {
    tile[row * STRIDE + vector * SPREAD] = value;
    if (SPREAD == 2) tile[row * STRIDE + vector * SPREAD + 1] = value.zwxy;
}

void put(uint stage) {
    [[unroll]] for (uint l = 0; l < X_LOADS; l++) {
        if (!hasX(l)) continue;
        uvec2 at = placeOf(l, VECTORS);
        putVector(at.x, stage * VECTORS + at.y, xHeld[l]);
#ifdef INTEGER
        if (wCENTRED) xSums[l] += byteSum(xHeld[l]);
#endif
    }
    [[unroll]] for (uint l = 0; l < W_LOADS; l++) {
        if (!hasW(l)) continue;
        uvec2 at = placeOf(l, RUNS);
        [[unroll]] for (uint v = 0; v < RUN_VECTORS; v++) {
            putVector(TILE_M + at.x, stage * VECTORS + at.y * RUN_VECTORS + v, wHeld[l * RUN_VECTORS + v]);
#ifdef INTEGER
            if (xZEROS) wSums[l] += byteSum(wHeld[l * RUN_VECTORS + v]);
#endif
        }
    }
}

// top and left are the patch's first rows of x and of w in the tile, and k is a column of the tile.
void multiplyStep(uint top, uint left, uint k) {
    uint vector = k * SPREAD / PER_VECTOR;
    FactorB w[WIDE];
    UNROLL_FRAGMENTS for (uint a = 0; a < WIDE; a++) loadB(w[a], tile, (left + a * FN) * STRIDE + vector, STRIDE, BY_COLUMNS);
    UNROLL_FRAGMENTS for (uint d = 0; d < HIGH; d++) {
        FactorA x;
        loadA(x, tile, (top + d * FM) * STRIDE + vector, STRIDE, BY_ROWS);
        UNROLL_FRAGMENTS for (uint a = 0; a < WIDE; a++) sums[d * WIDE + a] = multiplyAdd(x, w[a], sums[d * WIDE + a]);
    }
}

void multiply(uint top, uint left, uint stage) {
    if (FM * FN * FK > 8 * 8 * 8) {
        UNROLL_FRAGMENTS for (uint k = 0; k < SLICE; k += FK) multiplyStep(top, left, stage * SLICE + k);
    } else { // only lavapipe has these, and it takes seconds to compile them unrolled
        [[dont_unroll]] for (uint k = 0; k < SLICE; k += FK) multiplyStep(top, left, stage * SLICE + k);
    }
}

// Writes a strip to y. A lane keeps to one quad of columns, and adjacent lanes write adjacent bytes.
void writeStrip(uint strip, uint top, uint left) {
    const uint ROWS_AT_ONCE = LANES / QUADS, PASSES = (FM + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
    uint quad = laneIndex() % QUADS, first = laneIndex() / QUADS, j = left + 4 * quad, n = origin.y + j - TILE_M;
    if (n >= nEnd || first >= FM) return;
    if (!ALIGNED || origin.x + top + FM > live) {
        [[dont_unroll]] for (uint r = first; r < FM && origin.x + top + r < live; r += ROWS_AT_ONCE) {
            [[dont_unroll]] for (uint c = 0; c < min(4, nEnd - n); c++) {
                finish(outputRow(origin.x + top + r), n + c, resultOf(tile[strip + r * (QUADS + 1) + quad][c], top + r, j + c));
            }
        }
        return;
    }
    // All loads come first, since none may pass a store.
    uint column = p.firstColumn + n;
    vec4 biases = BIAS ? vec4(bias[column], bias[column + 1], bias[column + 2], bias[column + 3]) : vec4(0), residuals[PASSES];
    [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        if (RESIDUAL) residuals[pass] = residualQuads[((origin.x + top + first + pass * ROWS_AT_ONCE) * p.columns + column) / 4];
    }
    [[unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        uint r = first + pass * ROWS_AT_ONCE, m = origin.x + top + r;
        uvec4 bits = tile[strip + r * (QUADS + 1) + quad];
        [[unroll]] for (uint c = 0; c < 4; c++) bits[c] = resultOf(bits[c], top + r, j + c);
        if (BIAS) bits = floatBitsToUint(uintBitsToFloat(bits) + biases);
        if (RESIDUAL) bits = floatBitsToUint(uintBitsToFloat(bits) + residuals[pass]);
        yQuads[(outputRow(m) * p.columns + column) / 4] = bits;
    }
}

void main() {
    if (!findTile()) return;
    fetch(kFirst);
    fillTable();
    describeRows();
    decode(kFirst);

    uint top = subgroupIndex() / ACROSS * PATCH_M, left = TILE_M + subgroupIndex() % ACROSS * PATCH_N;
    UNROLL_FRAGMENTS for (uint f = 0; f < HIGH * WIDE; f++) sums[f] = zeroSums();
#ifdef INTEGER
    [[unroll]] for (uint l = 0; l < X_LOADS; l++) xSums[l] = 0;
    [[unroll]] for (uint l = 0; l < W_LOADS; l++) wSums[l] = 0;
#endif
    for (uint k = kFirst, stage = 0; k < kEnd; k += SLICE, stage = (stage + 1) % STAGES) {
        put(stage);
        barrier();
        // The branch also keeps a compiler from moving the loads down to their use.
        if (k + SLICE < kEnd) fetch(k + SLICE);
        multiply(top, left, stage);
        decode(k + SLICE);
        if (STAGES == 1) barrier();
    }
#ifdef INTEGER
    [[unroll]] for (uint l = 0; l < X_LOADS; l++) {
        if (wCENTRED && hasX(l)) atomicAdd(rowSums[placeOf(l, VECTORS).x], xSums[l]);
    }
    [[unroll]] for (uint l = 0; l < W_LOADS; l++) {
        if (xZEROS && hasW(l)) atomicAdd(rowSums[TILE_M + placeOf(l, RUNS).x], wSums[l]);
    }
#endif
    barrier();

    uint strip = subgroupIndex() * STRIP;
    [[dont_unroll]] for (uint d = 0; d < HIGH; d++) {
        // Fragments stay in registers only if every index into them is a constant.
        UNROLL_FRAGMENTS for (uint f = 0; f < HIGH * WIDE; f++) {
            if (f / WIDE == d) storeSumBits(sums[f], tile, strip + f % WIDE * FN / 4, QUADS + 1);
        }
        syncLanes();
        writeStrip(strip, top + d * FM, left);
        syncLanes();
    }
}
