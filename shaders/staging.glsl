// Narrows values to f16 for cooperative matrices. They must already be scaled into its range.

// Drivers may truncate when they narrow, so values are rounded to 11 bits first, by Veltkamp's splitting.
vec4 toElevenBits(vec4 v) {
    precise vec4 spread = v * 8193.0;
    precise vec4 rounded = spread - (spread - v);
    return rounded;
}

uvec2 packQuad(vec4 v) { return uvec2(packHalf2x16(v.xy), packHalf2x16(v.zw)); }
