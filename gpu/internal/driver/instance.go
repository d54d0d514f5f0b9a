// Package driver runs compute shaders on Vulkan 1.1 and up. It owns memory, pipelines, barriers and submission, and
// knows no kernel.
//
// Everything is safe to call from several goroutines. Work on one Device runs a call at a time, and has ended
// when the call returns. Closing an Instance or a Device closes all that came from it; closing twice is harmless.
package driver

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

const validationLayer = "VK_LAYER_KHRONOS_validation"

// Options configure an Instance and its devices. All but the first are for tests.
type Options struct {
	// GetInstanceProcAddr, if not zero, is a vkGetInstanceProcAddr to use in place of the system's loader.
	GetInstanceProcAddr uintptr
	// Validate runs under Khronos' validation layer, with its synchronization checks.
	Validate bool
	// OnMessage receives the layer's warnings and errors, from any goroutine. It must not call this package.
	OnMessage func(string)
	// ForceDiscrete takes a discrete card's paths on any device. Local buffers are staged, and mapped bytes do not
	// reach the device before Flush, nor the host before Invalidate.
	ForceDiscrete bool
	// MinimumLimits reports and enforces the least that Vulkan guarantees, apart from the number of bindings.
	MinimumLimits bool
}

// Instance is a connection to the system's Vulkan drivers.
type Instance struct {
	options   Options
	loader    vk.Loader
	vk        *vk.InstanceCommands
	handle    vk.Instance
	version   Version
	labels    bool // VK_EXT_debug_utils is enabled
	listener  *vk.Listener
	messenger vk.DebugUtilsMessengerEXT
	physical  []*physicalDevice

	mu      sync.Mutex
	devices map[*Device]struct{} // nil once closed
}

// OpenInstance connects to Vulkan. It fails with ErrNoLoader or ErrNoDriver unless there is an adapter to open.
func OpenInstance(options Options) (*Instance, error) { return openInstance(options, vulkan13) }

// openInstance uses no version of Vulkan past newest.
func openInstance(options Options, newest Version) (*Instance, error) {
	loader, err := vk.OpenLoader(options.GetInstanceProcAddr)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoLoader, err)
	}
	in := &Instance{options: options, loader: loader, version: newest, devices: map[*Device]struct{}{}}
	if err = in.create(); err == nil {
		err = in.findAdapters()
	}
	if err != nil {
		in.Close()
		return nil, err
	}
	return in, nil
}

func noDriver(cause string) error {
	return fmt.Errorf("%w: %s; install or update your GPU's driver (on Debian and Ubuntu, mesa-vulkan-drivers for AMD and Intel, or NVIDIA's own)",
		ErrNoDriver, cause)
}

func (in *Instance) create() error {
	global := in.loader.Global()
	var version uint32
	if global.EnumerateInstanceVersion(&version) != vk.Success || Version(version) < vulkan11 {
		return fmt.Errorf("%w: the one installed is older than Vulkan 1.1; update it and your GPU's driver", ErrNoLoader)
	}
	in.version = min(Version(version), in.version)
	info := vk.InstanceCreateInfo{
		PApplicationInfo: vk.ApplicationInfo{PEngineName: vk.CString("vkquant"), ApiVersion: uint32(in.version)}.New(),
	}.New()

	var extensions []string
	offered := instanceExtensions(global, nil)
	if offered[vk.KHRPortabilityEnumerationExtensionName] {
		extensions = append(extensions, vk.KHRPortabilityEnumerationExtensionName)
		info.Flags |= vk.InstanceCreateEnumeratePortabilityBitKHR
	}
	// The validation layer brings the extension with it.
	if in.labels = offered[vk.EXTDebugUtilsExtensionName] || in.options.Validate; in.labels {
		extensions = append(extensions, vk.EXTDebugUtilsExtensionName)
	}
	if in.options.Validate {
		extensions = append(extensions, enableValidation(global, info))
		if in.options.OnMessage != nil {
			in.listener = vk.NewListener(in.options.OnMessage)
			info.Link(&in.listener.CreateInfo().Header) // hears the instance's own creation and destruction
		}
	}
	info.EnabledExtensionCount, info.PpEnabledExtensionNames = uint32(len(extensions)), vk.CStrings(extensions)

	var handle vk.Instance
	switch r := global.CreateInstance(info, &handle); r {
	case vk.Success:
	case vk.ErrorLayerNotPresent:
		return fmt.Errorf("%w: install %s (vulkan-validationlayers on Debian and Ubuntu), or run under tools/with-vulkan.sh",
			ErrNoLayer, validationLayer)
	case vk.ErrorIncompatibleDriver, vk.ErrorInitializationFailed:
		return noDriver("the loader found none that works")
	default:
		return check("vkCreateInstance", r)
	}
	in.handle, in.vk = handle, in.loader.Instance(handle)
	if in.listener == nil {
		return nil
	}
	return check("vkCreateDebugUtilsMessengerEXT", in.vk.CreateDebugUtilsMessengerEXT(handle, in.listener.CreateInfo(), &in.messenger))
}

// enableValidation asks for the layer and its synchronization checks, and returns the extension that takes.
func enableValidation(global *vk.GlobalCommands, info *vk.InstanceCreateInfo) string {
	layer := vk.CString(validationLayer)
	info.EnabledLayerCount, info.PpEnabledLayerNames = 1, &layer
	if !instanceExtensions(global, layer)[vk.EXTLayerSettingsExtensionName] { // layers before 1.3.272
		feature := uint32(vk.ValidationFeatureEnableSynchronizationValidationEXT)
		info.Link(&vk.ValidationFeaturesEXT{EnabledValidationFeatureCount: 1, PEnabledValidationFeatures: &feature}.New().Header)
		return vk.EXTValidationFeaturesExtensionName
	}
	on := uint32(1)
	var settings []vk.LayerSettingEXT
	for _, name := range []string{"validate_sync", "syncval_shader_accesses_heuristic"} {
		settings = append(settings, vk.LayerSettingEXT{
			PLayerName: layer, PSettingName: vk.CString(name),
			Type: vk.LayerSettingTypeBool32EXT, ValueCount: 1, PValues: unsafe.Pointer(&on),
		})
	}
	info.Link(&vk.LayerSettingsCreateInfoEXT{SettingCount: uint32(len(settings)), PSettings: &settings[0]}.New().Header)
	return vk.EXTLayerSettingsExtensionName
}

func instanceExtensions(global *vk.GlobalCommands, layer *byte) map[string]bool {
	return extensionSet(func(n *uint32, p *vk.ExtensionProperties) vk.Result {
		return global.EnumerateInstanceExtensionProperties(layer, n, p)
	})
}

// extensionSet is empty if the query fails: every extension is optional.
func extensionSet(query func(*uint32, *vk.ExtensionProperties) vk.Result) map[string]bool {
	list, _ := vk.Enumerate(vk.ExtensionProperties{}, query)
	set := map[string]bool{}
	for i := range list {
		set[vk.GoString(list[i].ExtensionName[:])] = true
	}
	return set
}

func (in *Instance) findAdapters() error {
	handles, r := vk.Enumerate(0, func(n *uint32, p *vk.PhysicalDevice) vk.Result {
		return in.vk.EnumeratePhysicalDevices(in.handle, n, p)
	})
	if r != vk.Success && r != vk.ErrorInitializationFailed {
		return check("vkEnumeratePhysicalDevices", r)
	}
	cause := "those installed found no GPU"
	for _, handle := range handles {
		if p, err := in.describe(handle); err != nil {
			cause = err.Error()
		} else {
			in.physical = append(in.physical, p)
		}
	}
	if len(in.physical) == 0 {
		return noDriver(cause)
	}
	return nil
}

// Adapters lists the devices that can compute with Vulkan 1.1, in the loader's order. There is at least one.
func (in *Instance) Adapters() []Adapter {
	list := make([]Adapter, len(in.physical))
	for i, p := range in.physical {
		list[i] = p.Adapter
	}
	return list
}

// Close closes the devices that are still open, and then the instance.
func (in *Instance) Close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.devices == nil {
		return
	}
	for d := range in.devices {
		d.destroy()
	}
	in.devices = nil
	if in.messenger != 0 {
		in.vk.DestroyDebugUtilsMessengerEXT(in.handle, in.messenger)
	}
	if in.handle != 0 {
		in.vk.DestroyInstance(in.handle)
	}
	if in.listener != nil {
		in.listener.Close()
	}
}
