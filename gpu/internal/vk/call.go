package vk

import (
	"sync"
	"unsafe"
)

// frame carries one call's arguments. It lives on the heap and is reused, so a call allocates nothing.
type frame struct {
	args [10]uintptr
	held []unsafe.Pointer
}

var frames = sync.Pool{New: func() any { return &frame{held: make([]unsafe.Pointer, 0, 4)} }}

func newFrame() *frame { return frames.Get().(*frame) }

// hold returns an address that stays valid until the call ends. Storing p in the frame keeps its target alive, and
// makes the compiler put it on the heap, where a growing stack cannot move it.
func (f *frame) hold(p unsafe.Pointer) uintptr {
	f.held = append(f.held, p)
	return uintptr(p)
}

// call calls fn and gives up the frame. An entry point that the driver lacks fails as an absent extension.
func (f *frame) call(fn uintptr, args ...uintptr) uintptr {
	absent := ErrorExtensionNotPresent
	r := uintptr(absent)
	if fn != 0 {
		r = callC(fn, f.args[:copy(f.args[:], args)])
	}
	clear(f.held)
	f.held = f.held[:0]
	frames.Put(f)
	return r
}
