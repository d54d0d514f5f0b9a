// Elementary functions on the bits of floats. Vulkan's own are loose near 0 or 1 and undefined at the edges,
// so each is used only on a narrow range. Include ieee.glsl first.
#include "activation.glsl"

uint sqrtOf(uint x) {
    Scaled s = scaledOf(x);
    uint root = floatBitsToUint(sqrt(float(s.digits << (s.exponent & 1)))) + uint(s.exponent >> 1 << 23);
    return x > SIGN ? NAN : magnitudeOf(x) == 0 || x >= INFINITY ? x : root;
}

// ln 2 in two parts. The first is short enough that its multiples are exact.
const float LN2_HIGH = 0.693359375, LN2_LOW = -2.12194440e-4;

uint expOf(uint x) {
    float near = real(min(magnitudeOf(x), floatBitsToUint(128.0)) | x & SIGN), twos = roundEven(near * 1.44269504);
    precise float rest = near - twos * LN2_HIGH - twos * LN2_LOW;
    Scaled s = scaledOf(floatBitsToUint(exp(rest)));
    return magnitudeOf(x) > INFINITY ? NAN : nearestFloat(s.digits, s.exponent + int(twos));
}

// With m from √½ to √2, ln m = 2 artanh((m − 1) / (m + 1)).
uint logOf(uint x) {
    Scaled s = scaledOf(x);
    bool high = s.digits > 0xB504F3;
    float m = real(s.digits + ((high ? 125u : 126u) << 23)), twos = float(s.exponent + (high ? 24 : 23));
    float t = (m - 1.0) / (m + 1.0), q = t * t;
    float series = 2.0 * t + t * q * (2.0 / 3.0 + q * (2.0 / 5.0 + q * (2.0 / 7.0 + q * (2.0 / 9.0))));
    precise float sum = twos * LN2_HIGH + (twos * LN2_LOW + series);
    return magnitudeOf(x) == 0 ? INFINITY | SIGN : x > INFINITY ? NAN : x == INFINITY ? x : floatBitsToUint(sum);
}

uint sigmoidOf(uint x) {
    uint small = expOf(x | SIGN);
    return small < LEAST_NORMAL && x >= SIGN ? small : floatBitsToUint((x >= SIGN ? real(small) : 1.0) / (1.0 + real(small)));
}

// The magnitude of x, or 16 if that is less. Both functions below are 1 by then.
float capped(uint x) { return real(min(magnitudeOf(x), floatBitsToUint(16.0))); }

// An odd function's result, from its value at the magnitude of x.
uint odd(uint x, float size) { return magnitudeOf(x) > INFINITY ? NAN : floatBitsToUint(size) | x & SIGN; }

uint tanhOf(uint x) {
    float a = capped(x), q = a * a, small = exp(-2.0 * a);
    float series = a + a * q * (-1.0 / 3.0 + q * (2.0 / 15.0 + q * (-17.0 / 315.0 + q * (62.0 / 2835.0 + q * (-1382.0 / 155925.0)))));
    return odd(x, a < 0.35 ? series : 1.0 - 2.0 * small / (1.0 + small));
}

uint erfOf(uint x) {
    float a = capped(x), q = a * a;
    float tail = -1.0 / 1320.0 + q * (1.0 / 9360.0 + q * (-1.0 / 75600.0 + q * (1.0 / 685440.0 + q * (-1.0 / 6894720.0))));
    float slope = 1.12837917 + 1.12837917 * q * (-1.0 / 3.0 + q * (1.0 / 10.0 + q * (-1.0 / 42.0 + q * (1.0 / 216.0 + q * tail))));
    // A subnormal x can have a normal result.
    return a < 1.0 ? productOf(x, floatBitsToUint(slope)) : odd(x, 1.0 - 2.0 * normalBelow(-1.41421356 * a));
}

// The special cases are those of C's pow.
uint powerOf(uint a, uint b) {
    uint base = magnitudeOf(a), exponent = magnitudeOf(b);
    if (exponent == 0 || a == ONE || base == ONE && exponent == INFINITY) return ONE;
    bool whole = floorOf(exponent) == exponent, isOdd = whole && exponent < 151u << 23 && (uint(real(exponent)) & 1) != 0;
    if (a > SIGN && base != INFINITY && !whole) return NAN;
    return expOf(productOf(logOf(base), b)) | (isOdd ? a & SIGN : 0);
}
