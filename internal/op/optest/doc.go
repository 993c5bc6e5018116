// Package optest holds back ends to the contract of package op.
//
// [Reference] is a plain implementation that defines every op. [Check] runs one table of seeded
// cases on a back end and compares it with the reference, and [Time] measures the same kinds of op
// at the sizes of real models:
//
//	func TestOps(t *testing.T)      { optest.Check(t, backend, options) }
//	func BenchmarkOps(b *testing.B) { optest.Time(b, backend, options) }
//
// A case is a small program and a script of steps. The program embeds tokens from a random table,
// runs the ops under test, and ends in an identity matrix, so that their result comes back as logits.
// Subtests are named dtype/kind/case, as in -run 'TestOps/bfloat16/attention'.
package optest
