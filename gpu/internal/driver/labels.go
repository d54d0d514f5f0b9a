package driver

import (
	"fmt"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// Labels and names are for tools such as RenderDoc and Nsight. They are given while recording, not in a run.

func (e *encoder) beginLabel(name string) {
	if e.instance.labels {
		e.vk.CmdBeginDebugUtilsLabelEXT(e.cb, vk.DebugUtilsLabelEXT{PLabelName: vk.CString(name)}.New())
	}
}

func (e *encoder) endLabel() {
	if e.instance.labels {
		e.vk.CmdEndDebugUtilsLabelEXT(e.cb)
	}
}

// namePipeline includes the constants, which tell one shader's pipelines apart. A failure costs only the name.
func (d *Device) namePipeline(p *Pipeline) {
	if d.instance.labels {
		d.vk.SetDebugUtilsObjectNameEXT(d.handle, vk.DebugUtilsObjectNameInfoEXT{
			ObjectType: vk.ObjectTypePipeline, ObjectHandle: uint64(p.handle),
			PObjectName: vk.CString(fmt.Sprint(p.spec.Name, " ", p.spec.Constants)),
		}.New())
	}
}
