// The reductions, on the bits of values. Include ieee.glsl first.

// The values of ir.Reduction, and then the sum of int32s.
const uint SUM = 1, GREATEST = 2, LEAST = 3, INTEGER_SUM = 4;

uint startOf(uint reduction) { return reduction == GREATEST ? INFINITY | SIGN : reduction == LEAST ? INFINITY : 0; }

uint combine(uint reduction, uint a, uint b) {
    if (reduction == GREATEST) return greaterOf(a, b);
    if (reduction == LEAST) return lesserOf(a, b);
    return reduction == INTEGER_SUM ? a + b : floatBitsToUint(real(a) + real(b));
}
