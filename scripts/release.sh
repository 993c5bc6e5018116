#!/usr/bin/env bash
# Builds the release archives and their checksums. It runs on linux/amd64, with Go and a C compiler.
# Usage: scripts/release.sh [FOLDER], where FOLDER is build/release by default.
set -euo pipefail
cd "$(dirname "$0")/.."
out=$(realpath -m "${1:-build/release}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build() { go build -trimpath -ldflags '-s -w' "$@"; }

for platform in linux-amd64 linux-arm64 darwin-arm64; do
  folder=$work/aloft-$platform
  CGO_ENABLED=0 GOOS=${platform%-*} GOARCH=${platform#*-} build -o "$folder/aloft" ./cmd/aloft
  cp -r LICENSE README.md CHANGELOG.md docs deploy "$folder"
  # The manual links to these.
  cp -r --parents example_test.go internal/tools/harness/{lists,perf/models.yml,functional/definitions} "$folder"
done

folder=$work/aloft-linux-amd64
CGO_ENABLED=1 build -buildmode=c-shared -o "$folder/triton/libtriton_tensorrtllm.so" ./cmd/libtriton
rm "$folder/triton/libtriton_tensorrtllm.h"
mkdir "$folder/nvml"
cc -shared -fPIC -O2 -Wl,-soname,libnvidia-ml.so.1 -o "$folder/nvml/libnvidia-ml.so.1" compat/nvml/nvml.c -ldl -pthread
cp compat/nvml/pymtml.py "$folder/nvml"

mkdir -p "$out"
cd "$work"
for name in aloft-*; do tar --create --gzip --owner=0 --group=0 --file "$out/$name.tar.gz" "$name"; done
cd "$out"
sha256sum aloft-*.tar.gz | tee SHA256SUMS
