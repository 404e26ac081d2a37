# shellcheck shell=bash
# Part of ./dev: the linters and the formatters.

sources() {
  git ls-files -z --cached --others --exclude-standard -- '*.cc' '*.h' '*.cu' '*.c'
}

# Each rule is a folder, and the beginnings of the paths that nothing in it may include.
LAYER_RULES=(
  'core:(server|worker|client|cli)/'
  'server:(worker|client|cli)/'
  'worker:(server|client|cli)/'
  'client:(server|worker|cli)/'
  'cli:python/'
  'python/bindings:(server|cli)/'
  'core/util:core/(batch|data|device|net|shared|wire)'
  'core/data:core/(net|shared|wire)/'
  'core/device:core/(net|shared|wire)/'
  'core/wire:core/net/'
  'server/runtime:server/([a-q]|[s-z]|re|rp)'
  'server/config:server/(catalog|checkpoint|collector|metrics|replay|rpc)'
  'server/sharing:server/(catalog|checkpoint|collector|metrics|replay|rpc)'
  'server/replay/index:server/(sharing|replay/(contents|sampling|storage|table))'
  'server/replay/storage:server/(sharing|replay/(contents|sampling|table))'
  'server/replay:server/(catalog|checkpoint|collector|metrics|rpc)'
  'server/collector:server/(catalog|checkpoint|metrics|rpc)'
  'server/checkpoint:server/(metrics|rpc)'
  'server/rpc/handlers:server/rpc/transport/'
  'server/rpc/transport:server/(catalog|checkpoint|collector|replay|rpc/handlers)'
)

check_layers() {
  local rule broken=0
  for rule in "${LAYER_RULES[@]}"; do
    [[ -d ${rule%%:*} ]] || { echo "dev: a layer rule names no folder: $rule" >&2 && return 1; }
    if grep -rnE "#include [\"<](${rule#*:}|tests/)" "${rule%%:*}"; then broken=1; fi
  done
  if grep -rnE '#include ["<](grpc(pp)?/|core/net/grpc_support)' core server worker client cli \
    --exclude-dir={net,transport}; then broken=1; fi
  if ((broken)); then echo "dev: those includes point the wrong way" >&2; fi
  return "$broken"
}

check_protos() {
  scripts/check_protos.sh
  # The project's filter would import a package that these tests do without.
  run_pytest proto -o filterwarnings=
}

# lint [deep]
lint() {
  # The analyzer spends its whole budget of steps on most functions, so that sets the time it takes.
  local steps=15000
  case $* in
    '') ;;
    deep) steps=225000 ;;
    *) usage >&2 && exit 2 ;;
  esac
  install_packages "${LINT_PACKAGES[@]}"
  sources | xargs -0 clang-format --dry-run --Werror
  shellcheck dev .ci/run scripts/*.sh deploy/debian/p* deploy/slurm/*
  check_layers
  check_protos
  install_pip "${BUILD_PIP[@]}" "${LINT_PIP[@]}"
  .venv/bin/ruff format --check --quiet
  .venv/bin/ruff check --quiet
  .venv/bin/mypy
  enable_python lint
  build lint forebay_generated
  local folder unit checks
  folder=$(build_folder lint)
  # Each target is read as one file, since most of the time goes on the libraries' headers. In
  # tests, the path-following analyzer would spend minutes on GoogleTest's macros.
  sed -n 's/^ *"file": "\(.*\)",\{0,1\}$/\1/p' "$folder/compile_commands.json" | sort -ru |
    while read -r unit; do
      checks=''
      if [[ $unit == *"$folder/tests/"* ]]; then checks='-clang-analyzer-*'; fi
      if [[ $unit != *.pb.cc && $unit != */nanobind* ]]; then printf -- '--checks=%s\0%s\0' "$checks" "$unit"; fi
    done |
    xargs -0 -n 2 -P "$(nproc)" clang-tidy --quiet -p "$folder" --config-file=.clang-tidy \
      --extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=$steps}
  echo "dev: lint passed"
}

format() {
  install_packages git clang-format
  install_pip "${LINT_PIP[@]}"
  sources | xargs -0 clang-format -i
  .venv/bin/ruff check --quiet --select I --fix
  .venv/bin/ruff format --quiet
}
