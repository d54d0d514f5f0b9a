package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// device is an entry of `vkquant devices`.
type device struct {
	ID     string   `json:"id"`
	Name   string   `json:"name"`
	Kind   string   `json:"kind"`
	Tiers  []string `json:"tiers"`
	Auto   bool     `json:"auto,omitempty"`
	Reason string   `json:"reason,omitempty"`
}

func (d device) software() bool { return d.Kind == "software" }

// setup is a device and what it took to reach it.
type setup struct {
	Device device `json:"device"`
	Loader string `json:"loader"`
	env    []string
}

// containerDriver is where some container hosts mount NVIDIA's driver, and where no loader looks.
const containerDriver = "/usr/local/nvidia/share"

// setups lists the ways to reach a driver, the system's own first.
func (k *kit) setups() []setup {
	carried := []string{searchPath(nil, filepath.Join(k.dir, "loader"))}
	setups := []setup{{Loader: "the system's"}, {Loader: "the kit's", env: carried}}
	manifest := containerDriver + "/vulkan/icd.d/nvidia_icd.json"
	if _, err := os.Stat(manifest); err == nil && os.Getenv("VK_DRIVER_FILES")+os.Getenv("VK_ICD_FILENAMES") == "" {
		for _, s := range slices.Clone(setups) {
			setups = append(setups, setup{Loader: s.Loader + ", told of " + manifest, env: slices.Concat(s.env, []string{
				"VK_DRIVER_FILES=" + manifest, "VK_ICD_FILENAMES=" + manifest,
				"__EGL_VENDOR_LIBRARY_FILENAMES=" + containerDriver + "/glvnd/egl_vendor.d/10_nvidia.json",
			})})
		}
	}
	return setups
}

// searchPath returns the setting that puts dir before the libraries' folders of env, or else of this process.
func searchPath(env []string, dir string) string {
	const key = "LD_LIBRARY_PATH="
	rest := os.Getenv("LD_LIBRARY_PATH")
	for _, setting := range env {
		if value, ok := strings.CutPrefix(setting, key); ok {
			rest = value
		}
	}
	return strings.TrimSuffix(key+dir+":"+rest, ":")
}

// findDevice takes the first setup that reaches a GPU, or else the first that reaches a software driver.
func (k *kit) findDevice(ctx context.Context) (out output, err error) {
	var found *setup
	var why error
	for _, s := range k.setups() {
		listing, err := command(ctx, s.env, filepath.Join(k.dir, "vkquant"), "devices", "--json")
		if err == nil {
			s.Device, err = choose(last[[]device](listing.Values), k.device)
		}
		if err != nil {
			if why = err; found == nil {
				out = listing
			}
			continue
		}
		if found == nil || !s.Device.software() {
			found, out = &s, listing
		}
		if !s.Device.software() {
			break
		}
	}
	if found == nil {
		return out, why
	}
	out.setup = found
	return out, nil
}

// choose returns the device of that id, or with none the GPU that vkquant prefers, or else its first.
func choose(devices []device, id string) (device, error) {
	var gpus []device
	var reason string
	for _, d := range devices {
		reason = cmp.Or(reason, d.Reason)
		if strings.HasPrefix(d.ID, "gpu:") {
			gpus = append(gpus, d)
		}
	}
	if gpus == nil {
		return device{}, errors.New(cmp.Or(reason, "there is no Vulkan device"))
	}
	i := slices.IndexFunc(gpus, func(d device) bool { return d.ID == id || id == "" && d.Auto })
	if i < 0 && id != "" {
		return device{}, fmt.Errorf("there is no device %q: they run from %s to %s", id, gpus[0].ID, gpus[len(gpus)-1].ID)
	}
	d := gpus[max(i, 0)]
	d.Auto, d.Reason = false, ""
	return d, nil
}
