package engine

import "runtime/debug"

// Version returns the version of the program's module: a tag, or a commit's time and hash. It is "(devel)" if
// the build recorded neither.
func Version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}
