package native

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// loaderFolders lists the folders of LD_LIBRARY_PATH. The loader itself would find only the first copy in them.
func loaderFolders() []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), func(folder string) bool { return folder == "" })
}

// toolkitFolders lists the library folders of CUDA toolkits, those that the user named first.
func toolkitFolders() []string {
	var folders []string
	for _, root := range []string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH")} {
		folders = append(folders, glob(root, "lib64")...)
		folders = append(folders, glob(root, "lib")...)
	}
	return append(folders, glob("/usr/local", "cuda*/lib64")...)
}

// wheelFolders lists the library folders of NVIDIA's pip wheels, without running Python.
func wheelFolders() []string {
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	if python, err := exec.LookPath("python3"); err == nil {
		prefix := filepath.Dir(filepath.Dir(python))
		prefixes = append(prefixes, prefix, filepath.Join(prefix, "local")) // Debian's pip installs under /usr/local
	}
	if home, err := os.UserHomeDir(); err == nil {
		prefixes = append(prefixes, filepath.Join(home, ".local"))
	}
	var folders []string
	for _, prefix := range prefixes {
		folders = append(folders, glob(prefix, "lib*/python3*/*-packages/nvidia/*/lib")...)
	}
	return folders
}

// glob returns the paths under root that match pattern. Root is taken literally, and an empty one
// holds nothing.
func glob(root, pattern string) []string {
	if root == "" {
		return nil
	}
	matches, _ := fs.Glob(os.DirFS(root), pattern) // fails only on a malformed pattern
	for i, match := range matches {
		matches[i] = filepath.Join(root, match)
	}
	return matches
}
