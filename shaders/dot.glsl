// The sum of four products of signed bytes.
int dot4(uint a, uint b) {
#ifdef DOT
    return dotPacked4x8EXT(int(a), int(b));
#else
    ivec4 products = (ivec4(a) << ivec4(24, 16, 8, 0) >> 24) * (ivec4(b) << ivec4(24, 16, 8, 0) >> 24);
    return products.x + products.y + products.z + products.w;
#endif
}
