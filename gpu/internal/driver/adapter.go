package driver

import "fmt"

// Adapter describes a physical device.
type Adapter struct {
	Name          string
	Kind          Kind
	VendorID      uint32 // PCI, or a VkVendorId
	DeviceID      uint32
	DriverID      uint32 // a VkDriverId; 0 if the driver does not say
	DriverName    string
	DriverVersion string
	APIVersion    Version
	// Cores counts NVIDIA's multiprocessors or AMD's compute units. Other drivers leave it 0.
	Cores int
	// CacheUUID changes whenever the driver's compiled pipelines would.
	CacheUUID [16]byte

	// MemoryBytes is the size of the memory that Local buffers may use.
	MemoryBytes int
	// BudgetBytes is how much of that was free for this process when the instance opened, if HasBudget.
	BudgetBytes int
	HasBudget   bool

	Limits   Limits
	Subgroup Subgroup
	Features Features
	// MatrixF16 and MatrixInt8 are the subgroup-scope cooperative matrices for f16×f16→f32 and s8×s8→s32.
	MatrixF16, MatrixInt8 []MatrixShape
	// MatrixE4M3 and MatrixE5M2 are those for two float8 factors of one type, with f32 sums.
	MatrixE4M3, MatrixE5M2 []MatrixShape
	// DoubtfulMatrices says that the driver is known to list matrices that are slower than plain arithmetic.
	DoubtfulMatrices bool
}

// Values of VendorID and DriverID.
const (
	VendorAMD    = 0x1002
	VendorNVIDIA = 0x10DE
	VendorIntel  = 0x8086

	DriverAMDProprietary = 1
	DriverAMDOpenSource  = 2
	DriverRADV           = 3
)

// Kind is a sort of adapter. The better sort has the lower value.
type Kind int

// The kinds. Virtual also stands for any that Vulkan cannot name.
const (
	Discrete Kind = iota
	Integrated
	Virtual
	Software
)

func (k Kind) String() string { return [...]string{"discrete", "integrated", "virtual", "software"}[k] }

// Version is a version number in Vulkan's encoding, which orders as an integer.
type Version uint32

const (
	vulkan11 Version = 1<<22 | 1<<12
	vulkan12 Version = 1<<22 | 2<<12
	vulkan13 Version = 1<<22 | 3<<12
	never    Version = 1<<32 - 1
)

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v>>22, v>>12&0x3ff, v&0xfff) }

// Limits are enforced by NewBuffer, Pipeline and Record.
type Limits struct {
	MaxBinding        int    // bytes in one binding
	MaxAllocation     int    // bytes in one buffer
	OffsetAlignment   int    // of a binding, in bytes
	MaxGroups         [3]int // workgroups in one dispatch
	MaxGroupSize      [3]int // invocations along each axis of a workgroup
	MaxInvocations    int    // in one workgroup
	SharedBytes       int    // in one workgroup
	PushBytes         int    // what every pipeline has
	MaxStorageBuffers int    // bindings in one pipeline
	MaxAllocations    int    // blocks of device memory, which buffers share
}

// pushBytes is the most that every device has.
const pushBytes = 128

// minimum lowers the limits to Vulkan's guaranteed floor. Its floor of four storage buffers is left out, because
// no GPU that can run a model is near it.
func (l Limits) minimum() Limits {
	l.MaxBinding = 128 << 20
	l.MaxAllocation = 1 << 30
	l.OffsetAlignment = 256
	l.MaxGroups = [3]int{65535, 65535, 65535}
	l.MaxGroupSize = [3]int{128, 128, 64}
	l.MaxInvocations = 128
	l.SharedBytes = 16 << 10
	l.MaxAllocations = 4096
	return l
}

// Subgroup describes subgroups in compute shaders.
type Subgroup struct {
	// Size is what the driver advertises. A pipeline that requires no size may get any from MinSize to MaxSize.
	Size, MinSize, MaxSize int
	SizeControl            bool // a pipeline can require a size
	FullSubgroups          bool // a pipeline can require that no subgroup has idle lanes
	Arithmetic             bool // the basic and arithmetic operations
	Shuffle                bool
}

// Features are what shaders may use beyond Vulkan 1.1's core. Open enables all that the adapter has.
type Features struct {
	Float16, Int8, Int16  bool // arithmetic
	Storage16, Storage8   bool // in storage buffers
	SubgroupExtendedTypes bool // 8- and 16-bit subgroup operations
	IntegerDot            bool
	IntegerDotAccelerated bool // the packed 4×8-bit signed product is in hardware
	MemoryModel           bool
	CooperativeMatrix     bool
	NearestFloat16        bool // a shader can demand that f16 results round to nearest
	Float8                bool // conversions, and cooperative matrices
	Timestamps            bool
	Statistics            bool // the driver describes the code that it compiles
}

// MatrixShape is the shape of a cooperative product: M×K by K×N.
type MatrixShape struct{ M, N, K int }
