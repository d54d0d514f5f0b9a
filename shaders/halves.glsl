// Turns weights into the f16 factors of matrix.comp.

// Without this, drivers may truncate when they narrow.
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462 /* RoundingModeRTE */, 16);

// Such codes fit f16 exactly, and their scale waits for the end.
const bool EXACT_CODES = wGROUP == 0 && wCODE != BF16 && !wOFFSETS;

uvec2 narrowQuad(vec4 v) { return uvec2(packFloat2x16(f16vec2(v.xy)), packFloat2x16(f16vec2(v.zw))); }

// e4m3Pair in packed f16 arithmetic, for the codes in bytes 1 and 3.
uint e4m3Halves(uint bits) {
    uint magnitude = bits >> 1 & 0x3F803F80u, nan = magnitude + 0x00800080u >> 1 & 0x20002000u;
    f16vec2 t = unpackFloat2x16(magnitude + 0x20002000u | nan);
    return packFloat2x16(min(t, t * 2.0hf - 0.015625hf)) | bits & 0x80008000u;
}

uvec2 interleave(uint even, uint odd) { return uvec2(even & 0xFFFFu | odd << 16, even >> 16 | odd & 0xFFFF0000u); }

// block is one of halvesOf. Its scale and offset are shrunk, which is exact, so that every weight is in f16's range.
uvec2 stageQuad(uvec4 raw, vec3 block) {
    if (wCODE == F16) return raw.xy;
    if (EXACT_CODES && wCODE == E4M3) return interleave(e4m3Halves(raw.x << 8), e4m3Halves(raw.x));
    if (EXACT_CODES && wCODE == E5M2) return interleave(raw.x << 8 & 0xFF00FF00u, raw.x & 0xFF00FF00u);
    vec4 v = wDecode(raw, block.zzzz);
    if (EXACT_CODES) return narrowQuad(v);
    // The product is rounded before the offset is added, on any driver.
    precise vec4 scaled = v * (block.x * p.wShrink), shifted = scaled + block.y * p.wShrink;
    return narrowQuad(wOFFSETS ? shifted : scaled);
}
