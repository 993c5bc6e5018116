// The lists that describe a step. Their twins are in step.go.
#pragma once
#include "common.cuh"

struct alignas(16) Token {
  int slot, position;
  int in_prefill;  // else decode attention takes it, or it is padding
};
