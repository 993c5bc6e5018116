package aloft

// LoadLoRA reads the adapter in a PEFT folder, for the requests whose Adapter is name. The model
// must have been opened with [Options.MaxLoRAs].
func (m *Model) LoadLoRA(name, dir string) error { return m.engine.Adapters.Load(name, dir) }

// UnloadLoRA frees an adapter's name. The requests that are open keep the adapter until they end.
func (m *Model) UnloadLoRA(name string) error { return m.engine.Adapters.Remove(name) }
