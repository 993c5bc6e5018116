package cu

import (
	"errors"

	"golang.org/x/sys/unix"
)

// BusIDs returns the PCI bus id of each visible GPU, without making a context on any.
func BusIDs() (ids []string, err error) {
	driver, err := openDriver()
	if err != nil {
		return nil, err
	}
	var count int32
	if err := driver.call("cuDeviceGetCount", &count); err != nil {
		return nil, err
	}
	if count == 0 {
		return nil, ErrNoDevice
	}
	for ordinal := range count {
		var handle int32
		var id [32]byte
		err = errors.Join(err, driver.call("cuDeviceGet", &handle, ordinal))
		err = errors.Join(err, driver.call("cuDeviceGetPCIBusId", &id, len(id), handle))
		ids = append(ids, unix.ByteSliceToString(id[:]))
	}
	return ids, err
}

// UUID tells this GPU from every other in the world.
func (d *Device) UUID() (uuid [16]byte, err error) {
	err = d.driver.call("cuDeviceGetUuid_v2", &uuid, d.handle)
	return uuid, err
}
