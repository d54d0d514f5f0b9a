#version 450
// Adds up the splits of a product, always in the same order. A thread takes one element of y.
#include "common.glsl"
#include "product.glsl"

// Whether the splits are integer sums, which still need their scales.
layout(constant_id = 14) const bool WHOLE = false;

// For each token, a row of y for each split. They take the place of x's codes.
layout(binding = 1) readonly buffer Parts { uint parts[]; };

void main() {
    uint m = threadIndex() / p.n, n = threadIndex() % p.n;
    if (m >= liveRows(p.rows)) return;
    uint total = 0;
    for (uint split = 0; split < p.splits; split++) {
        uint part = parts[indexOf(m * p.splits + split, n)];
        total = WHOLE ? total + part : floatBitsToUint(uintBitsToFloat(total) + uintBitsToFloat(part));
    }
    finish(m, n, WHOLE ? floatBitsToUint(float(int(total)) * (xScale(m, 0) * wScale(n, 0))) : total);
}
