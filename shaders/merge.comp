#version 450
// Joins the stretches that an attention kernel summed apart, as attention.glsl lays them out. LANES threads share
// each quad of the result. Each loads BATCH stretches at a time, so that no load waits for another.
#include "common.glsl"
#include "attention_fade.glsl"

layout(push_constant) uniform Push {
    Rows rows;
    uint heads, quads, splits;
} p;

layout(constant_id = 12) const uint LANES = 1;

const uint THREADS = 128, COLUMNS = THREADS / LANES, BATCH = 4;

layout(binding = 1) readonly buffer Stretches { vec4 stretches[]; };
layout(binding = 2) writeonly buffer Y { vec4 y[]; };

shared vec4 laneSums[THREADS];
shared vec2 laneSummaries[THREADS];

vec4 sum = vec4(0);
float peak = NO_PEAK, total = 0.0;

void add(vec4 sums, vec2 summary) {
    float top = max(peak, summary.x), mine = fade(peak, top), theirs = fade(summary.x, top);
    sum = sum * mine + sums * theirs;
    total = total * mine + summary.y * theirs;
    peak = top;
}

void main() {
    uint live = liveRows(p.rows) * p.heads * p.quads, column = groupIndex() * COLUMNS + THREAD % COLUMNS;
    if (groupIndex() * COLUMNS >= live) return;
    uint row = min(column, live - 1) / p.quads, quad = column % p.quads;

    for (uint first = THREAD / COLUMNS; first < p.splits; first += BATCH * LANES) {
        vec4 sums[BATCH];
        vec2 summaries[BATCH];
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            uint at = (row * p.splits + min(first + i * LANES, p.splits - 1)) * (p.quads + 1);
            sums[i] = stretches[at + quad];
            summaries[i] = stretches[at + p.quads].xy;
        }
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            bool repeated = first + i * LANES >= p.splits;
            add(repeated ? vec4(0) : sums[i], repeated ? vec2(NO_PEAK, 0) : summaries[i]);
        }
    }
    if (LANES > 1) {
        laneSums[THREAD] = sum;
        laneSummaries[THREAD] = vec2(peak, total);
        barrier();
    }
    if (THREAD >= COLUMNS || column >= live) return;
    [[unroll]] for (uint lane = 1; lane < LANES; lane++) add(laneSums[lane * COLUMNS + THREAD], laneSummaries[lane * COLUMNS + THREAD]);
    y[column] = sum / total;
}
