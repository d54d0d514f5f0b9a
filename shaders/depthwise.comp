#version 450
// A convolution whose groups have too few outputs to fill a tile. A thread takes one output at a few adjacent places,
// which share its weights, and adjacent threads take adjacent outputs.
#define CONV
#include "common.glsl"
#include "product.glsl"

// Whether both sides are integers with one scale a row, so that the sum is one too.
layout(constant_id = 14) const bool WHOLE = false;

const uint PLACES = 4;

void main() {
    fillTable();
    uint n = threadIndex() % p.columns, first = threadIndex() / p.columns * PLACES, live = liveRows(p.rows);
    if (first >= live) return;
    chooseGroup(n / p.n);
    Place places[PLACES];
    [[unroll]] for (uint i = 0; i < PLACES; i++) places[i] = patchAt(min(first + i, live - 1));

    vec4 sums = vec4(0);
    ivec4 wholes = ivec4(0);
    for (uint k = 0; k < p.k; k += 4) {
        vec4 w = WHOLE ? wCentred(n, k) : wValues(n, k);
        [[unroll]] for (uint i = 0; i < PLACES; i++) {
            if (WHOLE) {
                ivec4 products = patchCentred(places[i], k) * ivec4(w);
                wholes[i] += products.x + products.y + products.z + products.w;
            } else {
                sums[i] = addDot(sums[i], patchValues(places[i], k), w);
            }
        }
    }
    if (WHOLE) sums = vec4(wholes) * (imageScale * wScale(n, 0));
    [[unroll]] for (uint i = 0; i < PLACES; i++) {
        if (first + i < live) finish(first + i, n, floatBitsToUint(sums[i]));
    }
}
