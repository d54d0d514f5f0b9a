// Rounding and division in integer arithmetic, because Vulkan promises neither to the last bit.

// Rounds to a float with these mantissa digits and exponent bias, ties to even, and saturates at the code largest.
// The result has no sign. NaN is the caller's concern.
uint encodeMagnitude(float x, uint digits, uint bias, uint largest) {
    uint magnitude = floatBitsToUint(x) & ~SIGN, exponent = magnitude >> 23, leastNormal = 128 - bias;
    bool normal = exponent >= leastNormal;
    uint dropped = min(23 - digits + (normal ? 0 : leastNormal - exponent), 25);
    uint scaled = normal ? magnitude - (leastNormal - 1 << 23) : magnitude & 0x7FFFFFu | 0x800000u;
    return min(scaled + (1u << dropped - 1) - 1 + (scaled >> dropped & 1) >> dropped, largest);
}

bool isNaN(float x) { return (floatBitsToUint(x) & ~SIGN) > INFINITY; }

// The saturating cast to e4m3 or e5m2.
uint encodeFloat8(uint code, float x) {
    uint magnitude = code == E4M3 ? encodeMagnitude(x, 3, 7, 0x7E) : encodeMagnitude(x, 2, 15, 0x7B);
    return (isNaN(x) ? 0x7F : magnitude) | floatBitsToUint(x) >> 31 << 7;
}

// overflow is the code for values out of range: 0x7BFF saturates and 0x7C00 is infinity.
uint encodeHalf(float x, uint overflow) {
    return (isNaN(x) ? 0x7E00 : encodeMagnitude(x, 10, 15, overflow)) | floatBitsToUint(x) >> 31 << 15;
}

float roundTo(uint code, float x) {
    if (code == F16) return exactHalf(encodeHalf(x, 0x7C00));
    uint bits = floatBitsToUint(x);
    return code == BF16 && !isNaN(x) ? uintBitsToFloat(bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000u) : x;
}

uint packBytes(uvec4 bytes) { return bytes.x & 0xFF | (bytes.y & 0xFF) << 8 | (bytes.z & 0xFF) << 16 | bytes.w << 24; }

// A quad as a KV pool holds it, saturating: one word of e4m3, two of f16 or four of f32.
uvec4 cacheWords(uint code, vec4 v) {
    if (code == F32) return floatBitsToUint(v);
    uvec4 codes;
    [[unroll]] for (uint i = 0; i < 4; i++) codes[i] = code == F16 ? encodeHalf(v[i], 0x7BFF) : encodeFloat8(E4M3, v[i]);
    return code == F16 ? uvec4(codes.xz | codes.yw << 16, 0, 0) : uvec4(packBytes(codes), 0, 0, 0);
}

// The correctly rounded a/b, for finite a ≥ 0 and normal b > 0. A subnormal dividend or quotient gives 0.
float divide(float a, float b) {
    uint top = floatBitsToUint(a), bottom = floatBitsToUint(b);
    int exponent = int(top >> 23) - int(bottom >> 23) + 127;
    uint rest = top & 0x7FFFFFu | 0x800000u, divisor = bottom & 0x7FFFFFu | 0x800000u;
    if (rest < divisor) {
        rest <<= 1;
        exponent--;
    }
    // Long division in base 256: a remainder below 2²⁴ has room for one more digit.
    uint quotient = 1;
    rest -= divisor;
    [[unroll]] for (uint digit = 0; digit < 3; digit++) {
        rest <<= 8;
        quotient = quotient << 8 | rest / divisor;
        rest %= divisor;
    }
    // The quotient has one spare bit, and is never exactly halfway.
    return top >> 23 == 0 || exponent < 1 ? 0.0 : uintBitsToFloat((uint(exponent) - 1 << 23) + (quotient + 1 >> 1));
}
