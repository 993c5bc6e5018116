package cli

import "testing"

func TestRanges(t *testing.T) {
	if got := ranges([]int{1, 3, 4, 5, 7, 9, 10}); got != "1, 3-5, 7, 9-10" {
		t.Error(got)
	}
}
