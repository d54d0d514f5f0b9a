#version 450
// The product for many tokens on cooperative matrices: f16 with f32 sums, or int8 with int32 sums.
// Each thread decodes whole 32-column chunks of rows into shared memory. Four subgroups, two by two, then each
// multiply DOWN × ACROSS fragments. Row scales wait for the end, where sums pass through shared memory
// because a fragment's layout is the driver's secret.
//
// The f16 variant reads x as stage.comp leaves it. The int8 one needs one scale a row on both sides.
//
// variant base: -DMATRIX
// variant int: -DMATRIX -DINTEGER -DDOT
#include "common.glsl"
#include "product.glsl"

// The device's fragment is FM × FK by FK × FN.
layout(constant_id = 15) const uint FM = 16;
layout(constant_id = 16) const uint FN = 16;
layout(constant_id = 17) const uint FK = 16;
layout(constant_id = 18) const uint DOWN = 2;
layout(constant_id = 19) const uint ACROSS = 2;

const uint TILE_M = 2 * DOWN * FM, TILE_N = 2 * ACROSS * FN, SLICE = 32;

const uint PER_WORD = 32 / FACTOR_BITS;

// The tile holds x's rows, then w's. The 16 spare bytes in each stagger the banks.
const uint STRIDE = SLICE / PER_WORD + 4;
shared uint tile[(TILE_M + TILE_N) * STRIDE];
shared Sum fragments[4 * FM * FN];

void put(uint row, uint word, uvec4 words) {
    [[unroll]] for (uint i = 0; i < 4; i++) tile[row * STRIDE + word + i] = words[i];
}

#ifdef INTEGER
#include "integer.glsl"

// Each row's share of the zero-point correction. Only the thread that loads a row touches its entry.
shared int rowSums[TILE_M + TILE_N];

void putChunk(uint row, uint k, Chunk c) {
    put(row, 0, c.low);
    put(row, 4, c.high);
    rowSums[row] = k == 0 ? c.first.sum : rowSums[row] + c.first.sum;
}

void loadX(uint i, uint m, uint k) { putChunk(i, k, xChunk(m, k)); }

void loadW(uint j, uint n, uint k) { putChunk(TILE_M + j, k, wChunk(n, k)); }

float result(int sum, uint i, uint j, uint m, uint n) {
    return accumulated(uint(centredSum(sum, rowSums[i], xZero(m, 0), rowSums[TILE_M + j], wZero(n, 0) + W_CENTRE)), m, n);
}
#else
#include "staging.glsl"

// Such codes fit f16 exactly, and their scale waits for the end.
const bool EXACT_CODES = wGROUP == 0 && wCODE != BF16 && !wOFFSETS;
const uint RUN = wBITS == 16 ? 16 : 32;

void loadX(uint i, uint m, uint k) {
    [[unroll]] for (uint v = 0; v < 4; v++) put(i, 4 * v, xvectors[(m * p.x.codeStride + k / 2) / 4 + v]);
}

// The factors are already shrunk, which is exact. The product is rounded before the offset is added, on any driver.
uvec2 stageQuad(uvec4 raw, float zero, vec2 factors) {
    vec4 v = wDecode(raw, vec4(zero));
    if (EXACT_CODES) return packQuad(v);
    if (wCODE == BF16) return packQuad(v * factors.x);
    if (!wOFFSETS) return packQuad(toElevenBits(v * factors.x));
    precise vec4 value = v * factors.x + factors.y;
    return packQuad(toElevenBits(value));
}

void loadW(uint j, uint n, uint k) {
    vec2 factors[2];
    float zeros[2];
    [[unroll]] for (uint i = 0; i < 2; i++) {
        factors[i] = i == 0 || wHALVES ? wFactors(n, k, i) * p.wShrink : factors[0];
        zeros[i] = i == 0 || wHALVES ? float(wZero(n, k + 16 * i)) : zeros[0];
    }
    [[unroll]] for (uint start = 0; start < SLICE; start += RUN) {
        Run run = wRun(n, k + start, RUN);
        [[unroll]] for (uint q = 0; q < RUN / 4; q += 2) {
            uint i = q / 4;
            uvec2 a = stageQuad(quadOf(wCODE, run, q), zeros[i], factors[i]), b = stageQuad(quadOf(wCODE, run, q + 1), zeros[i], factors[i]);
            put(TILE_M + j, start / 2 + 2 * q, uvec4(a, b));
        }
    }
}

float result(float sum, uint i, uint j, uint m, uint n) {
    precise float scaled = sum * (EXACT_CODES ? wScale(n, 0) : p.wRestore) * xScale(m, 0);
    return scaled;
}
#endif

void main() {
    uvec2 origin = tileOrigin(TILE_M, TILE_N);
    uint live = liveRows(p.rows);
    if (origin.x >= live || origin.y >= p.n) return;
    fillTable();

    uint top = subgroupIndex() / 2 * DOWN * FM, left = subgroupIndex() % 2 * ACROSS * FN;
    Sums sums[DOWN * ACROSS];
    [[unroll]] for (uint f = 0; f < DOWN * ACROSS; f++) sums[f] = zeroSums();

    for (uint k = 0; k < p.k; k += SLICE) {
        // Rows beyond the edge repeat the last one, and their results are dropped.
        for (uint j = THREAD; j < TILE_N; j += LOCAL) loadW(j, min(origin.y + j, p.n - 1), k);
        for (uint i = LOCAL - 1 - THREAD; i < TILE_M; i += LOCAL) loadX(i, min(origin.x + i, live - 1), k);
        barrier();
        for (uint word = 0; word < SLICE / PER_WORD; word += FK / PER_WORD) {
            FactorB w[ACROSS];
            [[unroll]] for (uint a = 0; a < ACROSS; a++) {
                loadB(w[a], tile, (TILE_M + left + a * FN) * STRIDE + word, STRIDE, BY_COLUMNS);
            }
            [[unroll]] for (uint d = 0; d < DOWN; d++) {
                FactorA x;
                loadA(x, tile, (top + d * FM) * STRIDE + word, STRIDE, BY_ROWS);
                [[unroll]] for (uint a = 0; a < ACROSS; a++) sums[d * ACROSS + a] = multiplyAdd(x, w[a], sums[d * ACROSS + a]);
            }
        }
        barrier();
    }

    uint mine = subgroupIndex() * FM * FN;
    [[unroll]] for (uint f = 0; f < DOWN * ACROSS; f++) {
        storeSums(sums[f], fragments, mine, FN, BY_ROWS);
        barrier();
        for (uint e = laneIndex(); e < FM * FN; e += laneCount()) {
            uint i = top + f / ACROSS * FM + e / FN, j = left + f % ACROSS * FN + e % FN;
            uint m = origin.x + i, n = origin.y + j;
            if (m < live && n < p.n) finish(m, n, result(fragments[mine + e], i, j, m, n));
        }
        barrier();
    }
}
