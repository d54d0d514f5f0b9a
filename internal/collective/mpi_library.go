//go:build !novulkan && linux && (amd64 || arm64)

package collective

import (
	"cmp"
	"fmt"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// abi holds the constants of mpi.h that we use.
type abi struct{ commWorld, byteType, errorsReturn, threadSerialized uintptr }

var (
	mpichABI    = abi{commWorld: 0x44000000, byteType: 0x4c00010d, errorsReturn: 0x54000001, threadSerialized: 2}
	standardABI = abi{commWorld: 0x101, byteType: 0x247, errorsReturn: 0x143, threadSerialized: 2048}
)

type function struct {
	name    string
	address uintptr
}

// library is a loaded MPICH. It lives on the heap, so the addresses of its fields stay valid.
type library struct {
	abi
	handle uintptr

	initThread, setErrhandler, commRank, commSize, finalize, abort function
	isend, irecv, test, getCount, errorString                      function
	exit                                                           function

	args   [7]uintptr
	number int32
	status [8]uint64 // larger than either ABI's MPI_Status
	text   [512]byte // MPI_MAX_ERROR_STRING
}

// openLibrary needs a locked thread, to which dlerror's text belongs.
func openLibrary(paths []string) (*library, error) {
	if err := keepSignals(); err != nil {
		return nil, err
	}
	var first error
	for _, path := range paths {
		handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
		if err == nil {
			return bind(handle, path)
		}
		first = cmp.Or(first, err)
	}
	return nil, fmt.Errorf("found none of %s (%w); install MPICH (mpich on Debian, Ubuntu and conda-forge), or add its folder to LD_LIBRARY_PATH",
		strings.Join(libraryNames, ", "), first)
}

// keepSignals stops MPICH's network libraries from taking over SIGSEGV and SIGHUP as they load: Go needs its handlers.
func keepSignals() error {
	address, err := purego.Dlsym(purego.RTLD_DEFAULT, "setenv")
	if err != nil {
		return err
	}
	var setenv func(name, value string, overwrite int32) int32
	purego.RegisterFunc(&setenv, address)
	for name, value := range map[string]string{"UCX_ERROR_SIGNALS": "", "UCX_DEBUG_SIGNO": "0", "IPATH_NO_BACKTRACE": "1", "HFI_NO_BACKTRACE": "1"} {
		setenv(name, value, 0)
	}
	return nil
}

func bind(handle uintptr, path string) (*library, error) {
	l := &library{abi: mpichABI, handle: handle}
	if strings.Contains(path, "libmpi_abi.so") {
		l.abi = standardABI
	} else if _, err := purego.Dlsym(handle, "ompi_mpi_comm_world"); err == nil {
		return nil, fmt.Errorf("%s is Open MPI's, and only MPICH is supported", path)
	}
	for name, f := range map[string]*function{
		"MPI_Init_thread": &l.initThread, "MPI_Comm_set_errhandler": &l.setErrhandler, "MPI_Comm_rank": &l.commRank,
		"MPI_Comm_size": &l.commSize, "MPI_Finalize": &l.finalize, "MPI_Abort": &l.abort, "MPI_Isend": &l.isend,
		"MPI_Irecv": &l.irecv, "MPI_Test": &l.test, "MPI_Get_count": &l.getCount, "MPI_Error_string": &l.errorString,
		"exit": &l.exit,
	} {
		address, err := purego.Dlsym(handle, name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		*f = function{name, address}
	}
	return l, nil
}

// call allocates nothing. Any address among the arguments must be of heap memory that the caller keeps alive.
func (l *library) call(f function, args ...uintptr) error {
	code, _, _ := purego.SyscallN(f.address, l.args[:copy(l.args[:], args)]...)
	if int32(code) == 0 {
		return nil
	}
	purego.SyscallN(l.errorString.address, code, address(&l.text), address(&l.number))
	return fmt.Errorf("%s: %s", f.name, strings.Join(strings.Fields(unix.ByteSliceToString(l.text[:])), " "))
}

// ask calls a function whose last argument receives an int.
func (l *library) ask(f function, args ...uintptr) (int, error) {
	var all [len(l.args)]uintptr
	err := l.call(f, append(append(all[:0], args...), address(&l.number))...)
	return int(l.number), err
}

func address[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }
