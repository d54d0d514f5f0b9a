// The frame of the kernels for many tokens. A workgroup takes ROWS rows of one KV head, token by token, and one split.
// They share each tile of KEYS keys or values. Declare both and PADDED, the width of a head in shared memory.
//
// A run is consecutive tokens of one sequence whose spans touch. The workgroup walks the union of those spans, one run
// after another, so it reads no position that none of them sees. One that only some see has a weight of 0 for the
// others, which does not hide a NaN. So a run with a result that is not finite is done again, a token at a time.

// In shared memory a vector is 16 bytes: four f32, or eight f16, which e4m3 is widened to.
const uint WIDE = CODE == F32 ? 1 : 2, VECTORS = QUADS / WIDE, ACROSS = PADDED / 4 / WIDE;
// The spare vector staggers the banks.
const uint STRIDE = ACROSS | 1, LOADS = (KEYS * ACROSS + THREADS - 1) / THREADS;

shared Span spans[((ROWS + GROUP - 2) / GROUP + 4) / 4 * 4]; // this and the next fill whole vectors
// The end of the last run that had a result that is not finite.
shared uint tainted[4];

uint kvHead, split, firstRow, liveCount;

// Tokens from to to − 1, counted from the workgroup's first, and the positions to walk for them.
struct Pass { uint from, to; Span span; };

void prepare();
void attend(Pass pass);

// The row of q and y for the workgroup's row r. Those beyond the live ones repeat the last.
uint rowOf(uint r) {
    uint row = firstRow + min(r, liveCount - 1);
    return (row / GROUP * KV_HEADS + kvHead) * GROUP + row % GROUP;
}

uint tokenOf(uint r) { return (firstRow % GROUP + r) / GROUP; }

bool takesPart(Pass pass, uint r) { return r < liveCount && tokenOf(r) >= pass.from && tokenOf(r) < pass.to; }

// The first position that a row sees in a pass, and how many.
uvec2 sightOf(Pass pass, uint r) {
    if (!takesPart(pass, r)) return uvec2(0);
    uint start = spans[tokenOf(r)].start, end = min(spans[tokenOf(r)].end, pass.span.end);
    return uvec2(start, end - min(start, end));
}

// The pages of this thread's pieces of a tile. They are looked up a tile early, so that no load waits for its page.
uint tilePages[LOADS];

// The position of its nth piece. Those beyond the span repeat the last.
uint positionOf(Span span, uint tile, uint n) { return min(tile + (THREAD + n * THREADS) / ACROSS, span.end - 1); }

void findPages(Span span, uint tile) {
    [[unroll]] for (uint n = 0; n < LOADS; n++) tilePages[n] = pages[span.first + positionOf(span, tile, n) / PAGE];
}

// Where those pieces lie in either pool.
uint places[LOADS];

// Sets places for a tile whose pages have been found, and finds the next one's.
void advance(Span span, uint tile) {
    [[unroll]] for (uint n = 0; n < LOADS; n++) {
        uint slot = tilePages[n] * PAGE + positionOf(span, tile, n) % PAGE;
        places[n] = (slot * KV_HEADS + kvHead) * VECTORS + min((THREAD + n * THREADS) % ACROSS, VECTORS - 1);
    }
    findPages(span, tile + KEYS);
}

#define GET_TILE(pieces, pool) [[unroll]] for (uint n = 0; n < LOADS; n++) pieces[n] = PIECE(pool, WIDE, places[n]);

// Piece i of a tile as shared memory holds it: zeros beyond the head. Only f32 pools can store an infinity, which a weight of 0
// would turn into NaN, so theirs are zeros beyond the span too.
uvec4 widened(uvec4 piece, Span span, uint tile, uint i) {
    if (CODE == E4M3) {
        vec4 a = pieceQuad(piece, 0) * poolUnit(), b = pieceQuad(piece, 1) * poolUnit();
        piece = uvec4(packHalf2x16(a.xy), packHalf2x16(a.zw), packHalf2x16(b.xy), packHalf2x16(b.zw));
    }
    return i % ACROSS < VECTORS && (CODE != F32 || tile + i / ACROSS < span.end) ? piece : uvec4(0);
}

#define PUT_TILE(array, first, pieces, span, tile) \
    DEAL(i, KEYS * ACROSS, THREAD, THREADS) array[first + i / ACROSS * STRIDE + i % ACROSS] = widened(pieces[dealt / THREADS], span, tile, i);

void finish(Pass pass, uint r, uint quad, vec4 sum, float peak, float total) {
    if (!takesPart(pass, r) || quad >= QUADS) return;
    emit(rowOf(r), split, quad, sum, peak, total);
    if (any(greaterThanEqual(floatBitsToUint(sum) & ~SIGN, uvec4(INFINITY)))) atomicMax(tainted[0], pass.to);
}

Pass runFrom(uint from, uint tokens) {
    Pass run = Pass(from, from + 1, spans[from]);
    for (; run.to < tokens; run.to++) {
        Span next = spans[run.to];
        if (next.first != run.span.first || next.start > run.span.end || next.end < run.span.start) break;
        run.span = Span(next.first, min(run.span.start, next.start), max(run.span.end, next.end));
    }
    run.span = stretchOf(run.span, split, KEYS);
    return run;
}

Pass alone(Pass run, uint token) {
    return Pass(token, token + 1, Span(run.span.first, max(run.span.start, spans[token].start), min(run.span.end, spans[token].end)));
}

void main() {
    // Late tokens see the most, so they start first.
    uint live = liveRows(p.rows) * GROUP, tiles = ceilDiv(live, ROWS), order = groupIndex() / KV_HEADS / p.splits;
    if (order >= tiles) return;
    kvHead = groupIndex() % KV_HEADS;
    split = groupIndex() / KV_HEADS % p.splits;
    firstRow = (tiles - 1 - order) * ROWS;
    liveCount = min(live - firstRow, ROWS);

    uint tokens = tokenOf(liveCount - 1) + 1;
    for (uint t = THREAD; t < tokens; t += THREADS) spans[t] = spanOf(firstRow / GROUP + t);
    if (THREAD == 0) tainted[0] = 0;
    prepare();
    barrier();

    for (uint from = 0; from < tokens;) {
        Pass run = runFrom(from, tokens);
        // One loop serves the run and its tokens, so that there is one copy of attend.
        for (uint again = 0; again <= run.to - from; again++) {
            attend(again == 0 ? run : alone(run, from + again - 1));
            barrier();
            if (again == 0 && (tainted[0] != run.to || run.to == from + 1)) break;
        }
        from = run.to;
    }
}
