package cli

import (
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// dialect is the flags of another server, which aloft serve takes so that a command line works unchanged. They
// are hidden from the help.
type dialect struct {
	// names maps the other server's flags, and the keys of its YAML file, to aloft's flags.
	names map[string]string
	// only has the one value that aloft can honour for each flag.
	only map[string]string
	// needlessValues and needlessSwitches say why each of their flags has no effect in aloft.
	needlessValues, needlessSwitches map[string]string
}

// needlessFlag is a flag that was given and has no effect.
type needlessFlag struct{ name, reason string }

func (d dialect) add(flags *pflag.FlagSet, given *[]needlessFlag) {
	for theirs, ours := range d.names {
		if !strings.Contains(theirs, ".") && flags.Lookup(theirs) == nil { // the dialects share some names
			addHidden(flags, theirs, func(text string) error { return flags.Set(ours, text) })
		}
	}
	for name, only := range d.only {
		addHidden(flags, name, func(text string) error { return expect(text, only) })
	}
	for name, reason := range d.needlessValues {
		addHidden(flags, name, func(string) error {
			*given = append(*given, needlessFlag{name, reason})
			return nil
		})
	}
	for name, reason := range d.needlessSwitches {
		addSwitch(flags, name, func(bool) error {
			*given = append(*given, needlessFlag{name, reason})
			return nil
		})
	}
}

func addHidden(flags *pflag.FlagSet, name string, set func(string) error) *pflag.Flag {
	flag := flags.VarPF(value{"value", set}, name, "", "")
	flag.Hidden = true
	return flag
}

// addSwitch adds --NAME and --no-NAME.
func addSwitch(flags *pflag.FlagSet, name string, set func(on bool) error) {
	for prefix, meaning := range map[string]bool{"": true, "no-": false} {
		addHidden(flags, prefix+name, func(text string) error {
			given, err := strconv.ParseBool(text)
			if err != nil {
				return err
			}
			return set(given == meaning)
		}).NoOptDefVal = "true"
	}
}

// setUnlessGiven sets a switch of aloft's own, unless a source with a higher precedence has.
func setUnlessGiven(flags *pflag.FlagSet, name string, on bool) error {
	if flags.Changed(name) {
		return nil
	}
	return flags.Set(name, strconv.FormatBool(on))
}

func expect(text string, supported ...string) error {
	if !slices.Contains(supported, text) {
		return fmt.Errorf("only %s is supported", strings.Join(supported, " or "))
	}
	return nil
}

func logNeedlessFlags(given []needlessFlag, log *slog.Logger) {
	for _, flag := range given {
		log.Warn("a flag has no effect", "flag", "--"+flag.name, "reason", flag.reason)
	}
}
