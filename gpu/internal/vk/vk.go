// Package vk is the part of Vulkan that compute needs, called without cgo on 64-bit systems.
// tools/vkgen writes the *_gen.go files. Allocation callbacks are left out of every call.
package vk

import (
	"bytes"
	"fmt"
	"structs"
	"unsafe"
)

// Result is VkResult.
type Result int32

func (r Result) String() string {
	if name := r.name(); name != "" {
		return name
	}
	return fmt.Sprintf("VkResult %d", int32(r))
}

// Header starts every struct that can be part of a pNext chain. The struct's New method fills it in.
type Header struct {
	_     structs.HostLayout
	sType uint32
	next  *Header
}

// Link adds a struct that is in no chain yet to this one's.
func (h *Header) Link(other *Header) { other.next, h.next = h.next, other }

// SetNext makes a whole chain follow this struct, and leaves that chain as it is.
func (h *Header) SetNext(chain *Header) { h.next = chain }

// CString returns a NUL-terminated copy of s.
func CString(s string) *byte { return &append([]byte(s), 0)[0] }

// CStrings returns a C array of copies of the strings.
func CStrings(list []string) **byte {
	var array []*byte
	for _, s := range list {
		array = append(array, CString(s))
	}
	return unsafe.SliceData(array)
}

// GoString returns the text in a C character array.
func GoString(array []byte) string {
	text, _, _ := bytes.Cut(array, []byte{0})
	return string(text)
}

// Enumerate asks a two-call query for its count, then its items, each of which starts as blank.
func Enumerate[T any](blank T, query func(count *uint32, items *T) Result) ([]T, Result) {
	for {
		var n uint32
		if r := query(&n, nil); r != Success || n == 0 {
			return nil, r
		}
		items := make([]T, n)
		for i := range items {
			items[i] = blank
		}
		if r := query(&n, &items[0]); r != Incomplete {
			return items[:n], r
		}
	}
}
