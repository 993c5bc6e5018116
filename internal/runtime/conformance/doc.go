// Package conformance holds only tests. They run whole requests through the engine, in float32 on the
// CPU, and compare the results with those that scripts/conformance_answers.py recorded from Hugging
// Face transformers.
//
// The tiny checkpoints always run. With ALOFT_TEST_MODELS=1 the real ones do too, which downloads
// 1.3 GB into the Hugging Face cache.
package conformance
