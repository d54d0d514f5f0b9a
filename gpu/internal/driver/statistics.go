package driver

import (
	"fmt"
	"maps"
	"math"
	"strings"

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
		var err error
		if p.statistics, err = d.captureStatistics(p.spec); err != nil {
			return nil, fmt.Errorf("the statistics of shader %s: %w", p.spec.Name, err)
		}
	}
	if len(p.statistics) == 0 {
		return nil, nil
	}
	return maps.Clone(p.statistics), nil
}

// captureStatistics compiles a second pipeline, because the flag can make a driver pass over its shader cache.
func (d *Device) captureStatistics(spec PipelineSpec) (map[string]float64, error) {
	twin, err := d.compile(spec, vk.PipelineCreateCaptureStatisticsBitKHR)
	if err != nil {
		return nil, err
	}
	defer d.vk.DestroyPipeline(d.handle, twin.handle)
	var executables uint32
	r := d.vk.GetPipelineExecutablePropertiesKHR(d.handle, vk.PipelineInfoKHR{Pipeline: twin.handle}.New(), &executables, nil)
	if err := check("vkGetPipelineExecutablePropertiesKHR", r); err != nil {
		return nil, err
	}
	figures := map[string]float64{}
	if executables == 0 {
		return figures, nil
	}
	first := vk.PipelineExecutableInfoKHR{Pipeline: twin.handle}.New()
	list, r := vk.Enumerate(*vk.PipelineExecutableStatisticKHR{}.New(), func(n *uint32, list *vk.PipelineExecutableStatisticKHR) vk.Result {
		return d.vk.GetPipelineExecutableStatisticsKHR(d.handle, first, n, list)
	})
	if err := check("vkGetPipelineExecutableStatisticsKHR", r); err != nil {
		return nil, err
	}
	for i := range list {
		// A hash is no quantity, and would not survive as a float.
		if name := vk.GoString(list[i].Name[:]); !strings.Contains(strings.ToLower(name), "hash") {
			figures[name] = statisticValue(list[i].Format, list[i].Value)
		}
	}
	return figures, nil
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
