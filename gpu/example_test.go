package gpu_test

import (
	"fmt"
	"log"

	"github.com/aloft/aloft/gpu"
)

func Example() {
	session, err := gpu.Open()
	if err != nil {
		log.Fatal(err)
	}
	machine, err := session.Read()
	session.Close()
	if err != nil {
		log.Fatal(err)
	}
	for _, device := range machine.Devices {
		if memory, err := device.Memory.Get(); err == nil {
			fmt.Printf("GPU %d has %d MiB free\n", device.Index, memory.FreeBytes>>20)
		}
	}
	fmt.Println(machine.FullMesh(0, 1, 2, 3))
}
