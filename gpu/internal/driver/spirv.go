package driver

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// A driver need not refuse a shader that is over its limits, and none knows of MinimumLimits. So this file works
// out what a specialized shader needs. The numbers are those of the SPIR-V specification.
const (
	spirvMagic       = 0x07230203
	spirvHeaderWords = 5

	opExecutionMode         = 16
	opTypeBool              = 20
	opTypeInt               = 21
	opTypeFloat             = 22
	opTypeVector            = 23
	opTypeMatrix            = 24
	opTypeArray             = 28
	opTypeStruct            = 30
	opTypePointer           = 32
	opConstantTrue          = 41
	opConstant              = 43
	opConstantComposite     = 44
	opSpecConstantTrue      = 48
	opSpecConstantFalse     = 49
	opSpecConstant          = 50
	opSpecConstantComposite = 51
	opSpecConstantOp        = 52
	opVariable              = 59
	opDecorate              = 71
	opCompositeExtract      = 81
	opExecutionModeID       = 331

	modeLocalSize        = 17
	modeLocalSizeID      = 38
	decorationSpecID     = 1
	decorationBuiltIn    = 11
	decorationBinding    = 33
	builtInWorkgroupSize = 25
	storageWorkgroup     = 4
)

// shader is a SPIR-V module and its needs.
type shader struct {
	words       []uint32
	groupSize   [3]int
	sharedBytes int // without padding
	bindings    int
}

func (s *shader) invocations() int { return s.groupSize[0] * s.groupSize[1] * s.groupSize[2] }

// Admit says why a pipeline is beyond the limits, if it is. It needs no device.
func (l Limits) Admit(spec PipelineSpec) error {
	s, err := inspect(spec.SPIRV, spec.Constants)
	if err != nil {
		return err
	}
	return s.fits(spec.Bindings, l)
}

func (s *shader) fits(bindings int, l Limits) error {
	for axis, n := range s.groupSize {
		if n < 1 || n > l.MaxGroupSize[axis] {
			return fmt.Errorf("its workgroup of %v is not between [1 1 1] and the limit of %v", s.groupSize, l.MaxGroupSize)
		}
	}
	switch {
	case s.invocations() > l.MaxInvocations:
		return fmt.Errorf("its workgroup of %v is over the limit of %d invocations", s.groupSize, l.MaxInvocations)
	case s.sharedBytes > l.SharedBytes:
		return fmt.Errorf("its %d bytes of shared memory are over the limit of %d", s.sharedBytes, l.SharedBytes)
	case bindings < max(s.bindings, 1):
		return fmt.Errorf("it needs %d bindings, and is given %d", max(s.bindings, 1), bindings)
	case bindings > l.MaxStorageBuffers:
		return fmt.Errorf("its %d bindings are over the limit of %d", bindings, l.MaxStorageBuffers)
	}
	return nil
}

// inspector holds what is known of each id. SPIR-V declares things before it uses them, so one pass will do.
type inspector struct {
	shader
	constants   []uint32
	specialized map[uint32]uint32
	values      map[uint32]uint32
	parts       map[uint32][]uint32 // of composite constants
	sizes       map[uint32]int      // of types; a pointer's is its target's
	sizeIDs     []uint32            // from LocalSizeId
	builtInSize uint32              // the WorkgroupSize constant, which overrides the execution mode
}

func inspect(code []byte, constants []uint32) (*shader, error) {
	in := inspector{
		constants: constants, specialized: map[uint32]uint32{}, values: map[uint32]uint32{},
		parts: map[uint32][]uint32{}, sizes: map[uint32]int{},
	}
	in.words = make([]uint32, len(code)/wordBytes)
	for i := range in.words {
		in.words[i] = binary.LittleEndian.Uint32(code[i*wordBytes:])
	}
	if len(code)%wordBytes != 0 || len(in.words) <= spirvHeaderWords || in.words[0] != spirvMagic {
		return nil, errors.New("it is not SPIR-V")
	}
	for rest := in.words[spirvHeaderWords:]; len(rest) > 0; {
		n := int(rest[0] >> 16)
		if n == 0 || n > len(rest) {
			return nil, errors.New("its SPIR-V is cut short")
		}
		in.read(rest[0]&0xffff, rest[1:n])
		rest = rest[n:]
	}
	if in.builtInSize != 0 {
		in.sizeIDs = in.parts[in.builtInSize]
	}
	for axis, id := range in.sizeIDs[:min(len(in.sizeIDs), 3)] {
		in.groupSize[axis] = int(in.values[id])
	}
	return &in.shader, nil
}

func (in *inspector) read(op uint32, operands []uint32) {
	var a [6]uint32 // absent operands read as 0
	copy(a[:], operands)
	from := func(i int) []uint32 { return operands[min(i, len(operands)):] }
	switch op {
	case opExecutionMode, opExecutionModeID:
		switch a[1] {
		case modeLocalSize:
			in.groupSize = [3]int{int(a[2]), int(a[3]), int(a[4])}
		case modeLocalSizeID:
			in.sizeIDs = from(2)
		}
	case opDecorate:
		switch {
		case a[1] == decorationSpecID && int(a[2]) < len(in.constants):
			in.specialized[a[0]] = in.constants[a[2]]
		case a[1] == decorationBuiltIn && a[2] == builtInWorkgroupSize:
			in.builtInSize = a[0]
		case a[1] == decorationBinding:
			in.bindings = max(in.bindings, int(a[2])+1)
		}
	case opTypeBool:
		in.sizes[a[0]] = wordBytes
	case opTypeInt, opTypeFloat:
		in.sizes[a[0]] = int(a[1]) / 8
	case opTypeVector, opTypeMatrix:
		in.sizes[a[0]] = in.sizes[a[1]] * int(a[2])
	case opTypeArray:
		in.sizes[a[0]] = in.sizes[a[1]] * int(in.values[a[2]])
	case opTypeStruct:
		for _, member := range from(1) {
			in.sizes[a[0]] += in.sizes[member]
		}
	case opTypePointer:
		in.sizes[a[0]] = in.sizes[a[2]]
	case opVariable:
		if a[2] == storageWorkgroup {
			in.sharedBytes += in.sizes[a[0]]
		}
	case opConstant, opSpecConstant, opConstantTrue, opSpecConstantTrue, opSpecConstantFalse:
		value, ok := in.specialized[a[1]]
		if !ok {
			value = a[2] | truth(op == opConstantTrue || op == opSpecConstantTrue)
		}
		in.values[a[1]] = value
	case opConstantComposite, opSpecConstantComposite:
		in.parts[a[1]] = from(2)
	case opSpecConstantOp:
		if parts := in.parts[a[3]]; a[2] == opCompositeExtract && int(a[4]) < len(parts) {
			in.values[a[1]] = in.values[parts[a[4]]]
		} else {
			in.values[a[1]] = fold(a[2], in.values[a[3]], in.values[a[4]], in.values[a[5]])
		}
	}
}

// fold evaluates an operation on scalar constants. Sizes are never negative, so signed operations are taken as
// unsigned. Any other gives 0, which errs towards accepting a shader.
func fold(op, x, y, z uint32) uint32 {
	switch op {
	case 113, 114: // UConvert, SConvert
		return x
	case 128: // IAdd
		return x + y
	case 130: // ISub
		return x - y
	case 132: // IMul
		return x * y
	case 134, 135: // UDiv, SDiv
		return x / max(y, 1)
	case 137, 138, 139: // UMod, SRem, SMod
		return x % max(y, 1)
	case 168: // LogicalNot
		return truth(x == 0)
	case 169: // Select
		if x != 0 {
			return y
		}
		return z
	case 164, 170: // LogicalEqual, IEqual
		return truth(x == y)
	case 165, 171: // LogicalNotEqual, INotEqual
		return truth(x != y)
	case 172, 173: // GreaterThan
		return truth(x > y)
	case 174, 175: // GreaterThanEqual
		return truth(x >= y)
	case 176, 177: // LessThan
		return truth(x < y)
	case 178, 179: // LessThanEqual
		return truth(x <= y)
	case 194, 195: // ShiftRight
		return x >> y
	case 196: // ShiftLeftLogical
		return x << y
	case 166, 197: // LogicalOr, BitwiseOr
		return x | y
	case 198: // BitwiseXor
		return x ^ y
	case 167, 199: // LogicalAnd, BitwiseAnd
		return x & y
	case 200: // Not
		return ^x
	}
	return 0
}

func truth(b bool) uint32 {
	if b {
		return 1
	}
	return 0
}
