package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// onTerminal runs a command line whose standard input and error are a terminal, on which a user has typed.
func onTerminal(t *testing.T, typed string, args ...string) (stdout, screen string) {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	user, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skipf("there are no terminals: %v", err)
	}
	defer user.Close()
	check(unix.IoctlSetPointerInt(int(user.Fd()), unix.TIOCSPTLCK, 0))
	check(unix.IoctlSetWinsize(int(user.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 100}))
	number, err := unix.IoctlGetUint32(int(user.Fd()), unix.TIOCGPTN)
	check(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	_, err = io.WriteString(user, typed)
	check(err)

	var output strings.Builder
	status := make(chan int, 1)
	go func() {
		defer terminal.Close()
		status <- Main(t.Context(), append(args, "--device=cpu"), terminal, &output, terminal)
	}()
	shown, _ := io.ReadAll(user) // a terminal's end is an error
	if <-status != 0 {
		t.Fatalf("%v: %s", args, shown)
	}
	return output.String(), string(shown)
}

const controlD = "\x04"

func TestATerminalShowsProgressApartFromTheResults(t *testing.T) {
	stdout, screen := onTerminal(t, strings.Repeat(`{"prompt": "x"}`+"\n", 3)+controlD, "run", tinyLlama, "--input=-", "--json", "--max-tokens=2")
	if len(objects(t, stdout)) != 3 || !strings.Contains(screen, "KiB / ") || !strings.Contains(screen, "] 3 / 3") {
		t.Errorf("got %q, and the screen shows %q", stdout, screen)
	}
}

func TestATerminalGetsAChat(t *testing.T) {
	stdout, _ := onTerminal(t, "one\ntwo\n"+controlD, "run", tinyLlama, "--json", "--max-tokens=2")
	if turns := objects(t, stdout); len(turns) != 2 {
		t.Errorf("got %v", turns)
	}
}
