// Which part of a product a workgroup takes: TILE_M tokens, TILE_N weight rows, and one stretch of their columns,
// which it walks a SLICE at a time. Rows are padded to whole slices.

layout(constant_id = 15) const uint TILE_M = 64;
layout(constant_id = 16) const uint TILE_N = 64;
layout(constant_id = 17) const uint SLICE = 32;

// Tiles that run together should share what they read, so that it stays in the L2 cache. They go down a band of
// this many tiles of tokens before they move across.
const uint BAND = 8;

uvec2 origin;
uint live, split, kFirst, kEnd;

// Sets the above, or returns false for a spare workgroup.
bool findTile() {
    live = liveRows(p.rows);
    uint down = ceilDiv(live, TILE_M), across = ceilDiv(p.n, TILE_N);
    if (groupIndex() >= down * across * p.splits) return false;
    split = groupIndex() / (down * across);
    uint index = groupIndex() - split * down * across, top = index / (BAND * across) * BAND;
    uint height = min(BAND, down - top), within = index - top * across;
    origin = uvec2((top + within % height) * TILE_M, within / height * TILE_N);
    kFirst = split * p.stretch;
    kEnd = min(kFirst + p.stretch, ceilDiv(p.k, 32) * 32);
    return true;
}

// Rows beyond the edge repeat the last one, and their results are dropped.
uint tokenAt(uint i) { return min(origin.x + i, live - 1); }
uint rowAt(uint j) { return min(origin.y + j, p.n - 1); }

// The row of the output for a token. With several splits the output is join.comp's input.
uint outputRow(uint m) { return m * p.splits + split; }

// The weights that a thread loads at once: 16 bytes, or 32 codes if they are narrower than a byte.
const uint RUN = wBITS > 8 ? 8 : wBITS == 8 ? 16 : 32;

// The scale, offset and zero point of each half of the run that was fetched at column k.
vec3[2] halvesOf(Fetched f, uint k) {
    vec3 first = vec3(wFactorsOf(f.first, k, 0), wZeroOf(f.first, k, 0));
    return vec3[2](first, wHALVES && RUN == 32 ? vec3(wFactorsOf(f.second, k, 1), wZeroOf(f.second, k, 1)) : first);
}
