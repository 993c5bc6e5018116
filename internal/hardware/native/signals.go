package native

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

var (
	doNothing = sync.OnceValue(func() uintptr { return purego.NewCallback(func() uintptr { return 0 }) })
	// patching keeps one goroutine from protecting a page while another writes to it.
	patching sync.Mutex
)

// KeepSignalHandlers stops a loaded library from installing signal handlers, by pointing its imports
// of signal and sigaction at a function that does nothing. Other code in the process is not affected.
//
// Restoring the handlers after a call would leave a window, and blocking the signals would not help,
// since any thread of a Go program can take them.
func KeepSignalHandlers(handle uintptr) error {
	patching.Lock()
	defer patching.Unlock()
	base, path := loadedAt(handle)
	file, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	slots, err := importSlots(file, "signal", "sigaction")
	if err != nil {
		return fmt.Errorf("reading the imports of %s: %w", path, err)
	}
	for _, slot := range slots {
		if err := overwrite(unsafe.Add(base, slot), doNothing(), isReadOnly(file, slot)); err != nil {
			return fmt.Errorf("redirecting an import of %s: %w", path, err)
		}
	}
	return nil
}

// importSlots returns the library-relative addresses of the GOT entries for the named functions.
func importSlots(file *elf.File, names ...string) (slots []uint64, err error) {
	symbols, err := file.DynamicSymbols()
	if err != nil {
		return nil, err
	}
	wanted := map[uint32]bool{}
	for i, symbol := range symbols {
		for _, name := range names {
			if symbol.Name == name && symbol.Section == elf.SHN_UNDEF {
				wanted[uint32(i+1)] = true // DynamicSymbols leaves out the null symbol
			}
		}
	}
	for _, section := range file.Sections {
		if section.Type != elf.SHT_RELA { //nolint:misspell // relocations with addends
			continue
		}
		relocations := make([]elf.Rela64, section.Size/uint64(binary.Size(elf.Rela64{})))
		if err := binary.Read(section.Open(), file.ByteOrder, relocations); err != nil {
			return nil, err
		}
		for _, relocation := range relocations {
			if wanted[elf.R_SYM64(relocation.Info)] {
				slots = append(slots, relocation.Off)
			}
		}
	}
	return slots, nil
}

// isReadOnly reports whether the loader made an address read-only after relocation. The loader protects a
// page only if the RELRO segment extends to the end of that page.
func isReadOnly(file *elf.File, address uint64) bool {
	pageMask := uint64(os.Getpagesize() - 1)
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_GNU_RELRO {
			return segment.Vaddr&^pageMask <= address && address < (segment.Vaddr+segment.Memsz)&^pageMask
		}
	}
	return false
}

func overwrite(slot unsafe.Pointer, value uintptr, readOnly bool) error {
	if !readOnly {
		*(*uintptr)(slot) = value
		return nil
	}
	size := os.Getpagesize()
	page := unsafe.Slice((*byte)(unsafe.Add(slot, -int(uintptr(slot)%uintptr(size)))), size)
	if err := unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return err
	}
	*(*uintptr)(slot) = value
	return unix.Mprotect(page, unix.PROT_READ)
}
