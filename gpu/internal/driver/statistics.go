package driver

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unsafe"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// Statistics returns the driver's figures for the compiled shader, under its own names, or nil if it gives none.
func (p *Pipeline) Statistics() (map[string]float64, error) {
	d := p.device
	d.compiling.Lock()
	defer d.compiling.Unlock()
	if d.closed {
		return nil, d.usable()
	}
	if d.Features.Statistics && p.statistics == nil {
		l, err := d.capture(p.spec, false)
		if err != nil {
			return nil, fmt.Errorf("the statistics of shader %s: %w", p.spec.Name, err)
		}
		p.statistics = l.Statistics
	}
	if len(p.statistics) == 0 {
		return nil, nil
	}
	return maps.Clone(p.statistics), nil
}

// Listing is what a driver's compiler made of a shader.
type Listing struct {
	Shader    string
	Constants []uint32
	// Subgroup is the subgroup size that it was compiled for.
	Subgroup int
	// Statistics and Texts go by the driver's own names. Texts has stages of compilation, such as RADV's "Assembly".
	Statistics map[string]float64
	Texts      map[string]string
}

// Shader returns the name in the pipeline's spec.
func (p *Pipeline) Shader() string { return p.spec.Name }

// Listing compiles the shader again, keeping what the driver will tell of it.
func (p *Pipeline) Listing() (Listing, error) {
	d := p.device
	d.compiling.Lock()
	defer d.compiling.Unlock()
	switch {
	case d.closed:
		return Listing{}, d.usable()
	case !d.Features.Statistics:
		return Listing{}, fmt.Errorf("%s has no VK_KHR_pipeline_executable_properties", d.Name)
	}
	l, err := d.capture(p.spec, true)
	if err != nil {
		return l, fmt.Errorf("the listing of shader %s: %w", p.spec.Name, err)
	}
	return l, nil
}

// capture compiles a second pipeline, because the flags can make a driver pass over its shader cache.
func (d *Device) capture(spec PipelineSpec, texts bool) (Listing, error) {
	l := Listing{Shader: spec.Name, Constants: slices.Clone(spec.Constants), Statistics: map[string]float64{}}
	flags := uint32(vk.PipelineCreateCaptureStatisticsBitKHR)
	if texts {
		flags |= vk.PipelineCreateCaptureInternalRepresentationsBitKHR
	}
	twin, err := d.compile(spec, flags)
	if err != nil {
		return l, err
	}
	defer d.vk.DestroyPipeline(d.handle, twin.handle)
	info := vk.PipelineInfoKHR{Pipeline: twin.handle}.New()
	executables, r := vk.Enumerate(*vk.PipelineExecutablePropertiesKHR{}.New(), func(n *uint32, list *vk.PipelineExecutablePropertiesKHR) vk.Result {
		return d.vk.GetPipelineExecutablePropertiesKHR(d.handle, info, n, list)
	})
	if err := check("vkGetPipelineExecutablePropertiesKHR", r); err != nil || len(executables) == 0 {
		return l, err
	}
	l.Subgroup = int(executables[0].SubgroupSize)
	first := vk.PipelineExecutableInfoKHR{Pipeline: twin.handle}.New()
	list, r := vk.Enumerate(*vk.PipelineExecutableStatisticKHR{}.New(), func(n *uint32, list *vk.PipelineExecutableStatisticKHR) vk.Result {
		return d.vk.GetPipelineExecutableStatisticsKHR(d.handle, first, n, list)
	})
	if err := check("vkGetPipelineExecutableStatisticsKHR", r); err != nil {
		return l, err
	}
	for i := range list {
		// A hash is no quantity, and would not survive as a float.
		if name := vk.GoString(list[i].Name[:]); !strings.Contains(strings.ToLower(name), "hash") {
			l.Statistics[name] = statisticValue(list[i].Format, list[i].Value)
		}
	}
	if texts {
		l.Texts, err = d.texts(first)
	}
	return l, err
}

// texts asks three times: for the count, for the sizes and for the bytes.
func (d *Device) texts(executable *vk.PipelineExecutableInfoKHR) (map[string]string, error) {
	const call = "vkGetPipelineExecutableInternalRepresentationsKHR"
	get := func(n *uint32, list *vk.PipelineExecutableInternalRepresentationKHR) vk.Result {
		return d.vk.GetPipelineExecutableInternalRepresentationsKHR(d.handle, executable, n, list)
	}
	list, r := vk.Enumerate(*vk.PipelineExecutableInternalRepresentationKHR{}.New(), get)
	if err := check(call, r); err != nil || len(list) == 0 {
		return nil, err
	}
	data := make([][]byte, len(list))
	for i := range list {
		data[i] = make([]byte, list[i].DataSize+1)
		list[i].PData = unsafe.Pointer(&data[i][0])
	}
	count := uint32(len(list))
	if err := check(call, get(&count, &list[0])); err != nil {
		return nil, err
	}
	texts := map[string]string{}
	for i := range list {
		if list[i].IsText != 0 {
			texts[vk.GoString(list[i].Name[:])] = vk.GoString(data[i])
		}
	}
	return texts, nil
}

func statisticValue(format uint32, bits uint64) float64 {
	switch format {
	case vk.PipelineExecutableStatisticFormatBool32KHR:
		return float64(truth(uint32(bits) != 0))
	case vk.PipelineExecutableStatisticFormatInt64KHR:
		return float64(int64(bits))
	case vk.PipelineExecutableStatisticFormatFloat64KHR:
		return math.Float64frombits(bits)
	}
	return float64(bits)
}
