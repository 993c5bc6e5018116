package servetest

import (
	"os"
	"os/exec"
	"testing"
)

// Program returns the path of a program that a test can do without.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		lacking(tb, name+" on the PATH")
	}
	return path
}

// Python returns the interpreter that has the clients' packages.
func Python(tb testing.TB) string {
	tb.Helper()
	path := os.Getenv("ALOFT_TEST_CLIENTS")
	if path == "" {
		lacking(tb, "ALOFT_TEST_CLIENTS to name a Python with the packages anthropic, openai, playwright and tritonclient")
	}
	return path
}

// lacking skips the test for want of a tool, or fails it if ALOFT_REQUIRE_CLIENTS is set.
func lacking(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("ALOFT_REQUIRE_CLIENTS") != "" {
		tb.Fatal("this test needs " + what)
	}
	tb.Skip("this test needs " + what)
}

// Output runs a program, which must succeed, and returns all that it wrote.
func Output(tb testing.TB, name string, args ...string) string {
	tb.Helper()
	output, err := exec.CommandContext(tb.Context(), name, args...).CombinedOutput()
	if err != nil {
		tb.Fatalf("%s %v: %v\n%s", name, args, err, output)
	}
	return string(output)
}
