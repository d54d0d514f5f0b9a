package driver

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// physicalDevice is an Adapter with what it takes to open and run it.
type physicalDevice struct {
	Adapter
	instance *Instance
	handle   vk.PhysicalDevice
	version  Version // what both the instance and the device speak
	offered  map[string]bool

	extensions   []string                    // to enable
	features     *vk.PhysicalDeviceFeatures2 // to enable
	queueFamily  uint32
	clock        clock
	memory       memoryLayout
	atom         int // what flushed ranges are multiples of
	maxSubgroups int // in a workgroup that requires their size
}

func (in *Instance) describe(handle vk.PhysicalDevice) (*physicalDevice, error) {
	var base vk.PhysicalDeviceProperties
	in.vk.GetPhysicalDeviceProperties(handle, &base)
	p := &physicalDevice{instance: in, handle: handle, version: min(Version(base.ApiVersion), in.version)}
	p.Name, p.APIVersion = vk.GoString(base.DeviceName[:]), Version(base.ApiVersion)
	p.VendorID, p.DeviceID, p.DriverVersion = base.VendorID, base.DeviceID, fmt.Sprintf("%#x", base.DriverVersion)
	p.CacheUUID = base.PipelineCacheUUID
	switch base.DeviceType {
	case vk.PhysicalDeviceTypeDiscreteGpu:
		p.Kind = Discrete
	case vk.PhysicalDeviceTypeIntegratedGpu:
		p.Kind = Integrated
	case vk.PhysicalDeviceTypeCpu:
		p.Kind = Software
	default:
		p.Kind = Virtual
	}
	if p.version < vulkan11 {
		return nil, fmt.Errorf("%s has Vulkan %v, and 1.1 is needed", p.Name, p.APIVersion)
	}
	if !p.findQueue() {
		return nil, fmt.Errorf("%s cannot run compute shaders", p.Name)
	}
	p.offered = extensionSet(func(n *uint32, list *vk.ExtensionProperties) vk.Result {
		return in.vk.EnumerateDeviceExtensionProperties(handle, nil, n, list)
	})
	p.use(vk.KHRPortabilitySubsetExtensionName, never) // mandatory where it is offered
	p.readFeatures()
	p.readProperties()
	p.readMatrixShapes()
	p.readMemory()
	if in.options.MinimumLimits {
		p.Limits = p.Limits.minimum()
	}
	return p, nil
}

// use reports whether the device has an extension, or the Vulkan version that absorbed it, and notes what to enable.
func (p *physicalDevice) use(extension string, core Version) bool {
	if p.version >= core {
		return true
	}
	if p.offered[extension] && !slices.Contains(p.extensions, extension) {
		p.extensions = append(p.extensions, extension)
	}
	return p.offered[extension]
}

// findQueue prefers a family without graphics, whose work the desktop does not have to wait behind.
func (p *physicalDevice) findQueue() (found bool) {
	families, _ := vk.Enumerate(vk.QueueFamilyProperties{}, func(n *uint32, list *vk.QueueFamilyProperties) vk.Result {
		p.instance.vk.GetPhysicalDeviceQueueFamilyProperties(p.handle, n, list)
		return vk.Success
	})
	for i, f := range families {
		computeOnly := f.QueueFlags&vk.QueueGraphicsBit == 0
		if f.QueueFlags&vk.QueueComputeBit != 0 && (!found || computeOnly) {
			p.queueFamily, p.Features.Timestamps, found = uint32(i), f.TimestampValidBits > 0, true
			p.clock.bits = f.TimestampValidBits
			if computeOnly {
				break
			}
		}
	}
	return found
}

// readFeatures leaves in p.features the chain that enables what it found.
func (p *physicalDevice) readFeatures() {
	var (
		all       = vk.PhysicalDeviceFeatures2{}.New()
		storage16 = vk.PhysicalDevice16BitStorageFeatures{}.New()
		storage8  = vk.PhysicalDevice8BitStorageFeatures{}.New()
		narrow    = vk.PhysicalDeviceShaderFloat16Int8Features{}.New()
		extended  = vk.PhysicalDeviceShaderSubgroupExtendedTypesFeatures{}.New()
		model     = vk.PhysicalDeviceVulkanMemoryModelFeatures{}.New()
		size      = vk.PhysicalDeviceSubgroupSizeControlFeatures{}.New()
		dot       = vk.PhysicalDeviceShaderIntegerDotProductFeatures{}.New()
		matrix    = vk.PhysicalDeviceCooperativeMatrixFeaturesKHR{}.New()
		float8    = vk.PhysicalDeviceShaderFloat8FeaturesEXT{}.New()
		compiled  = vk.PhysicalDevicePipelineExecutablePropertiesFeaturesKHR{}.New()
	)
	p.link(&all.Header, []optional{
		{&storage16.Header, "", vulkan11},
		{&storage8.Header, vk.KHR8bitStorageExtensionName, vulkan12},
		{&narrow.Header, vk.KHRShaderFloat16Int8ExtensionName, vulkan12},
		{&extended.Header, vk.KHRShaderSubgroupExtendedTypesExtensionName, vulkan12},
		{&model.Header, vk.KHRVulkanMemoryModelExtensionName, vulkan12},
		{&size.Header, vk.EXTSubgroupSizeControlExtensionName, vulkan13},
		{&dot.Header, vk.KHRShaderIntegerDotProductExtensionName, vulkan13},
		// Shaders compiled for Vulkan 1.3 need it to specialize their workgroup size.
		{&vk.PhysicalDeviceMaintenance4Features{}.New().Header, vk.KHRMaintenance4ExtensionName, vulkan13},
		{&matrix.Header, vk.KHRCooperativeMatrixExtensionName, never},
		{&float8.Header, vk.EXTShaderFloat8ExtensionName, never},
		{&compiled.Header, vk.KHRPipelineExecutablePropertiesExtensionName, never},
	})
	p.instance.vk.GetPhysicalDeviceFeatures2(p.handle, all)

	// Bounds checks on every load cost speed.
	all.Features = vk.PhysicalDeviceFeatures{ShaderInt16: all.Features.ShaderInt16}
	matrix.CooperativeMatrixRobustBufferAccess = 0
	p.features = all

	f := &p.Features
	f.Float16, f.Int8, f.Int16 = narrow.ShaderFloat16 != 0, narrow.ShaderInt8 != 0, all.Features.ShaderInt16 != 0
	f.Storage16, f.Storage8 = storage16.StorageBuffer16BitAccess != 0, storage8.StorageBuffer8BitAccess != 0
	f.SubgroupExtendedTypes = extended.ShaderSubgroupExtendedTypes != 0
	f.IntegerDot, f.MemoryModel = dot.ShaderIntegerDotProduct != 0, model.VulkanMemoryModel != 0
	f.CooperativeMatrix = matrix.CooperativeMatrix != 0 && f.MemoryModel
	f.Float8 = float8.ShaderFloat8 != 0 && float8.ShaderFloat8CooperativeMatrix != 0
	f.Statistics = compiled.PipelineExecutableInfo != 0
	p.Subgroup.SizeControl, p.Subgroup.FullSubgroups = size.SubgroupSizeControl != 0, size.ComputeFullSubgroups != 0
}

// optional is a struct that a driver knows only with an extension, or from a version on.
type optional struct {
	header    *vk.Header
	extension string
	core      Version
}

// link chains the structs that the driver knows. The rest stay zero.
func (p *physicalDevice) link(head *vk.Header, structs []optional) {
	for _, s := range structs {
		if p.use(s.extension, s.core) {
			head.Link(s.header)
		}
	}
}

func (p *physicalDevice) readProperties() {
	var (
		all        = vk.PhysicalDeviceProperties2{}.New()
		subgroup   = vk.PhysicalDeviceSubgroupProperties{}.New()
		allocation = vk.PhysicalDeviceMaintenance3Properties{}.New()
		driver     = vk.PhysicalDeviceDriverProperties{}.New()
		size       = vk.PhysicalDeviceSubgroupSizeControlProperties{}.New()
		dot        = vk.PhysicalDeviceShaderIntegerDotProductProperties{}.New()
		buffer     = vk.PhysicalDeviceMaintenance4Properties{MaxBufferSize: math.MaxUint64}.New()
		matrix     = vk.PhysicalDeviceCooperativeMatrixPropertiesKHR{}.New()
		floats     = vk.PhysicalDeviceFloatControlsProperties{}.New()
		nvidia     = vk.PhysicalDeviceShaderSMBuiltinsPropertiesNV{}.New()
		amd        = vk.PhysicalDeviceShaderCoreProperties2AMD{}.New()
	)
	p.link(&all.Header, []optional{
		{&subgroup.Header, "", vulkan11},
		{&allocation.Header, "", vulkan11},
		{&driver.Header, vk.KHRDriverPropertiesExtensionName, vulkan12},
		{&size.Header, vk.EXTSubgroupSizeControlExtensionName, vulkan13},
		{&dot.Header, vk.KHRShaderIntegerDotProductExtensionName, vulkan13},
		{&buffer.Header, vk.KHRMaintenance4ExtensionName, vulkan13},
		{&matrix.Header, vk.KHRCooperativeMatrixExtensionName, never},
		{&floats.Header, vk.KHRShaderFloatControlsExtensionName, vulkan12},
		{&nvidia.Header, vk.NvShaderSmBuiltinsExtensionName, never},
		{&amd.Header, vk.AmdShaderCoreProperties2ExtensionName, never},
	})
	p.instance.vk.GetPhysicalDeviceProperties2(p.handle, all)
	p.Cores = int(nvidia.ShaderSMCount + amd.ActiveComputeUnitCount)

	p.DriverID, p.DriverName = driver.DriverID, vk.GoString(driver.DriverName[:])
	if info := vk.GoString(driver.DriverInfo[:]); info != "" {
		p.DriverVersion = info
	}

	l := &all.Properties.Limits
	p.Limits = Limits{
		MaxBinding:        int(l.MaxStorageBufferRange) &^ (wordBytes - 1),
		MaxAllocation:     toInt(min(allocation.MaxMemoryAllocationSize, buffer.MaxBufferSize)) &^ (wordBytes - 1),
		OffsetAlignment:   max(toInt(l.MinStorageBufferOffsetAlignment), wordBytes),
		MaxInvocations:    int(l.MaxComputeWorkGroupInvocations),
		SharedBytes:       int(l.MaxComputeSharedMemorySize),
		PushBytes:         pushBytes,
		MaxStorageBuffers: int(min(l.MaxPerStageDescriptorStorageBuffers, l.MaxDescriptorSetStorageBuffers)),
		MaxAllocations:    int(l.MaxMemoryAllocationCount),
	}
	for axis := range 3 {
		p.Limits.MaxGroups[axis] = int(l.MaxComputeWorkGroupCount[axis])
		p.Limits.MaxGroupSize[axis] = int(l.MaxComputeWorkGroupSize[axis])
	}
	p.atom = max(toInt(l.NonCoherentAtomSize), 1)
	p.clock.period = float64(l.TimestampPeriod)

	s := &p.Subgroup
	s.Size, s.MinSize, s.MaxSize = int(subgroup.SubgroupSize), int(size.MinSubgroupSize), int(size.MaxSubgroupSize)
	if s.MaxSize == 0 {
		s.MinSize, s.MaxSize = s.Size, s.Size
	}
	s.SizeControl = s.SizeControl && size.RequiredSubgroupSizeStages&vk.ShaderStageComputeBit != 0
	if ops := subgroup.SupportedOperations; subgroup.SupportedStages&vk.ShaderStageComputeBit != 0 && ops&vk.SubgroupFeatureBasicBit != 0 {
		s.Arithmetic, s.Shuffle = ops&vk.SubgroupFeatureArithmeticBit != 0, ops&vk.SubgroupFeatureShuffleBit != 0
	}
	p.maxSubgroups = int(size.MaxComputeWorkgroupSubgroups)

	f := &p.Features
	f.IntegerDotAccelerated = f.IntegerDot && dot.IntegerDotProduct4x8BitPackedSignedAccelerated != 0
	p.DoubtfulMatrices = p.doubtsMatrices(dot.IntegerDotProduct4x8BitPackedMixedSignednessAccelerated != 0)
	f.NearestFloat16 = floats.ShaderRoundingModeRTEFloat16 != 0
	f.CooperativeMatrix = f.CooperativeMatrix && matrix.CooperativeMatrixSupportedStages&vk.ShaderStageComputeBit != 0
}

// doubtsMatrices knows two cases. AMD's own drivers list matrices on every card, though only those from RDNA3 on, which
// also have a dot product of mixed signs, have the units. Intel's parts before Xe2, whose subgroups go down to 8, lose by them.
func (a *Adapter) doubtsMatrices(mixedDot bool) bool {
	if a.DriverID == DriverAMDProprietary || a.DriverID == DriverAMDOpenSource {
		return !mixedDot
	}
	return a.VendorID == VendorIntel && a.Subgroup.MinSize < 16
}

func (p *physicalDevice) readMatrixShapes() {
	if !p.Features.CooperativeMatrix {
		return
	}
	list, _ := vk.Enumerate(*vk.CooperativeMatrixPropertiesKHR{}.New(), func(n *uint32, list *vk.CooperativeMatrixPropertiesKHR) vk.Result {
		return p.instance.vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(p.handle, n, list)
	})
	p.sortMatrixShapes(list)
}

// sortMatrixShapes keeps the cooperative matrices that shaders can use, by the type of their factors.
func (a *Adapter) sortMatrixShapes(list []vk.CooperativeMatrixPropertiesKHR) {
	for _, m := range list {
		if m.Scope != vk.ScopeSubgroupKHR || m.SaturatingAccumulation != 0 || m.AType != m.BType || m.CType != m.ResultType {
			continue
		}
		shape := MatrixShape{int(m.MSize), int(m.NSize), int(m.KSize)}
		switch float := m.CType == vk.ComponentTypeFloat32KHR; {
		case m.AType == vk.ComponentTypeFloat16KHR && float && a.Features.Float16:
			a.MatrixF16 = append(a.MatrixF16, shape)
		case m.AType == vk.ComponentTypeSint8KHR && m.CType == vk.ComponentTypeSint32KHR && a.Features.Int8:
			a.MatrixInt8 = append(a.MatrixInt8, shape)
		case m.AType == vk.ComponentTypeFloat8E4m3EXT && float && a.Features.Float8:
			a.MatrixE4M3 = append(a.MatrixE4M3, shape)
		case m.AType == vk.ComponentTypeFloat8E5m2EXT && float && a.Features.Float8:
			a.MatrixE5M2 = append(a.MatrixE5M2, shape)
		}
	}
}

func (p *physicalDevice) readMemory() {
	p.HasBudget = p.use(vk.EXTMemoryBudgetExtensionName, never)
	properties, free := p.queryMemory()
	for _, h := range properties.MemoryHeaps[:properties.MemoryHeapCount] {
		p.memory.heaps = append(p.memory.heaps, toInt(h.Size))
	}
	for _, t := range properties.MemoryTypes[:properties.MemoryTypeCount] {
		p.memory.types = append(p.memory.types, memoryType{t.PropertyFlags, int(t.HeapIndex)})
	}
	p.memory.discrete = p.Kind == Discrete || p.instance.options.ForceDiscrete
	for _, heap := range p.memory.localHeaps() {
		p.MemoryBytes += p.memory.heaps[heap]
		p.BudgetBytes += free[heap]
	}
}

// queryMemory also returns what this process may still allocate from each heap, if p.HasBudget.
func (p *physicalDevice) queryMemory() (properties *vk.PhysicalDeviceMemoryProperties, free []int) {
	all, budget := vk.PhysicalDeviceMemoryProperties2{}.New(), vk.PhysicalDeviceMemoryBudgetPropertiesEXT{}.New()
	if p.HasBudget {
		all.Link(&budget.Header)
	}
	p.instance.vk.GetPhysicalDeviceMemoryProperties2(p.handle, all)
	for heap := range all.MemoryProperties.MemoryHeapCount {
		free = append(free, max(toInt(budget.HeapBudget[heap])-toInt(budget.HeapUsage[heap]), 0))
	}
	return &all.MemoryProperties, free
}

// toInt saturates, with room left to round up and add: drivers say "no limit" with all ones.
func toInt(n uint64) int { return int(min(n, math.MaxInt/4)) }
