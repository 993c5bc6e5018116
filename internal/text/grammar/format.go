package grammar

import (
	"fmt"
	"slices"
	"strings"
)

// The formats are written to be accepted by every reader, so some leave out rare spellings.
const (
	leapYear = `(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)`
	monthDay = `((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)`
	date     = `(?!0000)(\d{4}-` + monthDay + `|` + leapYear + `-02-29)`
	minute   = `([01]\d|2[0-3]):[0-5]\d`
	clock    = minute + `:[0-5]\d(\.\d{1,9})?(Z|[+-]` + minute + `)`

	hours    = `T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S)`
	duration = `P((\d{1,4}Y(\d{1,4}M(\d{1,4}D)?)?|\d{1,4}M(\d{1,4}D)?|\d{1,4}D)(` + hours + `)?|` + hours + `|\d{1,4}W)`

	hex   = `[0-9a-fA-F]`
	octet = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4  = octet + `(\.` + octet + `){3}`

	label    = `[a-zA-Z0-9](-?[a-zA-Z0-9]){0,23}`
	topLevel = `[a-zA-Z]{2,24}`
	hostname = `(` + label + `\.){0,4}[a-zA-Z](-?[a-zA-Z0-9]){0,23}`
	email    = `(?=[^@]{1,64}@)[\w+-]+(\.[\w+-]+)*@(` + label + `\.){1,3}` + topLevel

	pathChar  = `([\w.~!$&'()*+,;=:@-]|%` + hex + hex + `)`
	pathQuery = `(/` + pathChar + `*)*(\?(` + pathChar + `|[/?])*)?(#(` + pathChar + `|[/?])*)?`
	uri       = `[a-z][a-z0-9+.-]*://(` + hostname + `|` + ipv4 + `)(:([1-5]\d{4}|[1-9]\d{0,3}))?` + pathQuery
	reference = uri + `|(?!//)[\w.~-]*` + pathQuery
)

// A format has the pattern that is written, and an outline: a pattern that matches all that any validator takes for
// the format. A string fails the format for certain only if it does not match the outline.
type format struct{ pattern, outline string }

const (
	anything    = `[^]*`
	dateOutline = `\d{4}-\d\d-\d\d`
)

var (
	emailFormat     = format{email, anything + `@` + anything}
	hostnameFormat  = format{hostname, `[^ /:@]*`}
	uriFormat       = format{uri, `[a-zA-Z][a-zA-Z0-9+.-]*:` + anything}
	referenceFormat = format{reference, anything}
)

var formats = map[string]format{
	"date": {date, dateOutline}, "time": {clock, `\d+:\d` + anything}, "date-time": {date + "T" + clock, dateOutline + `[^]+`},
	"duration": {duration, `[+-]?[pP]` + anything},
	"email":    emailFormat, "idn-email": emailFormat, "hostname": hostnameFormat, "idn-hostname": hostnameFormat,
	"ipv4": {ipv4, `[\d.]+`}, "ipv6": {ipv6(), hex + `*:[0-9a-fA-F:.]*(%` + anything + `)?`},
	"uri": uriFormat, "iri": uriFormat, "uri-reference": referenceFormat, "iri-reference": referenceFormat,
	"json-pointer": {`(/([^~/]|~[01])*)*`, `(/` + anything + `)?`},
	"uuid":         uuid(hex, hex),
	// Pydantic's own.
	"uuid1": uuid("1", "[89abAB]"), "uuid3": uuid("3", "[89abAB]"), "uuid4": uuid("4", "[89abAB]"),
	"uuid5": uuid("5", "[89abAB]"), "uuid7": uuid("7", "[89abAB]"),
}

var unenforceableFormats = []string{"regex", "uri-template", "relative-json-pointer"}

func uuid(version, variant string) format {
	pattern := strings.ReplaceAll("x{8}-x{4}-"+version+"x{3}-"+variant+"x{3}-x{12}", "x", hex)
	return format{pattern, `(urn:uuid:)?[^]{8}-[^]{4}-` + anything}
}

func ipv6() string {
	forms := []string{`x(:x){7}`, `::(x(:x){0,6})?`, `(x:){7}:`}
	for before := 1; before < 7; before++ {
		forms = append(forms, fmt.Sprintf(`(x:){%d}:(x(:x){0,%d})?`, before, 6-before))
	}
	return strings.ReplaceAll(strings.Join(forms, "|"), "x", hex+"{1,4}")
}

// formatPatterns returns "" for a format that is only an annotation, such as "int32" or "password".
func formatPatterns(v *value, hasPattern bool) (pattern, outline string) {
	name := v.as("string").text
	if slices.Contains(unenforceableFormats, name) {
		v.fail("the format %q cannot be enforced", name)
	}
	// Zod sends its own pattern with these two formats, and only that is enforced: its time has no offset, and
	// intersecting two hostname patterns costs too much.
	if formats[name].pattern == "" || hasPattern && (name == "time" || name == "hostname") {
		return "", ""
	}
	return "^(" + formats[name].pattern + ")$", "^(" + formats[name].outline + ")$"
}
