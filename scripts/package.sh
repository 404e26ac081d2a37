# shellcheck shell=bash
# Part of ./dev: builds what users install.

# A wheel that carries the daemon and every library that the two need, beyond the C and C++ runtimes.
package_wheel() {
  install_packages "${BUILD_PACKAGES[@]}" patchelf
  install_pip "${PACKAGE_PIP[@]}"
  local bare=build/bare-wheel
  rm -rf "$bare" dist/forebay-*.whl
  echo "dev: building the wheel" >&2
  .venv/bin/python -m pip wheel --quiet --no-deps --wheel-dir "$bare" . >&2
  .venv/bin/python -m auditwheel repair --wheel-dir dist "$bare"/forebay-*.whl >&2
  ls dist/forebay-*.whl
}
