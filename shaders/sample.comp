#version 450
// Sampling as ir.Draw defines it, after survey.comp. One workgroup takes a row.
//
// Top-k, top-p and the draw ask one question: at which token, in falling order, does the running count or weight exceed
// a target? Histograms narrow the range of ranks until its tokens fit a window of one for each thread, and those are
// ordered by comparing all pairs. A pass skips the blocks whose peaks are below its range, and a later question first
// tries the window that it finds. So a usual top-k reads about k blocks, once. All sums are integers.
#include "common.glsl"
#include "codes.glsl"
#include "ranks.glsl"
#include "best.glsl"

// The size of the window and of a histogram: a power of two from 32 to LOCAL.
layout(constant_id = 12) const uint SLOTS = 128;
const uint BAND = 16, BANDS = SLOTS / BAND;

layout(binding = 2) writeonly buffer Y { uint y[]; };
layout(binding = 3) readonly buffer Draws { Draw draws[]; };
layout(binding = 4) readonly buffer Ranks { uint ranks[]; };
layout(binding = 4) readonly buffer RankQuads { uvec4 rankQuads[]; };

const uint STEP_BITS = 20, WHOLE_SHARE = 0xFFFFFFFFu;

// A weight of 64 bits is a uvec2, low word first. A tally is a weight, and then a count of tokens.
uvec3 plus(uvec3 a, uvec3 b) {
    uint carry, low = uaddCarry(a.x, b.x, carry);
    return uvec3(low, a.y + b.y + carry, a.z + b.z);
}

uvec2 minus(uvec2 a, uvec2 b) {
    uint borrow, low = usubBorrow(a.x, b.x, borrow);
    return uvec2(low, a.y - b.y - borrow);
}

bool above(uvec2 a, uvec2 b) { return a.y > b.y || a.y == b.y && a.x > b.x; }

uvec2 share(uvec2 weight, uint fraction) {
    uint high, low, middle, dropped;
    umulExtended(weight.y, fraction, high, low);
    umulExtended(weight.x, fraction, middle, dropped);
    return plus(uvec3(low, high, 0), uvec3(middle, 0, 0)).xy;
}

uint row;
float peak, scale;

// ir.Draw's Weight.
uint weightOf(uint rank) {
    precise float gap = (peak - logitOf(rank)) * scale;
    uint steps = uint(uintBitsToFloat(min(floatBitsToUint(gap), floatBitsToUint(float(32 << STEP_BITS)))));
    precise float x = float(steps % (1 << STEP_BITS)) * (1.0 / (1 << STEP_BITS));
    precise float power = x * (x * (x * (x * (x * -0.00100363046 + 0.00934423134) - 0.0554085597) + 0.240214691) - 0.693146944) + 1.0;
    return steps < 32 << STEP_BITS ? uint(max(power, 0.5) * 2147483648.0) >> (steps >> STEP_BITS) : 0;
}

// A rank below which no token has that weight. The margins cover a driver's logarithm and division.
uint floorFor(float weight) {
    float halvings = 31.02 - log2(clamp(weight, 1.0, 2147483648.0));
    return rankOf(floatBitsToUint(peak - halvings * float(1 << STEP_BITS) / scale)) - 1;
}

uint peakOf(uint block) { return peakPairs[(row * p.blocks + block) / 2][block % 2 * 2]; }

shared uint lows[SLOTS], highs[SLOTS], counts[SLOTS];

uvec3 bin(uint i) { return uvec3(lows[i], highs[i], counts[i]); }

void addTo(uint i, uvec2 weight) {
    uint high = weight.y + uint(atomicAdd(lows[i], weight.x) > ~weight.x);
    if (high != 0) atomicAdd(highs[i], high);
}

shared uvec3 window[SLOTS]; // rank, index, weight
shared uint listed;

void clear() {
    barrier();
    if (THREAD < SLOTS) lows[THREAD] = highs[THREAD] = counts[THREAD] = 0;
    if (THREAD == 0) listed = 0;
    barrier();
}

// A rank that k tokens reach, for k up to SLOTS: the k-th greatest of the peaks of SLOTS separate parts of the row.
uint floorOfTop(uint k, uint own) {
    clear();
    atomicMax(counts[THREAD % SLOTS], own);
    barrier();
    if (THREAD < SLOTS) {
        uint rank = counts[THREAD], reaching = 0;
        for (uint first = 0; first < SLOTS; first += BAND) {
            [[unroll]] for (uint i = 0; i < BAND; i++) reaching += uint(counts[first + i] >= rank);
        }
        if (reaching >= k) atomicMax(listed, rank);
    }
    barrier();
    return max(listed, 1);
}

// The weight of the tokens from a rank up that weigh at least so much each.
uvec2 total(uint lowest, uint least) {
    clear();
    uvec3 sum = uvec3(0);
    for (uint block = THREAD; block < p.blocks; block += LOCAL) {
        if (peakOf(block) < lowest) continue;
        for (uint i = 0; i < BLOCK_QUADS; i++) {
            uvec4 quad = rankQuads[row * p.blocks * BLOCK_QUADS + quadOf(block, i)];
            [[unroll]] for (uint j = 0; j < 4; j++) {
                uint weight = weightOf(max(quad[j], lowest));
                sum = plus(sum, uvec3(quad[j] >= lowest && weight >= least ? weight : 0, 0, 0));
            }
        }
    }
    addTo(THREAD % BAND, sum.xy);
    barrier();
    sum = uvec3(0);
    [[unroll]] for (uint i = 0; i < BAND; i++) sum = plus(sum, bin(i));
    return sum.xy;
}

// The tokens with ranks from top down to top − depth, and indices from first to first + width.
// Histograms divide the ranks until one is left, and then the indices.
struct Range { uint top, depth, first, width; };

uint shiftOf(Range r) { return max(findMSB(r.depth > 0 ? r.depth : r.width) + 1 - findMSB(SLOTS), 0); }

// Counts a range's tokens in listed, and fills the histogram and as much of the window as they need.
void gather(Range r) {
    clear();
    uint shift = shiftOf(r);
    for (uint block = THREAD; block < p.blocks; block += LOCAL) {
        if (peakOf(block) < r.top - r.depth) continue;
        uint hits = 0;
        [[unroll]] for (uint i = 0; i < BLOCK_QUADS; i++) {
            uvec4 quad = rankQuads[row * p.blocks * BLOCK_QUADS + quadOf(block, i)];
            [[unroll]] for (uint j = 0; j < 4; j++) hits |= r.top - quad[j] <= r.depth ? 1u << 4 * i + j : 0;
        }
        for (; hits != 0; hits &= hits - 1) {
            uint hit = findLSB(hits), index = 4 * quadOf(block, hit / 4) + hit % 4;
            if (index - r.first > r.width) continue;
            uint rank = ranks[row * p.blocks * BLOCK_QUADS * 4 + index], weight = weightOf(rank);
            uint i = (r.depth > 0 ? r.top - rank : index - r.first) >> shift, slot = atomicAdd(listed, 1);
            atomicAdd(counts[i], 1);
            addTo(i, uvec2(weight, 0));
            if (slot < SLOTS) window[slot] = uvec3(rank, index, weight);
        }
    }
    barrier();
}

// The question: a count in target.x, or else a weight.
bool byCount;
uvec2 target;

bool exceeds(uvec3 tally) { return byCount ? tally.z > target.x : above(tally.xy, target); }

// The tally of the tokens before the range or the window, and of those before this thread's token in the window.
uvec3 start, before, token;

shared uvec3 bands[BANDS];
shared uvec4 crossing; // the tally before a bin, and that bin

// Returns the bin of the histogram that holds the answer.
Range narrow(Range r) {
    if (THREAD < BANDS) {
        uvec3 sum = uvec3(0);
        [[unroll]] for (uint i = 0; i < BAND; i++) sum = plus(sum, bin(THREAD * BAND + (i + THREAD) % BAND));
        bands[THREAD] = sum;
    }
    barrier();
    if (THREAD == 0) {
        uvec3 sum = start;
        uint at = 0;
        for (; at < BANDS - 1 && !exceeds(plus(sum, bands[at])); at++) sum = plus(sum, bands[at]);
        for (at *= BAND; at < SLOTS - 1 && !exceeds(plus(sum, bin(at))); at++) sum = plus(sum, bin(at));
        crossing = uvec4(sum, at);
    }
    barrier();
    start = crossing.xyz;
    uint skipped = crossing.w << shiftOf(r), span = (1u << shiftOf(r)) - 1;
    if (r.depth > 0) return Range(r.top - skipped, min(r.depth - skipped, span), r.first, r.width);
    return Range(r.top, 0, r.first + skipped, min(r.width - skipped, span));
}

// Moves the window onto the answer, which is in the range.
void cover(Range r) {
    start = uvec3(0);
    for (;;) {
        gather(r);
        if (listed <= SLOTS) break;
        r = narrow(r);
    }
    before = start;
    token = uvec3(0);
    uint count = listed;
    if (THREAD >= count) return;
    token = window[THREAD];
    for (uint i = 0; i < count; i++) {
        uvec3 other = window[i];
        bool earlier = other.x > token.x || other.x == token.x && other.y < token.y;
        before = plus(before, earlier ? uvec3(other.z, 0, 1) : uvec3(0));
    }
}

shared uvec4 answer; // the weight up to and including a token, its rank and its index

const uint TOP_K = 0, TOP_P = 1, DRAW = 2;

void main() {
    row = groupIndex();
    if (row >= liveRows(p.rows)) return;
    Draw d = draws[row];
    uint own;
    uvec2 best = bestOf(row, own);
    if (floatBitsToUint(d.scale) << 1 == 0 || best.x >= rankOf(INFINITY) || best.x == rankOf(SIGN | INFINITY)) {
        if (THREAD == 0) y[row] = best.y;
        return;
    }
    peak = logitOf(best.x);
    scale = d.scale;

    // The tokens that are kept have this weight, once it is known, and no rank below lowest.
    const uint UNKNOWN = ~0u;
    uvec2 kept = uvec2(UNKNOWN);
    uint lowest = d.topK - 1 < SLOTS ? floorOfTop(d.topK, own) : 1;
    start = uvec3(UNKNOWN);
    [[dont_unroll]] for (uint stage = TOP_K; stage <= DRAW; stage++) {
        if (stage == TOP_K && d.topK - 1 >= p.k - 1 || stage == TOP_P && d.topP == WHOLE_SHARE) continue;
        byCount = stage == TOP_K;
        target = uvec2(d.topK - 1, 0);
        if (!byCount) {
            uint least = stage == DRAW ? d.leastWeight : 1;
            lowest = max(lowest, floorFor(float(least)));
            if (kept.y == UNKNOWN || least > 1) {
                uvec2 sum = total(lowest, least);
                kept = above(kept, sum) ? sum : kept;
            }
            target = stage == DRAW ? share(kept, d.random) : share(minus(kept, uvec2(1, 0)), d.topP);
            // The answer is the heaviest of the tokens that make up the rest, which are at most p.k.
            uvec2 rest = minus(kept, target);
            lowest = max(lowest, floorFor((float(rest.y) * 4294967296.0 + float(rest.x)) / float(p.k)));
        }
        // Each answer is no later than the last, so it cannot be beyond the window.
        if (exceeds(start)) cover(Range(best.x, best.x - lowest, 0, p.k - 1));
        uvec3 through = plus(before, uvec3(token.z, 0, 1));
        barrier();
        if (token.x != 0 && !exceeds(before) && exceeds(through)) answer = uvec4(through.xy, token.xy);
        barrier();
        kept = answer.xy;
        lowest = answer.z;
    }
    if (THREAD == 0) y[row] = answer.w;
}
