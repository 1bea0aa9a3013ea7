#!/usr/bin/env bash
# Bundles the tests, benchmarks and examples for a GPU host that has no cargo.
#
#   scripts/bundle.sh [DIR]
#
# Writes linflow.tar.xz and the script `run` to DIR (default: target/bundle). Copy both to the
# host, and start with `bash run help`. If LINFLOW_DATA names the data folder, the files that the
# tests and the benchmarks read go along. Needs cargo, jq, strip and xz.
set -euo pipefail

fail() {
  echo "bundle: $*" >&2
  exit 2
}

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
out=$(realpath -m "${1:-$root/target/bundle}")
for tool in cargo jq strip xz; do
  command -v "$tool" >/dev/null || fail "$tool is not installed"
done

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage"/{tests,benches,examples}

if [[ -n ${LINFLOW_DATA:-} ]]; then
  mkdir -p "$stage/data/bal"
  cp -RL --no-preserve=mode "$LINFLOW_DATA"/{mtx,mtx-forms,strd,strd-nonlinear,reference.json} "$stage/data" ||
    fail "LINFLOW_DATA is not the data folder"
  cp -L --no-preserve=mode "$LINFLOW_DATA"/bal/problem-{49-7776-pre.txt,16-22106-pre.txt.gz} \
    "$stage/data/bal" || fail "LINFLOW_DATA lacks the BAL problems"
fi

cd "$root"
if [[ -z ${LINFLOW_COMMIT:-} ]]; then
  LINFLOW_COMMIT=$(git describe --always --dirty --abbrev=40 --exclude='*' || echo unknown)
fi
export LINFLOW_COMMIT

# A line for each binary: its place in the bundle, a tab, and the path that cargo gave it.
binaries=$(
  cargo build --release --features full --tests --bench '*' --examples --message-format=json-render-diagnostics |
    jq -r '
      select(.reason == "compiler-artifact" and .executable != null)
      | .target.kind[0] as $kind
      | (if $kind == "lib" then "tests/unit"
         elif $kind == "test" and .target.name == "linflow" then "tests/integration"
         elif $kind == "test" then "tests/" + .target.name
         elif $kind == "bench" then "benches/" + .target.name
         elif $kind == "example" and (.profile.test | not) then "examples/" + .target.name
         else empty end) + "\t" + .executable'
)
while IFS=$'\t' read -r place path; do
  strip -o "$stage/$place" "$path"
done <<<"$binaries"
for needed in tests/{unit,integration,ranks} benches/{scoreboard,suites,load,sweep,programs}; do
  [[ -x $stage/$needed ]] || fail "cargo did not build $needed"
done

cp benches/peers.py "$stage/benches"

mkdir -p "$out"
tar -C "$stage" --owner=0 --group=0 -c . | xz -1 -T0 >"$out/linflow.tar.xz"
install -m 755 scripts/run-bundle.sh "$out/run"
du -h "$out/linflow.tar.xz"
