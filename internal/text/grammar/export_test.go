package grammar

import "testing"

// SampleValidators returns the judge of each sample, by its schema.
func SampleValidators(t *testing.T) map[string]func(document string) error {
	validators := map[string]func(string) error{}
	for _, sample := range samples(t) {
		validators[sample.schema] = mustValidator(t, sample.schema)
	}
	return validators
}
