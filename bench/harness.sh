#!/usr/bin/env bash
# Checks aloft test itself, for the figures in docs/testing.md. It sets no clocks.
# Usage: bench/harness.sh ALOFT memory
#        bench/harness.sh ALOFT gate COUNT [MODEL [OUTPUT_LEN]]
# shellcheck disable=SC2016 # it writes scripts, whose variables are theirs to expand
set -euo pipefail
aloft=$(realpath "$1")
out=$(mktemp -d)
trap 'rm -r "$out"' EXIT

# memory runs the llama_7b case, and prints its peaks of GPU memory beside those that nvidia-smi saw.
memory() {
  # Each process's peak is then known from when it started.
  printf '#!/bin/sh\necho "$1" >>%q\nexec %q "$@"\n' "$out/used" "$aloft" >"$out/marked"
  chmod +x "$out/marked"
  stdbuf -oL nvidia-smi --id=0 --query-gpu=memory.used --format=csv,noheader,nounits --loop-ms=50 >>"$out/used" &
  local watcher=$! status=0
  echo 'perf/test_perf.py::test_perf[llama_7b-cppmanager-exe-plugin_ifb-float16-input_output_len:128,128,+512,32]' >"$out/perf.txt"
  "$aloft" test --perf --test-list="$out/perf.txt" --output-dir="$out" --perf-log-formats csv --perf-log-formats yaml --binary "$out/marked" || status=$?
  kill "$watcher"
  awk '/^[a-z]/ { name[++n] = $1 } /^[0-9]/ && $1 > peak[n] + 0 { peak[n] = $1 }
    END { for (i = 1; i <= n; i++) printf "NVML peak in process %d (%s): %d MiB, %.2f GiB\n", i, name[i], peak[i], peak[i] / 1024 }' "$out/used"
  return "$status"
}

# gate compares a build COUNT times with itself, and as often with one that does 5% more work, in both ways.
gate() {
  local count=$1 model=${2:-smollm2_135m} length=${3:-100} status
  local test=("$aloft" test "test_perf[$model-bench-pytorch-float16-maxbs:1-maxnt:16-input_output_len:1,$length-reqs:1]"
    --output-dir="$out" --threshold 2% --confidence 99%)
  printf '#!/bin/sh\nexec %q "$@"\n' "$aloft" >"$out/same"
  printf '#!/bin/sh\nexec %q $(echo "$@" | sed "%s")\n' "$aloft" \
    "s/output-len=$length/output-len=$((length * 105 / 100))/; s/max-seq-len=[0-9]*/max-seq-len=$((length * 105 / 100 + 1))/" >"$out/slower"
  chmod +x "$out/same" "$out/slower"
  "${test[@]}" --baseline="$out/base.csv" --update-baseline
  for _ in $(seq "$count"); do
    for way in against="$aloft" baseline="$out/base.csv"; do
      for build in same slower; do
        status=0
        "${test[@]}" --binary="$out/$build" "--$way" >"$out/said" 2>&1 || status=$?
        echo "--${way%%=*} $build exit $status" | tee -a "$out/statuses"
        grep -m 1 'inference_time is' "$out/said" || cat "$out/said"
      done
    done
  done
  sort "$out/statuses" | uniq -c
}

"${@:2}"
