#version 450
// Attention for many tokens on cooperative matrices: f16 factors with f32 sums. A subgroup takes FM rows, and keeps
// their queries and sums in fragments. A fragment's layout is the driver's secret, so scores pass through shared
// memory, where SHARE lanes turn each row into weights. For each tile, between two barriers:
//
//   1. the scores become weights, and this tile's values and the next one's keys go into shared memory;
//   2. the loads for the next step 1 start, the weights multiply the values, and the queries the keys.
//
// Rescaling the sums takes a matrix of factors, so a row's peak moves only when a score passes it by SLACK.
// internal/bound/attention.go accounts for the narrowing of queries and weights.
//
// variant base: -DMATRIX
#include "common.glsl"
#include "attention.glsl"
#include "staging.glsl"

layout(constant_id = 19) const uint FM = 16;
layout(constant_id = 20) const uint FN = 16;
layout(constant_id = 21) const uint FK = 16;
layout(constant_id = 22) const uint ROWS = 64;
layout(constant_id = 23) const uint KEYS = 32;
layout(constant_id = 24) const uint PADDED = 64;
#include "attention_runs.glsl"

// Weights are multiplied by LIFT. The greatest then still fits f16, and only those under 2⁻²⁴ of the peak are subnormal.
const float SLACK = 5.0, LIFT = 1024.0;

const uint SHARE = THREADS / ROWS, SCORE_STRIDE = KEYS / 4 + 1, WEIGHT_STRIDE = KEYS / 8 + 1, VALUES = KEYS * STRIDE;

// staged holds the queries at first, and then a tile's keys and its values.
shared uvec4 staged[(ROWS > 2 * KEYS ? ROWS : 2 * KEYS) * STRIDE], scores[ROWS * SCORE_STRIDE], weights[ROWS * WEIGHT_STRIDE];
shared float fades[ROWS * FN], shares[THREADS];
// The last tile in which a peak moved, as tilesDone counts.
shared uint moved[4]; // whole vectors, so that a driver keeps fades aligned for loadSums

#define TOP (subgroupIndex() * FM)
#define ROW (TOP + laneIndex() % FM)
#define PART (laneIndex() / FM)

FactorA queries[PADDED / FK];
Sums sums[PADDED / FN];
// unit turns a product of this thread's row into a score.
float unit, peak, total;
uint tilesDone = 0;

// Rounding would turn an infinity into NaN.
uvec2 narrowed(vec4 v) { return packQuad(mix(v, toElevenBits(v), lessThan(floatBitsToUint(v) & ~SIGN, uvec4(INFINITY)))); }

// Scales each query by the power of two that puts its largest element in [2¹⁴, 2¹⁵).
void prepare() {
    uint first = rowOf(ROW) * QUADS;
    uvec4 sizes = uvec4(0);
    DEAL(v, VECTORS, PART, SHARE) {
        sizes = max(sizes, max(floatBitsToUint(q[first + 2 * v]) & ~SIGN, floatBitsToUint(q[first + 2 * v + 1]) & ~SIGN));
    }
    // Biased exponents are whole numbers that a float holds.
    shares[PART * ROWS + ROW] = largest(vec4(sizes >> 23));
    if (THREAD == 0) moved[0] = 0;
    syncLanes();
    uint exponent = 1;
    [[unroll]] for (uint part = 0; part < SHARE; part++) exponent = max(exponent, max(uint(shares[part * ROWS + ROW]), 15) - 14);
    unit = uintBitsToFloat(exponent << 23) * (abs(p.scale) * LOG2_E);
    float shrink = uintBitsToFloat(254 - exponent << 23 | floatBitsToUint(p.scale) & SIGN);
    DEAL(v, ACROSS, PART, SHARE) {
        uint at = first + 2 * min(v, VECTORS - 1);
        staged[ROW * STRIDE + v] = v < VECTORS ? uvec4(narrowed(q[at] * shrink), narrowed(q[at + 1] * shrink)) : uvec4(0);
    }
    syncLanes();
    [[unroll]] for (uint d = 0; d < PADDED / FK; d++) {
        loadA(queries[d], staged, TOP * STRIDE + d * FK / 8, STRIDE, BY_ROWS);
    }
}

void score() {
    [[unroll]] for (uint k = 0; k < KEYS; k += FN) {
        Sums products = zeroSums();
        [[unroll]] for (uint d = 0; d < PADDED / FK; d++) {
            FactorB key;
            loadB(key, staged, k * STRIDE + d * FK / 8, STRIDE, BY_COLUMNS);
            products = multiplyAdd(queries[d], key, products);
        }
        storeSumBits(products, scores, TOP * SCORE_STRIDE + k / 4, SCORE_STRIDE);
    }
}

vec4 productQuad(uint quad) { return uintBitsToFloat(scores[ROW * SCORE_STRIDE + quad]); }

// from is the tile's first position less the first that the row sees, and count how many it sees.
bvec4 seen(uint quad, uint from, uint count) { return lessThan(from + 4 * quad + uvec4(0, 1, 2, 3), uvec4(count)); }

// Returns what the row's sums must be multiplied by. Every lane of a row finds the peak, which saves an exchange.
float weigh(bool masked, uint from, uint count) {
    vec4 tops = vec4(NO_PEAK);
    [[unroll]] for (uint i = 0; i < KEYS / 4; i++) {
        tops = max(tops, masked ? mix(vec4(NO_PEAK), productQuad(i), seen(i, from, count)) : productQuad(i));
    }
    // If these products were fused with the subtraction, a vast score could pass its own peak by more than SLACK.
    precise float top = largest(tops) * unit;
    float faded = 1.0;
    if (largest(tops) > NO_PEAK && top - peak > SLACK) {
        faded = fade(peak, top);
        peak = top;
        total *= faded;
        atomicMax(moved[0], tilesDone);
    }
    DEAL(v, KEYS / 8, PART, SHARE) {
        uvec2 halves[2];
        [[unroll]] for (uint i = 0; i < 2; i++) {
            precise vec4 below = productQuad(2 * v + i) * unit - peak;
            vec4 weight = exp2(below) * LIFT;
            if (masked) weight = mix(vec4(0), weight, seen(2 * v + i, from, count));
            total += sumOf(weight);
            halves[i] = packQuad(toElevenBits(weight));
        }
        weights[ROW * WEIGHT_STRIDE + v] = uvec4(halves[0], halves[1]);
    }
    return faded;
}

void rescale(float faded) {
    DEAL(i, FN, PART, SHARE) fades[TOP * FN + i * FM + ROW - TOP] = faded;
    syncLanes();
    Sums factors;
    loadSums(factors, fades, TOP * FN, FM, BY_COLUMNS);
    [[unroll]] for (uint d = 0; d < PADDED / FN; d++) sums[d] = multiplySums(sums[d], factors);
}

void blend() {
    [[unroll]] for (uint k = 0; k < KEYS; k += FK) {
        FactorA weight;
        loadA(weight, weights, TOP * WEIGHT_STRIDE + k / 8, WEIGHT_STRIDE, BY_ROWS);
        [[unroll]] for (uint d = 0; d < PADDED / FN; d++) {
            FactorB value;
            loadB(value, staged, VALUES + k * STRIDE + d * FN / 8, STRIDE, BY_ROWS);
            sums[d] = multiplyAdd(weight, value, sums[d]);
        }
    }
}

// The sums leave through scores, KEYS columns at a time.
void write(Pass pass) {
    shares[PART * ROWS + ROW] = total;
    barrier();
    total = 0.0;
    [[unroll]] for (uint part = 0; part < SHARE; part++) total += shares[part * ROWS + ROW];
    [[unroll]] for (uint d = 0; d < PADDED / FN; d++) {
        storeSumBits(sums[d], scores, TOP * SCORE_STRIDE + d * FN % KEYS / 4, SCORE_STRIDE);
        if ((d + 1) * FN % KEYS == 0 || d + 1 == PADDED / FN) {
            syncLanes();
            DEAL(i, KEYS / 4, PART, SHARE) finish(pass, ROW, d * FN / KEYS * (KEYS / 4) + i, productQuad(i), peak, total);
            syncLanes();
        }
    }
}

void attend(Pass pass) {
    uvec2 sight = sightOf(pass, ROW);
    peak = NO_PEAK;
    total = 0.0;
    [[unroll]] for (uint d = 0; d < PADDED / FN; d++) sums[d] = zeroSums();

    uvec4 keys[LOADS], values[LOADS];
    findPages(pass.span, pass.span.start);
    advance(pass.span, pass.span.start);
    GET_TILE(keys, keys)
    GET_TILE(values, values)
    PUT_TILE(staged, 0, keys, pass.span, pass.span.start)
    advance(pass.span, pass.span.start + KEYS);
    GET_TILE(keys, keys)
    barrier();

    for (uint tile = pass.span.start; tile < pass.span.end; tile += KEYS) {
        score();
        tilesDone++;
        barrier();
        float faded;
        if (tile >= sight.x && tile + KEYS <= sight.x + sight.y) {
            faded = weigh(false, 0, 0);
        } else {
            faded = weigh(true, tile - sight.x, sight.y);
        }
        PUT_TILE(staged, VALUES, values, pass.span, tile)
        PUT_TILE(staged, 0, keys, pass.span, tile + KEYS)
        GET_TILE(values, values)
        advance(pass.span, tile + 2 * KEYS);
        GET_TILE(keys, keys)
        barrier();
        if (moved[0] == tilesDone && tile > pass.span.start) rescale(faded);
        blend();
    }
    write(pass);
}
