// Narrows values to f16 for cooperative matrices. They must already be scaled into its range.

// Drivers may truncate when they narrow, so values are rounded to 11 bits first, ties to even, by adding a number
// whose last bit is their eleventh.
vec4 toElevenBits(vec4 v) {
    vec4 unit = uintBitsToFloat(floatBitsToUint(v) & 0x7F800000u);
    precise vec4 rounded = fma(unit, vec4(-12288), fma(unit, vec4(12288), v));
    return rounded;
}

uvec2 packQuad(vec4 v) { return uvec2(packHalf2x16(v.xy), packHalf2x16(v.zw)); }
