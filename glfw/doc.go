// Package glfw gives the runtime the Vulkan loader of a desktop app that uses github.com/go-gl/glfw/v3.3/glfw.
//
// It is empty unless built with -tags glfw, which needs cgo and GLFW's system headers. See examples/window.
package glfw
