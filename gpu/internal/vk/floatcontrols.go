package vk

import "structs"

// KHRShaderFloatControlsExtensionName brings the struct below to Vulkan 1.1.
const KHRShaderFloatControlsExtensionName = "VK_KHR_shader_float_controls"

// PhysicalDeviceFloatControlsProperties is VkPhysicalDeviceFloatControlsProperties.
type PhysicalDeviceFloatControlsProperties struct {
	_ structs.HostLayout
	Header
	DenormBehaviorIndependence            uint32
	RoundingModeIndependence              uint32
	ShaderSignedZeroInfNanPreserveFloat16 uint32
	ShaderSignedZeroInfNanPreserveFloat32 uint32
	ShaderSignedZeroInfNanPreserveFloat64 uint32
	ShaderDenormPreserveFloat16           uint32
	ShaderDenormPreserveFloat32           uint32
	ShaderDenormPreserveFloat64           uint32
	ShaderDenormFlushToZeroFloat16        uint32
	ShaderDenormFlushToZeroFloat32        uint32
	ShaderDenormFlushToZeroFloat64        uint32
	ShaderRoundingModeRTEFloat16          uint32
	ShaderRoundingModeRTEFloat32          uint32
	ShaderRoundingModeRTEFloat64          uint32
	ShaderRoundingModeRTZFloat16          uint32
	ShaderRoundingModeRTZFloat32          uint32
	ShaderRoundingModeRTZFloat64          uint32
}

// New returns a copy with its sType set.
func (s PhysicalDeviceFloatControlsProperties) New() *PhysicalDeviceFloatControlsProperties {
	s.sType = 1000197000
	return &s
}
