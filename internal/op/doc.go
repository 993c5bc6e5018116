// Package op is the contract between models, the executor and the back ends.
//
// A [Model] is recorded once, as programs that are flat lists of a few large ops. A [Backend] compiles it
// into a [Runner], and the executor feeds that runner one [Step] after another. Package optest holds
// the plain reference that defines every op, and the cases that every back end must pass.
package op
