#!/usr/bin/env bash
# Runs what bundle.sh packed. bundle.sh puts this script beside the archive, as `run`.
set -euo pipefail

usage() {
  cat <<'USAGE'
usage: run COMMAND [ARGUMENT...]

  test          the unit tests, then the integration tests; add --include-ignored for all
  unit          the unit tests
  integration   the integration tests
  ranks         the tests of 1, 2 and 4 NCCL ranks that share the GPU
  sanitize      memcheck, then racecheck
  memcheck      the integration tests under compute-sanitizer's memcheck
  racecheck     the same under racecheck, which watches only linflow's own kernels
  scoreboard    the speed and memory goals
  load          the goals for a service under load, in about four minutes
  sweep         solves of many orders, counts and types, against the best vendor call
  programs      a Kalman update of many sizes and counts, as a program and as its steps
  peers         PyTorch, JAX and CuPy on the scoreboard's work
  bench         the criterion suites
  rough         one rough figure for each case of the suites, in a minute or two
  example NAME  an example
  path          prints the folder that the bundle is unpacked in; the data is in its data/

Further arguments, such as a filter, go to the program. LINFLOW_DEVICE defaults to cuda, and
LINFLOW_DATA to the bundled data. The suite `ba` makes a scene unless BAL_FILE names a problem, such
as the one in the bundle's data/bal/.
USAGE
}

fail() {
  echo "run: $*" >&2
  exit 2
}

# Sets `bundle` to a folder named after the archive's contents, so that each is unpacked once.
unpack() {
  local archive cache partial
  archive=$(dirname "${BASH_SOURCE[0]}")/linflow.tar.xz
  [[ -f $archive ]] || fail "$archive is missing; scripts/bundle.sh makes it"
  cache=${XDG_CACHE_HOME:-${HOME:-$PWD}/.cache}/linflow
  bundle=$cache/$(sha256sum <"$archive" | cut -c1-16)
  [[ -d $bundle ]] && return
  mkdir -p "$cache"
  partial=$(mktemp -d "$cache/partial.XXXXXX")
  if command -v xz >/dev/null; then
    tar -xJf "$archive" -C "$partial"
  else
    python3 -W ignore -m tarfile -e "$archive" "$partial"
  fi
  # The move fails if another run got there first.
  mv -T "$partial" "$bundle" 2>/dev/null || rm -rf "$partial"
}

# integration [ARGUMENT...]
# The tests that need a GPU are ignored by default, so those that the arguments select run afterwards.
integration() {
  local tests=$bundle/tests/integration status=0 names
  "$tests" "$@" || status=$?
  if [[ $LINFLOW_DEVICE != cpu && ! " $* " =~ \ (--ignored|--include-ignored|--list|--help|-h)\  ]]; then
    mapfile -t names < <("$tests" --list "$@" | sed -n 's/\(.*on_a_real_gpu.*\): test$/\1/p')
    ((${#names[@]} == 0)) || "$tests" --ignored --exact "${names[@]}" || status=$?
  fi
  return "$status"
}

# sanitize TOOL [ARGUMENT...]
sanitize() {
  local sanitizer options=(--tool "$1" --error-exitcode 1)
  sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) ||
    fail "compute-sanitizer is not on PATH or in CUDA_HOME"
  case $1 in
    # Some tests make driver calls fail on purpose, as by running out of memory.
    memcheck) options+=(--report-api-errors no) ;;
    # Every kernel of ours has the entry point `run`.
    racecheck) options+=(--kernel-name kne=run) ;;
  esac
  RUST_TEST_THREADS=${RUST_TEST_THREADS:-1} \
    "$sanitizer" "${options[@]}" "$bundle/tests/integration" "${@:2}"
}

command=${1:-help}
if [[ $command =~ ^(help|-h|--help)$ ]]; then
  usage
  exit
fi
shift

unpack
export LINFLOW_DEVICE=${LINFLOW_DEVICE:-cuda}
if [[ -d $bundle/data ]]; then
  export LINFLOW_DATA=${LINFLOW_DATA:-$bundle/data}
fi

# A command of two parts runs the second even if the first fails.
status=0
case $command in
  test)
    "$bundle/tests/unit" "$@" || status=$?
    integration "$@" || status=$?
    ;;
  sanitize)
    sanitize memcheck "$@" || status=$?
    sanitize racecheck "$@" || status=$?
    ;;
  unit) exec "$bundle/tests/unit" "$@" ;;
  ranks) NCCL_SOCKET_IFNAME=lo exec "$bundle/tests/ranks" "$@" ;;
  integration) integration "$@" || status=$? ;;
  memcheck | racecheck) sanitize "$command" "$@" ;;
  scoreboard | load | sweep | programs) exec "$bundle/benches/$command" "$@" ;;
  peers) exec python3 "$bundle/benches/peers.py" "$@" ;;
  bench) exec "$bundle/benches/suites" --bench "$@" ;;
  # In that format criterion prints only empty lines of its own.
  rough) "$bundle/benches/suites" --test --output-format bencher "$@" | sed -u '/^$/d' ;;
  example)
    [[ -f $bundle/examples/${1:-} ]] || fail "name an example: $(cd "$bundle/examples" && echo *)"
    exec "$bundle/examples/$1" "${@:2}"
    ;;
  path) echo "$bundle" ;;
  *) fail "there is no command '$command'; try 'run help'" ;;
esac
exit "$status"
