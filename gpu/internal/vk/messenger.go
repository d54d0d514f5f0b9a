package vk

import (
	"runtime"
	"sync"
	"unsafe"
)

// Listener receives the validation layer's warnings and errors, on whichever thread made the faulty call.
type Listener struct {
	receive func(string)
	pinner  runtime.Pinner
}

// Callbacks are few and never freed, so one serves every listener, which it finds in its user data.
var callback = sync.OnceValue(func() uintptr {
	return newCallback(func(_, _ uintptr, data *DebugUtilsMessengerCallbackDataEXT, l *Listener) uintptr {
		n := 0
		for data.PMessage != nil && *(*byte)(unsafe.Add(unsafe.Pointer(data.PMessage), n)) != 0 {
			n++
		}
		l.receive(string(unsafe.Slice(data.PMessage, n)))
		return 0
	})
})

// NewListener returns a listener that must be closed, after the instance that uses it.
func NewListener(receive func(string)) *Listener {
	l := &Listener{receive: receive}
	l.pinner.Pin(l)
	return l
}

// CreateInfo describes a messenger that reports to the listener.
func (l *Listener) CreateInfo() *DebugUtilsMessengerCreateInfoEXT {
	return DebugUtilsMessengerCreateInfoEXT{
		MessageSeverity: DebugUtilsMessageSeverityWarningBitEXT | DebugUtilsMessageSeverityErrorBitEXT,
		MessageType:     DebugUtilsMessageTypeValidationBitEXT,
		PfnUserCallback: callback(),
		PUserData:       unsafe.Pointer(l),
	}.New()
}

// Close lets the listener be collected.
func (l *Listener) Close() { l.pinner.Unpin() }
