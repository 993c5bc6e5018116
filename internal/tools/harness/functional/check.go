package functional

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aloft/aloft/internal/tools/harness/client"
	"github.com/aloft/aloft/internal/tools/harness/input"
)

// CheckError is a check that did not hold. Any other error means that the case could not be run.
type CheckError string

func (f CheckError) Error() string { return string(f) }

func failure(format string, args ...any) error { return CheckError(fmt.Sprintf(format, args...)) }

// check is an assertion on an output. Equals and Count apply to the whole list of values, and the rest to each value.
type check struct {
	Equals   *input.Values `yaml:"equals"`
	Count    input.Text    `yaml:"count"`
	Contains input.Text    `yaml:"contains"`
	Lacks    input.Text    `yaml:"lacks"`
	Matches  input.Text    `yaml:"matches"`
	AtLeast  *float64      `yaml:"at_least"`
	AtMost   *float64      `yaml:"at_most"`
}

func (k check) validate() error {
	if k == (check{}) {
		return errors.New("expected one of equals, count, contains, lacks, matches, at_least and at_most")
	}
	_, err := regexp.Compile(variable.ReplaceAllString(string(k.Matches), "1"))
	return err
}

func (c *Case) check(name string, k check, values []string) error {
	if len(values) == 0 {
		return failure("the answer has no %s", name)
	}
	if k.Equals != nil {
		var want []string
		for _, text := range k.Equals.Texts {
			want = append(want, c.expand(input.Text(text)))
		}
		if !slices.Equal(values, want) {
			return failure("%s is %.300q, and should be %q", name, values, want)
		}
	}
	if want := c.expand(k.Count); want != "" && want != strconv.Itoa(len(values)) {
		return failure("%s has %d values, and should have %s", name, len(values), want)
	}
	pattern, err := regexp.Compile(c.expand(k.Matches))
	if err != nil {
		return err
	}
	for _, value := range values {
		number, notNumber := strconv.ParseFloat(value, 64)
		switch part, unwanted := c.expand(k.Contains), c.expand(k.Lacks); {
		case !strings.Contains(value, part):
			return failure("%s is %.300q, and should contain %q", name, value, part)
		case unwanted != "" && strings.Contains(value, unwanted):
			return failure("%s is %.300q, and should lack %q", name, value, unwanted)
		case !pattern.MatchString(value):
			return failure("%s is %.300q, and should match %#q", name, value, pattern)
		case k.AtLeast != nil && (notNumber != nil || !(number >= *k.AtLeast)):
			return failure("%s holds %.40s, and should be at least %v", name, value, *k.AtLeast)
		case k.AtMost != nil && (notNumber != nil || !(number <= *k.AtMost)):
			return failure("%s holds %.40s, and should be at most %v", name, value, *k.AtMost)
		}
	}
	return nil
}

// metricCheck is what must hold of a metric after the requests.
type metricCheck struct {
	When   condition `yaml:"when"`
	Name   string    `yaml:"name"`
	Labels settings  `yaml:"labels"`
	Equals *float64  `yaml:"equals"`
	// Increase counts from the start of the case, since a server outlives it.
	Increase *float64 `yaml:"increase"`
}

func (m metricCheck) validate() error {
	if m.Name == "" || (m.Equals == nil) == (m.Increase == nil) {
		return fmt.Errorf("the metric %q needs a name, and either equals or increase", m.Name)
	}
	return nil
}

// A server may count a request a little after it has answered it.
const metricTries, metricInterval = 40, 50 * time.Millisecond

func (c *Case) checkMetrics(ctx context.Context, server client.Triton, checks []metricCheck, before client.Metrics) (failed error) {
	for range metricTries {
		after, err := server.Metrics(ctx)
		if err != nil {
			return err
		}
		failed = nil
		for _, m := range checks {
			failed = errors.Join(failed, m.check(c.filled(m.Labels), before, after))
		}
		if failed == nil {
			break
		}
		time.Sleep(metricInterval)
	}
	return failed
}

func (m metricCheck) check(labels map[string]string, before, after client.Metrics) error {
	start, _ := before.Sum(m.Name, labels)
	switch end, found := after.Sum(m.Name, labels); {
	case !found:
		return failure("there is no metric %s with the labels %v", m.Name, labels)
	case m.Equals != nil && end != *m.Equals:
		return failure("%s with the labels %v is %v, and should be %v", m.Name, labels, end, *m.Equals)
	case m.Increase != nil && end-start != *m.Increase:
		return failure("%s with the labels %v rose by %v, and should by %v", m.Name, labels, end-start, *m.Increase)
	}
	return nil
}
