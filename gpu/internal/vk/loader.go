package vk

import "unsafe"

// Loader is the address of a vkGetInstanceProcAddr.
type Loader uintptr

// OpenLoader returns the system's loader or, if it is not zero, the caller's own. The library is never unloaded,
// because drivers leave threads and exit handlers behind.
func OpenLoader(own uintptr) (Loader, error) {
	address, err := openLoader(own)
	return Loader(address), err
}

// Global resolves the entry points that need no instance.
func (l Loader) Global() *GlobalCommands { return loadGlobal(finder(uintptr(l), 0)) }

// Instance resolves an instance's entry points.
func (l Loader) Instance(instance Instance) *InstanceCommands {
	return loadInstance(finder(uintptr(l), uintptr(instance)))
}

// Device resolves a device's entry points, which go straight to its driver.
func (l Loader) Device(instance Instance, device Device) *DeviceCommands {
	getDeviceProcAddr := finder(uintptr(l), uintptr(instance))("vkGetDeviceProcAddr")
	return loadDevice(finder(getDeviceProcAddr, uintptr(device)))
}

func finder(getProcAddr, owner uintptr) func(string) uintptr {
	return func(name string) uintptr {
		f := newFrame()
		return f.call(getProcAddr, owner, f.hold(unsafe.Pointer(CString(name))))
	}
}
