"""What users install, in new environments outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, python_blocks, run

pytestmark = pytest.mark.timeout(3600)

# What manylinux lets a wheel expect of the machine.
SYSTEM_LIBRARIES = r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z|atomic|resolv)\.so"


def new_environment(folder):
    run(sys.executable, "-m", "venv", folder / "venv")
    return folder / "venv/bin"


def assert_works(programs, folder):
    assert float(run(programs / "forebay", "demo", cwd=folder).split()[-1]) >= 475
    (folder / "example.py").write_text(python_blocks(ROOT / "README.md"))
    assert "next/observation: float32[4]" in run(programs / "python", "example.py", cwd=folder)
    where = run(programs / "python", "-c", "import forebay; print(forebay.__file__)", cwd=folder)
    package = Path(where.strip()).parent
    assert package.is_relative_to(folder)
    for name in "py.typed", "_core.pyi", "proto/forebay/v1/service.proto", "include/forebay_env.h":
        assert (package / name).exists()
    return package


def test_the_wheel_needs_nothing_but_the_c_and_cpp_runtimes(tmp_path):
    programs = new_environment(tmp_path)
    [wheel] = (ROOT / "dist").glob("forebay-*.whl")
    run(programs / "pip", "install", f"{wheel}[gymnasium]")
    package = assert_works(programs, tmp_path)
    assert (package / "notices/nanobind").exists()
    for binary in package / "bin/forebay", *package.glob("_core.*.so"):
        libraries = re.findall(r"(\S+) => (.*)", run("ldd", binary))
        assert any(name.startswith("libgrpc") for name, _ in libraries)
        for name, path in libraries:
            assert path.startswith(str(tmp_path)) or re.match(SYSTEM_LIBRARIES, name), path


def test_the_git_url_installs(tmp_path):
    programs = new_environment(tmp_path)
    run(programs / "pip", "install", f"git+{ROOT.as_uri()}", "gymnasium")
    assert_works(programs, tmp_path)


def test_a_source_install_without_a_library_prints_the_command_for_it(tmp_path):
    programs = new_environment(tmp_path)
    run("git", "clone", ROOT, tmp_path / "source")
    # To CMake, the library is now nowhere to be found.
    (tmp_path / "hide.cmake").write_text("set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)")
    failed = subprocess.run(
        [programs / "pip", "install", "."],
        cwd=tmp_path / "source",
        env={**os.environ, "CMAKE_TOOLCHAIN_FILE": str(tmp_path / "hide.cmake")},
        capture_output=True,
        text=True,
    )
    assert failed.returncode != 0
    assert re.search(r"sudo apt-get install .*libgrpc\+\+-dev .*python3-dev\n", failed.stderr)
