// Every operation that spans a subgroup. All threads of the workgroup must make the same calls in the same order.

#if defined(SUBGROUP) || defined(MATRIX)
uint laneIndex() { return gl_SubgroupInvocationID; }
uint laneCount() { return gl_SubgroupSize; }
uint subgroupIndex() { return gl_SubgroupID; }
uint subgroupCount() { return gl_NumSubgroups; }
#endif

#ifdef SUBGROUP
bool leadsSubgroup() { return subgroupElect(); }
float sumLanes(float value) { return subgroupAdd(value); }
uint sumLanes(uint value) { return subgroupAdd(value); }
float maxLanes(float value) { return subgroupMax(value); }
#endif
