// Package optest holds back ends to the contract of package op.
//
// [Reference] is a plain implementation that defines every op.
package optest
