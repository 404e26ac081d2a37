# shellcheck shell=bash
# Part of ./dev: libFuzzer on the targets of tests/fuzz/.

# fuzz_target NAME SECONDS. The corpus grows from run to run.
fuzz_target() {
  local folder=build/fuzz/runs/$1 failed=0
  mkdir -p "$folder/corpus"
  # The product's own log is left out. Mutators change whole messages, so lengths need no ramp.
  # With this many features, the entropic schedule would take four fifths of the time.
  build/fuzz/tests/forebay_fuzz "--target=$1" "-max_total_time=$2" -max_len=65536 -len_control=0 \
    -entropic=0 -timeout=60 -rss_limit_mb=6144 -close_fd_mask=2 -print_final_stats=1 \
    "-artifact_prefix=$folder/" "$folder/corpus" "tests/fuzz/inputs/$1" 2>"$folder/log" || failed=1
  if ((failed)); then
    grep -v '^#[0-9]' "$folder/log" | tail -n 60 >&2
    echo "dev: the $1 fuzzer found something; see $folder/log" >&2
  else
    echo "$1: clean. $(grep -E '^Done ' "$folder/log"), $(grep -oE 'cov: [0-9]+' "$folder/log" | tail -n 1)"
  fi
  return "$failed"
}

# fuzz [SECONDS [TARGET...]]
fuzz() {
  local targets=("${@:2}")
  ((${#targets[@]} > 0)) || targets=(handlers checkpoint codec)
  install_packages clang libclang-rt-dev llvm
  build fuzz forebay_fuzz
  export -f fuzz_target
  printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -I{} bash -c 'fuzz_target "$@"' - {} "${1:-600}"
}
