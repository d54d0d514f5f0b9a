#version 450
// Attention over paged keys and values, with an online softmax. A workgroup takes one token, HEADS query heads that
// share a KV head, and one of p.splits stretches of the context. It walks the stretch in tiles of one key a thread:
//
//   1. each thread scores its key for all heads;
//   2. the running maxima move up, and the scores become weights in shared memory;
//   3. threads regroup as (lane, quad), and each lane adds its share of the tile's values.
//
// With one split it writes the result. Otherwise merge.comp joins what it leaves: for each (token, head, split),
// DIM sums, then the maximum and the total weight.
//
// variant base:
// variant subgroup: -DSUBGROUP
#include "common.glsl"
#include "codes.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint heads, kvHeads, splits, window;
    float scale;
} p;

layout(constant_id = 12) const uint CODE = F16;
layout(constant_id = 13) const uint DIM = 64;
layout(constant_id = 14) const uint HEADS = 1;
layout(constant_id = 15) const uint PAGE = 16;

// TILE is also the size of the workgroup, by which older MoltenVK cannot size an array.
const uint TILE = 64, QUADS = DIM / 4, LANES = TILE / QUADS;
const float LOWEST = -3e38;

layout(binding = 1) readonly buffer Q { vec4 q[]; };
layout(binding = 2) readonly buffer Keys8 { uint keys8[]; };
layout(binding = 2) readonly buffer Keys16 { uvec2 keys16[]; };
layout(binding = 2) readonly buffer Keys32 { uvec4 keys32[]; };
layout(binding = 3) readonly buffer Values8 { uint values8[]; };
layout(binding = 3) readonly buffer Values16 { uvec2 values16[]; };
layout(binding = 3) readonly buffer Values32 { uvec4 values32[]; };
layout(binding = 4) readonly buffer Pages { uint pages[]; };
layout(binding = 5) readonly buffer Firsts { uint firsts[]; };
layout(binding = 6) readonly buffer Lengths { uint lengths[]; };
layout(binding = 7) writeonly buffer Y { vec4 y[]; };

#define POOL_QUAD(pool, at) \
    decodeQuad(CODE, CODE == F32 ? pool##32[at] : CODE == F16 ? uvec4(pool##16[at], 0, 0) : uvec4(pool##8[at]), vec4(0))

#define REDUCED HEADS
#include "reduce.glsl"

shared vec4 queries[HEADS * QUADS], laneSums[TILE];
shared float weights[HEADS * TILE], laneTotals[TILE];
shared uint offsets[TILE];

float peaks[HEADS], totals[HEADS];
vec4 sums[HEADS];

// Steps 1 and 2. A thread beyond the tile's count reads nothing, since the pool may hold anything there.
void weigh(uint offset, bool visible) {
    float scores[HEADS];
    [[unroll]] for (uint h = 0; h < HEADS; h++) scores[h] = 0.0;
    for (uint i = 0; visible && i < QUADS; i++) {
        vec4 key = POOL_QUAD(keys, offset + i);
        [[unroll]] for (uint h = 0; h < HEADS; h++) scores[h] = addDot(scores[h], queries[h * QUADS + i], key);
    }
    [[unroll]] for (uint h = 0; h < HEADS; h++) offer(MAXIMUM, h, floatBitsToUint(visible ? scores[h] : LOWEST));
    barrier();
    offsets[THREAD] = offset;
    [[unroll]] for (uint h = 0; h < HEADS; h++) {
        float peak = max(peaks[h], uintBitsToFloat(total(MAXIMUM, h))), fade = exp(max(peaks[h] - peak, -200.0));
        peaks[h] = peak;
        totals[h] *= fade;
        sums[h] *= fade;
        weights[h * TILE + THREAD] = exp(scores[h] - peak);
    }
    barrier();
}

// Step 3.
void blend(uint count) {
    for (uint j = THREAD / QUADS; THREAD < LANES * QUADS && j < count; j += LANES) {
        vec4 value = POOL_QUAD(values, offsets[j] + THREAD % QUADS);
        [[unroll]] for (uint h = 0; h < HEADS; h++) {
            totals[h] += weights[h * TILE + j];
            sums[h] += weights[h * TILE + j] * value;
        }
    }
}

void writeHead(uint h, uint head, uint split) {
    laneSums[THREAD] = sums[h];
    laneTotals[THREAD] = totals[h];
    barrier();
    if (THREAD < QUADS) {
        vec4 sum = vec4(0);
        float weight = 0.0;
        for (uint lane = 0; lane < LANES; lane++) {
            sum += laneSums[lane * QUADS + THREAD];
            weight += laneTotals[lane * QUADS];
        }
        if (p.splits == 1) {
            y[head * QUADS + THREAD] = sum / weight;
        } else {
            uint at = (head * p.splits + split) * (QUADS + 1);
            y[at + THREAD] = sum;
            if (THREAD == 0) y[at + QUADS] = vec4(peaks[h], weight, 0, 0);
        }
    }
    barrier();
}

void main() {
    // head counts through all tokens.
    uint split = groupIndex() % p.splits, head = groupIndex() / p.splits * HEADS, token = head / p.heads;
    if (token >= liveRows(p.rows)) return;
    uint kvHead = head % p.heads / (p.heads / p.kvHeads), firstPage = firsts[token];

    uint end = lengths[token], start = p.window > 0 ? end - min(end, p.window) : 0;
    uint stretch = ceilDiv(end - start, p.splits * TILE) * TILE;
    start += split * stretch;
    end = min(end, start + stretch);

    for (uint i = THREAD; i < HEADS * QUADS; i += TILE) queries[i] = q[head * QUADS + i] * p.scale;
    [[unroll]] for (uint h = 0; h < HEADS; h++) {
        peaks[h] = LOWEST;
        totals[h] = 0.0;
        sums[h] = vec4(0);
    }
    barrier();
    for (; start < end; start += TILE) {
        uint position = min(start + THREAD, end - 1), slot = pages[firstPage + position / PAGE] * PAGE + position % PAGE;
        weigh((slot * p.kvHeads + kvHead) * QUADS, start + THREAD < end);
        blend(min(end - start, TILE));
    }
    [[unroll]] for (uint h = 0; h < HEADS; h++) writeHead(h, head + h, split);
}
