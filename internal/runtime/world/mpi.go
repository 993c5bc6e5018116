package world

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/aloft/aloft/internal/hardware/native"
)

// mpi is the few MPI calls that aloft makes, all on one thread, in Open MPI's ABI or in MPICH's.
type mpi struct {
	// The predefined handles are addresses in Open MPI, and integers in MPICH and its relatives.
	world, byteType, errorsReturn uintptr
	functions                     map[string]uintptr
}

// launcher returns the library that belongs to the launcher of this process, if it has one.
func launcher() (library native.Library, openMPI, launched bool) {
	switch {
	case os.Getenv("OMPI_COMM_WORLD_SIZE") != "":
		return native.OpenMPI, true, os.Getenv("OMPI_COMM_WORLD_SIZE") != "1"
	case os.Getenv("PMI_SIZE") != "": // MPICH's mpirun, or srun --mpi=pmi2
		return native.MPICH, false, os.Getenv("PMI_SIZE") != "1"
	default: // srun --mpi=pmix
		return native.OpenMPI, true, os.Getenv("PMIX_RANK") != "" && os.Getenv("SLURM_STEP_NUM_TASKS") != "1"
	}
}

// localRank is what the launcher says, or else rank.
func localRank(rank int) int {
	text := cmp.Or(os.Getenv("OMPI_COMM_WORLD_LOCAL_RANK"), os.Getenv("MPI_LOCALRANKID"), os.Getenv("SLURM_LOCALID"))
	if local, err := strconv.ParseUint(text, 10, 16); err == nil {
		return int(local)
	}
	return rank
}

func openMPI() (*mpi, error) {
	library, isOpenMPI, _ := launcher()
	// Turn off the libraries' signal handlers, which would run on a goroutine's small stack.
	if err := errors.Join(os.Setenv("OMPI_MCA_opal_signal", ""), os.Setenv("UCX_ERROR_SIGNALS", "")); err != nil {
		return nil, err
	}
	handle, err := library.Open()
	if err != nil {
		return nil, err
	}
	symbol := func(name string) uintptr {
		address, missing := purego.Dlsym(handle, name)
		err = errors.Join(err, missing)
		return address
	}
	m := &mpi{world: 0x44000000, byteType: 0x4c00010d, errorsReturn: 0x54000001, functions: map[string]uintptr{}}
	if isOpenMPI {
		m.world, m.byteType, m.errorsReturn = symbol("ompi_mpi_comm_world"), symbol("ompi_mpi_byte"), symbol("ompi_mpi_errors_return")
	}
	for _, name := range []string{"Init_thread", "Comm_set_errhandler", "Comm_rank", "Comm_size", "Isend", "Irecv", "Test", "Finalize"} {
		m.functions[name] = symbol("MPI_" + name)
	}
	return m, err
}

//go:uintptrescapes
func (m *mpi) call(name string, args ...uintptr) error {
	if status, _, _ := purego.SyscallN(m.functions[name], args...); int32(status) != 0 {
		return fmt.Errorf("MPI_%s failed with code %d", name, int32(status))
	}
	return nil
}

func (m *mpi) init() (rank, size int, err error) {
	const funneled = 1
	var provided, ownRank, worldSize int32
	if err := m.call("Init_thread", 0, 0, funneled, uintptr(unsafe.Pointer(&provided))); err != nil {
		return 0, 0, err
	}
	err = errors.Join(
		m.call("Comm_set_errhandler", m.world, m.errorsReturn),
		m.call("Comm_rank", m.world, uintptr(unsafe.Pointer(&ownRank))),
		m.call("Comm_size", m.world, uintptr(unsafe.Pointer(&worldSize))))
	return int(ownRank), int(worldSize), err
}

// transfer is a nonblocking send or receive. MPI keeps pointers to it and to its data, so both must be on
// the heap, where Go does not move them.
type transfer struct {
	verb      string // Isend or Irecv
	rank, tag int
	data      []byte
	done      chan<- struct{}

	request  uintptr
	status   [4]uint64
	finished int32
}

func (m *mpi) post(t *transfer) error {
	return m.call(t.verb, uintptr(unsafe.Pointer(&t.data[0])), uintptr(len(t.data)), m.byteType,
		uintptr(t.rank), uintptr(t.tag), m.world, uintptr(unsafe.Pointer(&t.request)))
}

// test polls a transfer, which also lets the library make progress. MPI's blocking calls are not used,
// because they would spin for as long as the server is idle.
func (m *mpi) test(t *transfer) (finished bool, err error) {
	err = m.call("Test", uintptr(unsafe.Pointer(&t.request)), uintptr(unsafe.Pointer(&t.finished)), uintptr(unsafe.Pointer(&t.status)))
	return t.finished != 0, err
}
