#version 450
// Attention for few tokens. A workgroup takes one token, HEADS query heads of one KV head, and one stretch.
//
// A team of adjacent threads reads a key or a value, a piece each, straight into registers. Each team takes four
// positions of a tile and keeps a softmax of its own, so teams meet only at the end. For each tile:
//
//   1. each thread asks for the values, multiplies its pieces of the keys by the queries, and asks for the next keys;
//   2. one thread for each (head, team) adds up those parts, and turns the four scores into weights;
//   3. each thread adds its pieces of the values.
#include "common.glsl"
#include "attention.glsl"

layout(constant_id = 19) const uint HEADS = 1;
// The quads in a piece.
layout(constant_id = 20) const uint WIDE = 1;

// A slot is a (head, team). An odd stride keeps the slots of step 2 on different banks.
const uint TEAM = QUADS / WIDE, TEAMS = THREADS / TEAM, TILE = 4 * TEAMS, SLOTS = HEADS * TEAMS, STRIDE = TEAM | 1;

shared vec4 queries[HEADS * QUADS], parts[SLOTS * STRIDE], weights[SLOTS];
shared float peaks[SLOTS], totals[SLOTS], fades[SLOTS];

uint team, member;
uvec4 keys[4], values[4];
vec4 sums[HEADS * WIDE];

// A team's positions share a page. Those outside the span repeat one within it, because the pool may hold anything there.
uint pageOf(Span span, uint tile) { return pages[span.first + min(tile + 4 * team, span.end - 1) / PAGE]; }

uvec4 locate(uint page, Span span, uint tile, uint kvHead) {
    uvec4 positions = clamp(tile + 4 * team + uvec4(0, 1, 2, 3), span.start, span.end - 1);
    return ((page * PAGE + positions % PAGE) * KV_HEADS + kvHead) * TEAM + member;
}

bvec4 within(Span span, uint position) {
    return lessThan(position + uvec4(0, 1, 2, 3) - span.start, uvec4(span.end - span.start));
}

void share(uint h, vec4 part) {
    if (THREAD < TEAMS * TEAM) parts[(h * TEAMS + team) * STRIDE + member] = part;
}

void score() {
    vec4 scores[HEADS];
    [[unroll]] for (uint i = 0; i < WIDE; i++) {
        vec4 quads[4];
        [[unroll]] for (uint k = 0; k < 4; k++) quads[k] = pieceQuad(keys[k], i);
        [[unroll]] for (uint h = 0; h < HEADS; h++) {
            vec4 query = queries[(h * WIDE + i) * TEAM + member];
            [[unroll]] for (uint k = 0; k < 4; k++) scores[h][k] = addDot(i == 0 ? 0.0 : scores[h][k], query, quads[k]);
        }
    }
    [[unroll]] for (uint h = 0; h < HEADS; h++) share(h, scores[h]);
}

void weigh(Span span, uint tile) {
    DEAL(slot, SLOTS, THREAD, THREADS) {
        vec4 scores = parts[slot * STRIDE];
        for (uint i = 1; i < TEAM; i++) scores += parts[slot * STRIDE + i];
        // A repeated position may raise the peak, since some team does count it.
        float peak = max(peaks[slot], largest(scores)), faded = fade(peaks[slot], peak);
        vec4 weight = mix(vec4(0), exp2(scores - peak), within(span, tile + slot % TEAMS * 4));
        weights[slot] = weight;
        fades[slot] = faded;
        peaks[slot] = peak;
        totals[slot] = totals[slot] * faded + sumOf(weight);
    }
}

void blend(bvec4 seen) {
    // Only f32 pools can store an infinity, which a weight of 0 would turn into NaN.
    [[unroll]] for (uint k = 0; k < 4; k++) values[k] = CODE != F32 || seen[k] ? values[k] : uvec4(0);
    [[unroll]] for (uint i = 0; i < WIDE; i++) {
        vec4 quads[4];
        [[unroll]] for (uint k = 0; k < 4; k++) quads[k] = pieceQuad(values[k], i);
        [[unroll]] for (uint h = 0; h < HEADS; h++) {
            vec4 weight = weights[h * TEAMS + team], sum = sums[h * WIDE + i] * fades[h * TEAMS + team];
            [[unroll]] for (uint k = 0; k < 4; k++) sum = fma(vec4(weight[k]), quads[k], sum);
            sums[h * WIDE + i] = sum;
        }
    }
}

// Brings the teams of each head under one peak, which weights then holds, and adds them up a quad at a time.
void join(uint row, uint split) {
    barrier();
    DEAL(slot, SLOTS, THREAD, THREADS) {
        float peak = NO_PEAK;
        for (uint t = 0; t < TEAMS; t++) peak = max(peak, peaks[slot / TEAMS * TEAMS + t]);
        weights[slot] = vec4(fade(peaks[slot], peak), totals[slot], peak, 0);
    }
    [[unroll]] for (uint i = 0; i < WIDE; i++) {
        if (i > 0) barrier();
        [[unroll]] for (uint h = 0; h < HEADS; h++) share(h, sums[h * WIDE + i]);
        barrier();
        DEAL(at, HEADS * TEAM, THREAD, THREADS) {
            uint h = at / TEAM, piece = at % TEAM;
            vec4 sum = vec4(0);
            float total = 0.0;
            for (uint t = 0; t < TEAMS; t++) {
                vec2 summary = weights[h * TEAMS + t].xy;
                sum += summary.x * parts[(h * TEAMS + t) * STRIDE + piece];
                total += summary.x * summary.y;
            }
            emit(row + h, split, piece * WIDE + i, sum * poolUnit(), weights[h * TEAMS].z, total);
        }
    }
}

void main() {
    // Neighbouring workgroups read neighbouring heads of the same positions.
    const uint PER_TOKEN = KV_HEADS * GROUP / HEADS;
    uint split = groupIndex() / PER_TOKEN % p.splits, token = groupIndex() / PER_TOKEN / p.splits;
    uint head = groupIndex() % PER_TOKEN * HEADS, row = token * KV_HEADS * GROUP + head;
    // This load does not wait for that of the sizes.
    Span span = spanOf(min(token, p.rows.count - 1));
    if (token >= liveRows(p.rows)) return;

    Span stretch = stretchOf(Span(span.first, span.start & ~3u, span.end), split, TILE);
    if (stretch.start >= stretch.end) {
        DEAL(i, HEADS * QUADS, THREAD, THREADS) emit(row + i / QUADS, split, i % QUADS, vec4(0), NO_PEAK, 0.0);
        return;
    }
    span.end = stretch.end;

    // Threads beyond the last team shadow it, and share nothing.
    team = min(THREAD / TEAM, TEAMS - 1);
    member = THREAD % TEAM;
    // Queries come first because some cards finish their loads in order, and the first values wait for the barrier.
    vec4 query[(HEADS * QUADS + THREADS - 1) / THREADS];
    [[unroll]] for (uint n = 0; n * THREADS < HEADS * QUADS; n++) query[n] = q[row * QUADS + min(THREAD + n * THREADS, HEADS * QUADS - 1)];
    uvec4 at = locate(pageOf(span, stretch.start), span, stretch.start, head / GROUP);
    uint page = pageOf(span, stretch.start + TILE);
    [[unroll]] for (uint k = 0; k < 4; k++) keys[k] = PIECE(keys, WIDE, at[k]);
    DEAL(i, HEADS * QUADS, THREAD, THREADS) {
        queries[(i / QUADS * WIDE + i % WIDE) * TEAM + i % QUADS / WIDE] = query[dealt / THREADS] * (p.scale * (LOG2_E * poolUnit()));
    }
    DEAL(slot, SLOTS, THREAD, THREADS) {
        peaks[slot] = NO_PEAK;
        totals[slot] = 0.0;
    }
    [[unroll]] for (uint i = 0; i < HEADS * WIDE; i++) sums[i] = vec4(0);
    barrier();

    for (uint tile = stretch.start; tile < span.end; tile += TILE) {
        [[unroll]] for (uint k = 0; k < 4; k++) values[k] = PIECE(values, WIDE, at[k]);
        score();
        // After the last tile these all read one row that is in the cache. A branch would make them wait.
        at = locate(page, span, tile + TILE, head / GROUP);
        page = pageOf(span, tile + 2 * TILE);
        [[unroll]] for (uint k = 0; k < 4; k++) keys[k] = PIECE(keys, WIDE, at[k]);
        barrier();
        weigh(span, tile);
        barrier();
        blend(within(span, tile + 4 * team));
    }
    join(row, split);
}
