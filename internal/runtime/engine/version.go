package engine

import "runtime/debug"

// Version is that of the program's module: a tag, or a commit's time and hash. It is "(devel)" for
// a build that knew of neither.
func Version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}
