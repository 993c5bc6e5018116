#!/usr/bin/env bash
# Measures the GPU tables of docs/performance.md, as one line of JSON for each case.
# Usage: bench/gpu.sh ALOFT [PART ...], where a PART is the name of a function below.
set -euo pipefail
aloft=$1
shift
shapes=$(dirname "$0")/shapes
fp8=(--quantization fp8 --kv-cache-dtype fp8)

# measure SHAPE "INPUT/OUTPUT/REQUESTS/CONCURRENCY ..." [FLAG ...]
measure() {
  local shape=$1 cases=$2
  shift 2
  column() { tr ' ' '\n' <<<"$cases" | cut -d/ -f"$1" | paste -sd,; }
  "$aloft" bench "$shapes/$shape.json" --json "$@" \
    --input-len "$(column 1)" --output-len "$(column 2)" --requests "$(column 3)" --concurrency "$(column 4)" |
    sed "s|^{|{\"shape\":\"$shape\",\"flags\":\"$*\",|"
}

start() {
  local -x ALOFT_CACHE_DIR
  ALOFT_CACHE_DIR=$(mktemp -d)
  measure llama-3.1-8b 128/2/1/1
  measure llama-3.1-8b 128/2/1/1
  rm -r "$ALOFT_CACHE_DIR"
}

bf16() { measure llama-3.1-8b "128/128/3/1 2048/1/10/1 768/512/64/0 768/512/256/0 128/128/3200/0"; }

quantized() {
  measure llama-3.1-8b "128/128/3/1 1000/1000/1000/0 128/128/6000/0 2048/128/800/0" "${fp8[@]}"
  measure llama-3.1-8b 128/128/3/1 --quantization int4
}

families() {
  measure llama-3.2-1b "128/128/3/1 128/128/6000/0"
  for shape in qwen3-8b gemma-2-9b qwen3-30b-a3b; do measure "$shape" "128/128/2/1 128/128/256/0"; done
}

options() {
  measure llama-3.1-8b "128/128/512/256 128/128/64/0"
  measure llama-3.1-8b 128/128/512/256 --temperature 0.8 --top-p 0.9 --repetition-penalty 1.1 --frequency-penalty 0.1
  measure llama-3.1-8b 128/128/64/0 --loras 8 --lora-rank 16
  measure llama-3.1-8b "128/128/2/1 128/128/1024/256" --deterministic
}

# Each case has about as many requests as the cache holds at once.
long() { measure llama-3.1-8b "128/2048/480/0 2048/2048/256/0 20000/2000/47/0" "${fp8[@]}"; }

integers() {
  for format in int4 int8 fp8; do measure llama-3.1-8b "128/128/3/1 128/128/16/0 128/128/64/0" --quantization "$format"; done
}

beside_vllm() {
  measure qwen3-30b-a3b "128/128/3/1 128/128/64/0 8192/1/5/1 1000/1000/400/0" "${fp8[@]}"
  measure llama-3.1-8b "128/128/3/1 128/128/64/0 128/128/6000/0" "${fp8[@]}"
  measure llama-3.1-8b "128/128/3/1 128/128/64/0 2048/1/10/1 128/128/3200/0"
}

gpt_oss() { measure gpt-oss-20b "1000/1000/600/0 8192/1024/128/0"; }

one_sequence() {
  local cases="128/128/2/1 8192/1/3/1"
  for shape in gpt-oss-20b gpt-oss-120b qwen3.5-9b gemma-4-26b-a4b nemotron-3-nano-30b-a3b deepseek-v2-lite glm-4.7-flash; do
    measure "$shape" "$cases"
  done
  for shape in qwen3.6-35b-a3b qwen3.6-27b; do measure "$shape" "$cases" --quantization fp8; done
}

block_fp8() {
  measure qwen3-8b-block-fp8 "2048/1/10/1 128/128/2000/0"
  measure qwen3-8b "2048/1/10/1 128/128/2000/0" --quantization fp8
}

[ $# -gt 0 ] || set -- start bf16 quantized families options long integers block_fp8 gpt_oss one_sequence
for part; do "$part"; done
