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
// Where the tile's rows of w must end. A convolution's tile keeps to one group.
#ifdef CONV
uint nEnd;
#else
#define nEnd p.n
#endif

// Sets the above, or returns false for a spare workgroup.
bool findTile() {
    live = liveRows(p.rows);
    uint down = ceilDiv(live, TILE_M), across = ceilDiv(p.n, TILE_N);
#ifdef CONV
    uint each = across;
    across *= p.columns / p.n;
#endif
    if (groupIndex() >= down * across * p.splits) return false;
    split = groupIndex() / (down * across);
    uint index = groupIndex() - split * down * across, top = index / (BAND * across) * BAND;
    uint height = min(BAND, down - top), within = index - top * across;
    origin = uvec2((top + within % height) * TILE_M, within / height * TILE_N);
#ifdef CONV
    uint group = within / height / each;
    chooseGroup(group);
    origin.y = group * p.n + within / height % each * TILE_N;
    nEnd = (group + 1) * p.n;
#endif
    kFirst = split * p.stretch;
    kEnd = min(kFirst + p.stretch, ceilDiv(p.k, 32) * 32);
    return true;
}

// Rows beyond the edge repeat the last one, and their results are dropped.
uint tokenAt(uint i) { return min(origin.x + i, live - 1); }
uint rowAt(uint j) { return min(origin.y + j, nEnd - 1); }

// Row i of the tile's x, at column k: a quad of values, 16 codes, or a chunk with its blocks.
#ifdef CONV
#define tokenValues(i, k) patchValues(patchAt(tokenAt(i)), k)
#define tokenVector(i, k, vector) patchVector(patchAt(tokenAt(i)), (k) + 16 * (vector))
#define tokenChunk(i, k) xWithBlocks(Run(tokenVector(i, k, 0), tokenVector(i, k, 1)), 0, k, 32)
#else
#define tokenValues(i, k) xValues(tokenAt(i), k)
#define tokenVector(i, k, vector) xvectors[tokenAt(i) * (p.x.codeStride / 4) + vector + k / PER_VECTOR]
#define tokenChunk(i, k) xFetch(tokenAt(i), k, 32)
#endif

// The row of the output for a token. With several splits the output is join.comp's input.
uint outputRow(uint m) { return m * p.splits + split; }

// The weights that a thread loads at once: 16 bytes, or 32 codes if they are narrower than a byte.
const uint RUN = wBITS > 8 ? 8 : wBITS == 8 ? 16 : 32;

// The scale, offset and zero point of each half of the run that was fetched at column k.
vec3[2] halvesOf(Fetched f, uint k) {
    vec3 first = vec3(wFactorsOf(f.first, k, 0), wZeroOf(f.first, k, 0));
    return vec3[2](first, wHALVES && RUN == 32 ? vec3(wFactorsOf(f.second, k, 1), wZeroOf(f.second, k, 1)) : first);
}
