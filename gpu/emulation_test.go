package gpu

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
)

// The drivers of described cards. The second's float8 matrices keep 13 bits of their sums.
const emulated, emulatedCoarsely = "emulation", "coarse emulation"

// described returns a card as its driver lists it, by the name of its family.
func described(name string) driver.Adapter {
	type shapes = []driver.MatrixShape
	a := driver.Adapter{
		Name: name, Kind: driver.Discrete, DriverName: emulated,
		Limits: driver.Limits{
			MaxBinding: 128 << 20, MaxAllocation: 1 << 30, OffsetAlignment: 16, MaxGroups: [3]int{65535, 65535, 65535},
			MaxGroupSize: [3]int{1024, 1024, 64}, MaxInvocations: 1024, SharedBytes: 64 << 10, MaxStorageBuffers: 32,
		},
		Subgroup: driver.Subgroup{SizeControl: true, FullSubgroups: true, Arithmetic: true, Shuffle: true},
		Features: driver.Features{
			Float16: true, Int8: true, Int16: true, Storage16: true, Storage8: true, NearestFloat16: true, Timestamps: true,
			IntegerDot: true, IntegerDotAccelerated: true, MemoryModel: true, CooperativeMatrix: name != "rdna2",
		},
	}
	g := &a.Subgroup
	switch name {
	case "hopper", "narrow": // the second lists only the instructions' own shapes, and has few multiprocessors
		a.VendorID, a.Cores, a.Limits.SharedBytes = driver.VendorNVIDIA, 132, 48<<10
		g.Size, g.MinSize, g.MaxSize = 32, 32, 32
		a.MatrixF16, a.MatrixInt8 = shapes{{M: 16, N: 8, K: 8}, {M: 16, N: 8, K: 16}}, shapes{{M: 16, N: 8, K: 32}}
		if name == "narrow" {
			a.Cores = 4
			break
		}
		a.MatrixF16 = append(a.MatrixF16, driver.MatrixShape{M: 16, N: 16, K: 16})
		a.MatrixInt8 = append(a.MatrixInt8, driver.MatrixShape{M: 16, N: 16, K: 32})
		a.Features.Float8, a.MatrixE4M3, a.MatrixE5M2 = true, a.MatrixInt8, a.MatrixInt8
	case "rdna2", "rdna3":
		a.VendorID, a.DriverID, a.Cores = driver.VendorAMD, driver.DriverRADV, 80
		g.Size, g.MinSize, g.MaxSize = 64, 32, 64
		if name == "rdna3" {
			a.MatrixF16, a.MatrixInt8 = shapes{{M: 16, N: 16, K: 16}}, shapes{{M: 16, N: 16, K: 16}}
		}
	case "xe2":
		a.VendorID, a.Limits.SharedBytes = driver.VendorIntel, 32<<10
		g.Size, g.MinSize, g.MaxSize = 32, 16, 32
		a.MatrixF16, a.MatrixInt8 = shapes{{M: 8, N: 16, K: 16}}, shapes{{M: 8, N: 16, K: 32}}
	}
	return a
}

// openAs opens the first device, and has it pass for a described card.
func openAs(t *testing.T, card driver.Adapter, opts Options) *device {
	t.Helper()
	opts.unchecked = true
	opts.onMessage = func(message string) {
		// Lavapipe runs shaders with more shared memory than it lists, and Pipeline holds them to the card's.
		if !strings.Contains(message, "VUID-RuntimeSpirv-Workgroup-06530") {
			t.Errorf("Vulkan validation: %s", message)
		}
	}
	d := open(t, opts)
	if d.Kind != driver.Software {
		t.Skip("only a software driver passes for other cards")
	}
	if !d.Features.Float16 || !d.Features.IntegerDot {
		t.Skip("the driver lacks f16 or integer dot products")
	}
	card.Limits.OffsetAlignment, card.MemoryBytes = d.Limits.OffsetAlignment, d.MemoryBytes
	d.Device.Limits.SharedBytes = 2 * card.Limits.SharedBytes // with room for the emulation's own
	d.Adapter, d.tiers = card, offeredTiers(&card)
	return d
}

// Pipeline hides the driver's method in tests. On a described card it swaps a shader for its emulation, if it has one.
func (d *device) Pipeline(spec driver.PipelineSpec) (*driver.Pipeline, error) {
	if !strings.HasSuffix(d.DriverName, emulated) {
		return d.Device.Pipeline(spec)
	}
	if err := admit(&d.Adapter, spec); err != nil {
		return nil, fmt.Errorf("shader %s with constants %v: %w", spec.Name, spec.Constants, err)
	}
	lanes := spec.SubgroupSize
	if lanes == 0 && d.VendorID == driver.VendorIntel {
		lanes = d.Subgroup.MinSize // its compiler chooses
	}
	lanes, spec.SubgroupSize = cmp.Or(lanes, d.Subgroup.Size), 0
	code, err := os.ReadFile(filepath.Join("../shaders/spv/emulated", spec.Name+".spv"))
	if os.IsNotExist(err) {
		return d.Device.Pipeline(spec)
	} else if err != nil {
		return nil, err
	}
	setDefault(code, 1000, lanes)
	setDefault(code, 1001, flag(d.DriverName == emulatedCoarsely))
	spec.Name, spec.SPIRV = fmt.Sprint(spec.Name, " on ", lanes, " lanes"), code
	return d.Device.Pipeline(spec)
}

// admit refuses what the card's driver could not run.
func admit(a *driver.Adapter, spec driver.PipelineSpec) error {
	const opCapability, cooperativeMatrix = 2<<16 | 17, 6022
	size := spec.SubgroupSize
	switch matrices := bytes.Contains(spec.SPIRV, codec.Bytes([]uint32{opCapability, cooperativeMatrix})); {
	case matrices && size == 0:
		return fmt.Errorf("it has matrices, and requires no subgroup size")
	case size != 0 && (size < a.Subgroup.MinSize || size > a.Subgroup.MaxSize || int(spec.Constants[0])%size != 0):
		return fmt.Errorf("%d threads cannot be subgroups of %d", spec.Constants[0], size)
	}
	return a.Limits.Admit(spec)
}

// setDefault changes the value of an integer specialization constant, if the shader has it.
func setDefault(code []byte, constantID uint32, value int) {
	const opSpecConstant, opDecorate, specID = 50, 71, 1
	words, id := codec.View[uint32](code), uint32(0)
	for i := spirvHeader; i < len(words); i += int(words[i] >> 16) {
		switch op := words[i] & 0xFFFF; {
		case op == opDecorate && slices.Equal(words[i+2:i+4], []uint32{specID, constantID}):
			id = words[i+1]
		case op == opSpecConstant && words[i+2] == id:
			binary.LittleEndian.PutUint32(code[word*(i+3):], uint32(value))
		}
	}
}

// peak_matrix.comp's rows are K/2 + 4 words apart, which is no multiple of 16 bytes if K is 12.
func TestTheEmulationShowsAMisalignedLoad(t *testing.T) {
	d := openAs(t, described("rdna3"), Options{})
	results, err := d.NewBuffer(resultBytes, driver.Local)
	check(t, err)
	defer results.Close()
	m := meter{d, results}
	for k, legal := range map[int]bool{16: true, 12: false} {
		w, err := m.multiplyingMatrices("peak_matrix", driver.MatrixShape{M: 16, N: 16, K: k}, 0x3C003C00,
			func(sum int) uint32 { return math.Float32bits(float32(sum)) })
		check(t, err)
		check(t, m.runOnce(t.Context(), w.commands(1)))
		if err := m.verify(w, 1); (err == nil) != legal {
			t.Errorf("K = %d gave %v", k, err)
		}
	}
}
