// Combines values across the workgroup. Define REDUCED, how many at once, before including it.
// Every thread offers each value, all meet at a barrier, and then any thread may ask for a total.
// Nothing here assumes a subgroup size.

// The most subgroups that a workgroup can have, or its threads if subgroups are not used.
layout(constant_id = 1) const uint PARTS = 1;

const uint SUM = 0, INTEGER_SUM = 1, MAXIMUM = 2;

shared uint parts[REDUCED * PARTS];

void offer(uint how, uint index, uint bits) {
#ifdef SUBGROUP
    if (how == SUM) bits = floatBitsToUint(sumLanes(uintBitsToFloat(bits)));
    if (how == INTEGER_SUM) bits = sumLanes(bits);
    if (how == MAXIMUM) bits = floatBitsToUint(maxLanes(uintBitsToFloat(bits)));
    if (leadsSubgroup()) parts[subgroupIndex() * REDUCED + index] = bits;
#else
    parts[THREAD * REDUCED + index] = bits;
#endif
}

uint total(uint how, uint index) {
#ifdef SUBGROUP
    uint count = subgroupCount();
#else
    uint count = LOCAL;
#endif
    uint bits = parts[index];
    for (uint i = 1; i < count; i++) {
        uint part = parts[i * REDUCED + index];
        if (how == SUM) bits = floatBitsToUint(uintBitsToFloat(bits) + uintBitsToFloat(part));
        if (how == INTEGER_SUM) bits += part;
        if (how == MAXIMUM) bits = floatBitsToUint(max(uintBitsToFloat(bits), uintBitsToFloat(part)));
    }
    return bits;
}
