package driver

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// PipelineSpec describes a compute shader whose entry point is main.
type PipelineSpec struct {
	Name      string   // stands for the SPIR-V, so each variant has its own
	SPIRV     []byte   // must not change afterwards
	Bindings  int      // storage buffers, at set 0 and bindings 0 to Bindings-1
	Constants []uint32 // constant_id i is Constants[i]
	// SubgroupSize, unless 0, is the size that the shader needs, from Subgroup.MinSize to MaxSize; the workgroup's
	// width is a multiple of it. The size and full subgroups are required of a device that can be told so. Any other
	// is taken at its word, and must advertise that size.
	SubgroupSize int
}

// Pipeline is a compiled shader. It lives as long as its device.
type Pipeline struct {
	device     *Device
	spec       PipelineSpec
	layout     *layout
	handle     vk.Pipeline
	statistics map[string]float64 // nil until asked for; under the device's compiling lock
}

// layout is shared by the pipelines with one number of bindings.
type layout struct {
	bindings int
	set      vk.DescriptorSetLayout
	pipeline vk.PipelineLayout
}

// Pipeline compiles a shader, once for each name, list of constants and subgroup size. It refuses one whose
// workgroup or shared memory is over the limits.
func (d *Device) Pipeline(spec PipelineSpec) (*Pipeline, error) {
	d.compiling.Lock()
	defer d.compiling.Unlock()
	key := fmt.Sprintf("%s %v %d", spec.Name, spec.Constants, spec.SubgroupSize)
	p := d.pipelines[key]
	var err error
	switch {
	case d.closed:
		err = d.usable()
	case p == nil:
		if p, err = d.compile(spec, 0); err == nil {
			d.namePipeline(p)
		}
	case p.layout.bindings != spec.Bindings || !bytes.Equal(p.spec.SPIRV, spec.SPIRV):
		err = errors.New("a different shader already has that name")
	}
	if err != nil {
		return nil, fmt.Errorf("shader %s with constants %v: %w", spec.Name, spec.Constants, err)
	}
	d.pipelines[key] = p
	return p, nil
}

func (d *Device) compile(spec PipelineSpec, flags uint32) (*Pipeline, error) {
	s, err := inspect(spec.SPIRV, spec.Constants)
	if err != nil {
		return nil, err
	}
	if err := s.fits(spec.Bindings, d.Limits); err != nil {
		return nil, err
	}
	stage := vk.PipelineShaderStageCreateInfo{
		Stage: vk.ShaderStageComputeBit, PName: vk.CString("main"), PSpecializationInfo: specialization(spec.Constants),
	}.New()
	if err := d.requireSubgroups(stage, spec.SubgroupSize, s); err != nil {
		return nil, err
	}
	spec.Constants = slices.Clone(spec.Constants)
	p := &Pipeline{device: d, spec: spec}
	if p.layout, err = d.layoutFor(spec.Bindings); err != nil {
		return nil, err
	}
	module := vk.ShaderModuleCreateInfo{CodeSize: uintptr(len(spec.SPIRV)), PCode: &s.words[0]}.New()
	if err := check("vkCreateShaderModule", d.vk.CreateShaderModule(d.handle, module, &stage.Module)); err != nil {
		return nil, err
	}
	defer d.vk.DestroyShaderModule(d.handle, stage.Module)
	info := vk.ComputePipelineCreateInfo{Flags: flags, Stage: *stage, Layout: p.layout.pipeline, BasePipelineIndex: -1}.New()
	return p, check("vkCreateComputePipelines", d.vk.CreateComputePipelines(d.handle, d.cache.take(flags), 1, info, &p.handle))
}

func specialization(constants []uint32) *vk.SpecializationInfo {
	if len(constants) == 0 {
		return nil
	}
	entries := make([]vk.SpecializationMapEntry, len(constants))
	for i := range entries {
		entries[i] = vk.SpecializationMapEntry{ConstantID: uint32(i), Offset: uint32(i * wordBytes), Size: wordBytes}
	}
	return &vk.SpecializationInfo{
		MapEntryCount: uint32(len(entries)), PMapEntries: &entries[0],
		DataSize: uintptr(len(constants) * wordBytes), PData: unsafe.Pointer(&constants[0]),
	}
}

func (p *physicalDevice) requireSubgroups(stage *vk.PipelineShaderStageCreateInfo, size int, s *shader) error {
	if size == 0 {
		return nil
	}
	g := p.Subgroup
	if size < g.MinSize || size > g.MaxSize || size&(size-1) != 0 || (!g.SizeControl && size != g.Size) {
		return fmt.Errorf("%s cannot be held to subgroups of %d", p.Name, size)
	}
	if s.groupSize[0]%size != 0 {
		return fmt.Errorf("its workgroup's width of %d is not a multiple of the subgroup size, %d", s.groupSize[0], size)
	}
	if g.FullSubgroups {
		stage.Flags |= vk.PipelineShaderStageCreateRequireFullSubgroupsBit
	}
	switch {
	case !g.SizeControl:
	case s.invocations() <= size*p.maxSubgroups:
		stage.Link(&vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo{RequiredSubgroupSize: uint32(size)}.New().Header)
	case g.MinSize != g.MaxSize: // with only one size there is no need to require it
		return fmt.Errorf("its %d invocations are over the limit of %d subgroups of %d", s.invocations(), p.maxSubgroups, size)
	}
	return nil
}

func (d *Device) layoutFor(bindings int) (*layout, error) {
	if l := d.layouts[bindings]; l != nil {
		return l, nil
	}
	list := make([]vk.DescriptorSetLayoutBinding, bindings)
	for i := range list {
		list[i] = vk.DescriptorSetLayoutBinding{
			Binding: uint32(i), DescriptorType: vk.DescriptorTypeStorageBuffer, DescriptorCount: 1, StageFlags: vk.ShaderStageComputeBit,
		}
	}
	l := &layout{bindings: bindings}
	set := vk.DescriptorSetLayoutCreateInfo{BindingCount: uint32(bindings), PBindings: &list[0]}.New()
	if err := check("vkCreateDescriptorSetLayout", d.vk.CreateDescriptorSetLayout(d.handle, set, &l.set)); err != nil {
		return nil, err
	}
	info := vk.PipelineLayoutCreateInfo{
		SetLayoutCount: 1, PSetLayouts: &l.set,
		PushConstantRangeCount: 1, PPushConstantRanges: &vk.PushConstantRange{StageFlags: vk.ShaderStageComputeBit, Size: pushBytes},
	}.New()
	if err := check("vkCreatePipelineLayout", d.vk.CreatePipelineLayout(d.handle, info, &l.pipeline)); err != nil {
		d.vk.DestroyDescriptorSetLayout(d.handle, l.set)
		return nil, err
	}
	d.layouts[bindings] = l
	return l, nil
}

func (l *layout) destroy(d *Device) {
	d.vk.DestroyPipelineLayout(d.handle, l.pipeline)
	d.vk.DestroyDescriptorSetLayout(d.handle, l.set)
}
