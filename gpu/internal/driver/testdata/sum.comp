#version 450
// Sums 1…1000 in one subgroup, and reports that subgroup's size. Vulkan 1.3 spells the workgroup size another way.
// variant base:
// variant vulkan13: --target-env=vulkan1.3
#extension GL_KHR_shader_subgroup_arithmetic : require

layout(local_size_x_id = 0) in;
layout(binding = 0) writeonly buffer Out { uint total, width; };

void main() {
    uint sum = 0;
    for (uint i = gl_LocalInvocationID.x + 1; i <= 1000; i += gl_WorkGroupSize.x) sum += i;
    sum = subgroupAdd(sum);
    if (gl_LocalInvocationID.x == 0) {
        total = sum;
        width = gl_SubgroupSize;
    }
}
