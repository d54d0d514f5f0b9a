#version 450
// Attention for many tokens, in f32. A team of adjacent threads takes DOWN rows. Each member scores EACH keys of a
// tile for all those rows, and then sums its own columns of the values. Keys and values take turns in one array,
// and each is loaded into registers while the other is in use.
#include "common.glsl"
#include "attention.glsl"

layout(constant_id = 19) const uint TEAM = 16;
layout(constant_id = 20) const uint DOWN = 4;
layout(constant_id = 21) const uint EACH = 2;

const uint ROWS = THREADS / TEAM * DOWN, KEYS = TEAM * EACH, PADDED = DIM;
#include "attention_runs.glsl"

// The vectors of a value that one member sums.
const uint COLUMNS = (VECTORS + TEAM - 1) / TEAM;

shared vec4 queries[ROWS * QUADS];
shared uvec4 staged[KEYS * STRIDE];
// These hold a team's rows side by side, for each key and for each member.
shared float weights[ROWS * KEYS], shares[ROWS * TEAM];

#define MEMBER (THREAD % TEAM)
#define TOP (THREAD / TEAM * DOWN)

float scores[DOWN * EACH], peaks[DOWN], totals[DOWN];
vec4 sums[DOWN * COLUMNS * WIDE];

vec4 stagedQuad(uvec4 vector, uint i) { return CODE == F32 ? uintBitsToFloat(vector) : halfQuad(vector, i); }

void prepare() {
    DEAL(i, ROWS * QUADS, THREAD, THREADS) queries[i] = q[rowOf(i / QUADS) * QUADS + i % QUADS] * (p.scale * LOG2_E);
}

void score() {
    [[unroll]] for (uint i = 0; i < DOWN * EACH; i++) scores[i] = 0.0;
    [[dont_unroll]] for (uint v = 0; v < VECTORS; v++) {
        uvec4 keys[EACH];
        [[unroll]] for (uint k = 0; k < EACH; k++) keys[k] = staged[(k * TEAM + MEMBER) * STRIDE + v];
        [[unroll]] for (uint i = 0; i < WIDE; i++) {
            [[unroll]] for (uint r = 0; r < DOWN; r++) {
                vec4 query = queries[(TOP + r) * QUADS + v * WIDE + i];
                [[unroll]] for (uint k = 0; k < EACH; k++) scores[r * EACH + k] = addDot(scores[r * EACH + k], query, stagedQuad(keys[k], i));
            }
        }
    }
}

// Hides what row r does not see, far below NO_PEAK, and shares the greatest score that is left.
void mask(uint r, uvec2 sight, uint tile) {
    float top = NO_PEAK;
    [[unroll]] for (uint k = 0; k < EACH; k++) {
        if (tile + k * TEAM + MEMBER - sight.x >= sight.y) scores[r * EACH + k] = 2.0 * NO_PEAK;
        top = max(top, scores[r * EACH + k]);
    }
    shares[TOP * TEAM + MEMBER * DOWN + r] = top;
}

void weigh() {
    float tops[DOWN];
    [[unroll]] for (uint r = 0; r < DOWN; r++) tops[r] = peaks[r];
    for (uint m = 0; m < TEAM; m++) {
        [[unroll]] for (uint r = 0; r < DOWN; r++) tops[r] = max(tops[r], shares[TOP * TEAM + m * DOWN + r]);
    }
    [[unroll]] for (uint r = 0; r < DOWN; r++) {
        float faded = fade(peaks[r], tops[r]);
        peaks[r] = tops[r];
        totals[r] *= faded;
        [[unroll]] for (uint i = 0; i < COLUMNS * WIDE; i++) sums[r * COLUMNS * WIDE + i] *= faded;
    }
    [[unroll]] for (uint k = 0; k < EACH; k++) {
        [[unroll]] for (uint r = 0; r < DOWN; r++) {
            float weight = exp2(scores[r * EACH + k] - peaks[r]);
            totals[r] += weight;
            weights[TOP * KEYS + (k * TEAM + MEMBER) * DOWN + r] = weight;
        }
    }
}

void blend() {
    [[dont_unroll]] for (uint first = 0; first < KEYS; first += 4) {
        [[unroll]] for (uint k = 0; k < 4; k++) {
            [[unroll]] for (uint c = 0; c < COLUMNS; c++) {
                uvec4 value = staged[(first + k) * STRIDE + min(c * TEAM + MEMBER, VECTORS - 1)];
                [[unroll]] for (uint r = 0; r < DOWN; r++) {
                    vec4 weight = vec4(weights[TOP * KEYS + (first + k) * DOWN + r]);
                    [[unroll]] for (uint i = 0; i < WIDE; i++) {
                        uint at = (r * COLUMNS + c) * WIDE + i;
                        sums[at] = fma(weight, stagedQuad(value, i), sums[at]);
                    }
                }
            }
        }
    }
}

void attend(Pass pass) {
    uvec2 sights[DOWN];
    [[unroll]] for (uint r = 0; r < DOWN; r++) {
        sights[r] = sightOf(pass, TOP + r);
        peaks[r] = NO_PEAK;
        totals[r] = 0.0;
    }
    [[unroll]] for (uint i = 0; i < DOWN * COLUMNS * WIDE; i++) sums[i] = vec4(0);

    uvec4 pieces[LOADS];
    findPages(pass.span, pass.span.start);
    advance(pass.span, pass.span.start);
    GET_TILE(pieces, keys)
    for (uint tile = pass.span.start; tile < pass.span.end; tile += KEYS) {
        PUT_TILE(staged, 0, pieces, pass.span, tile)
        GET_TILE(pieces, values)
        barrier();
        score();
        [[unroll]] for (uint r = 0; r < DOWN; r++) mask(r, sights[r], tile);
        barrier();
        PUT_TILE(staged, 0, pieces, pass.span, tile)
        advance(pass.span, tile + KEYS);
        GET_TILE(pieces, keys)
        weigh();
        barrier();
        blend();
        barrier();
    }

    [[unroll]] for (uint r = 0; r < DOWN; r++) shares[TOP * TEAM + MEMBER * DOWN + r] = totals[r];
    barrier();
    [[unroll]] for (uint r = 0; r < DOWN; r++) {
        float total = 0.0;
        for (uint m = 0; m < TEAM; m++) total += shares[TOP * TEAM + m * DOWN + r];
        [[unroll]] for (uint i = 0; i < COLUMNS * WIDE; i++) {
            finish(pass, TOP + r, (i / WIDE * TEAM + MEMBER) * WIDE + i % WIDE, sums[r * COLUMNS * WIDE + i], peaks[r], total);
        }
    }
}
