#!/usr/bin/env bash
# Holds proto/ to the baseline in tests/proto/baseline/, which is those files without their comments.
#
# usage: scripts/check_protos.sh [--record] [PROTOS BASELINE]
#
# A break fails. So does an addition until --record puts it in the baseline, since it could
# otherwise be taken away again unseen. --record refuses a break, and makes a baseline that is missing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/install.sh

record=false
if [[ ${1:-} == --record ]]; then record=true && shift; fi
if (($# != 0 && $# != 2)); then
  echo "usage: scripts/check_protos.sh [--record] [PROTOS BASELINE]" >&2
  exit 2
fi
protos=${1:-proto}
baseline=${2:-tests/proto/baseline}

fail() {
  echo "check_protos: $*" >&2
  exit 1
}

# copy_declarations FROM TO. Comments are left out, so that rewording one needs no new baseline.
copy_declarations() {
  local file
  find "$1" -name '*.proto' -printf '%P\0' | while IFS= read -r -d '' file; do
    mkdir -p "$2/$(dirname "$file")"
    sed -E 's@^(([^"/]|"[^"]*"|/[^/])*)//.*@\1@; s/[[:space:]]+$//; /^$/d' "$1/$file" >"$2/$file"
  done
}

# Buf's makers publish this package.
install_pip buf-bin==1.75.0
.venv/bin/buf build "$protos" || fail "$protos does not compile"

if [[ -d $baseline ]]; then
  # Buf's default rules, FILE, are its strictest: they guard generated code, JSON and the wire.
  status=0
  .venv/bin/buf breaking "$protos" --against "$baseline" >&2 || status=$?
  if ((status == 100)); then
    fail "that would break released programs or stored checkpoints;" \
      "put back what $baseline has, and add something new beside it"
  fi
  ((status == 0)) || fail "buf could not compare $protos with $baseline"
elif ! $record; then
  fail "$baseline is missing; restore it from git"
fi

current=$(mktemp -d)
trap 'rm -rf "$current"' EXIT
copy_declarations "$protos" "$current"
if $record; then
  mkdir -p "$baseline"
  cp -R "$current/." "$baseline"
  echo "check_protos: recorded; commit $baseline"
elif ! diff -ruN "$baseline" "$current" >&2; then
  fail "that breaks nothing, but is not in the baseline; record it with:" \
    "scripts/check_protos.sh --record${*:+ $*}"
fi
