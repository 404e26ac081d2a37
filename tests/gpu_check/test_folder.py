"""The built folder, copied elsewhere and run by a Python 3.12 that has no packages."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
HOST_LIBRARIES = r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+))\.so"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    venv = tmp_path_factory.mktemp("bare")
    builder = ROOT / "build-gpu-check/venv/bin/python"
    subprocess.run([builder, "-m", "venv", "--without-pip", venv], check=True)
    return venv / "bin/python"


@pytest.fixture
def folder(tmp_path):
    # With new file times, as most ways of copying give.
    copy = tmp_path / "some where/gpu check"
    return shutil.copytree(ROOT / "dist/gpu-check", copy, copy_function=shutil.copy)


@pytest.fixture
def run(python, folder, tmp_path):
    def run(*flags, **variables):
        return subprocess.run(
            [folder / "run", "--logs", "the logs", *flags],
            cwd=tmp_path,
            # With any GPU hidden, the outcome is the same on every machine.
            env={"PATH": f"{python.parent}:{os.defpath}", "CUDA_VISIBLE_DEVICES": "", **variables},
            capture_output=True,
            text=True,
        )

    return run


def outcomes(done):
    return re.findall(r"^(passed|FAILED|skipped) +(.*)", done.stdout, re.MULTILINE)


def times_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_it_runs_up_to_its_skips_and_writes_only_its_logs(run, folder, tmp_path):
    shutil.copytree(ROOT / "dist/gpu-check-wheels", folder.parent / "gpu-check-wheels")
    before = times_of(folder)
    (tmp_path / "scratch").mkdir()
    done = run(TMPDIR=str(tmp_path / "scratch"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(dict.fromkeys(outcomes(done))) == [
        ("passed", "machine"),
        ("passed", "device tests"),
        ("skipped", "device tests"),
        ("skipped", "memcheck"),
        ("skipped", "memcheck-ipc"),
        ("skipped", "torch checks"),
        ("skipped", "demo on cuda"),
        ("passed", "demo on cpu"),
        ("skipped", "storage benchmark on cuda"),
        ("passed", "storage benchmark on cpu"),
        ("skipped", "writes benchmark"),
        ("passed", "hopper simulator"),
        ("skipped", "hopper"),
        ("passed", "pong simulator"),
        ("skipped", "pong"),
        ("skipped", "fast-td3"),
        ("passed", "cores benchmark, cut down"),
    ]
    [why] = re.findall(r"^GPU: none \((.+)\)$", done.stdout, re.MULTILINE)
    assert re.search(rf"\d+ cases: .*{re.escape(why)}", done.stdout)
    assert "numpy is not installed" in done.stdout
    assert done.stdout.count("not a GPU figure") == 3
    assert (tmp_path / "the logs/summary.txt").read_text() in done.stdout
    assert "[  PASSED  ]" in (tmp_path / "the logs/device-tests.log").read_text()
    assert times_of(folder) == before
    # The steps that run these need torch.
    assert {folder / "gpu_trainer/__main__.py", folder / "examples/fast_td3.py"} <= before.keys()
    assert not times_of(tmp_path / "scratch")


def test_the_device_tests_load_nothing_from_the_checkout(run, folder, tmp_path):
    # Paths that are compiled in still lead somewhere here, and would not on another machine.
    done = run("--only", "device-tests", LD_DEBUG="files", LD_DEBUG_OUTPUT=tmp_path / "loaded")
    assert done.returncode == 0, done.stdout + done.stderr
    loaded = "".join(path.read_text() for path in tmp_path.glob("loaded.*"))
    assert f"{folder}/bin/gpu_tests" in loaded
    assert not re.findall(
        rf"{re.escape(str(ROOT))}/(?:dist|build[^/]*/(?:bin|lib|tests))/.*", loaded
    )


def test_a_required_gpu_fails_what_would_be_skipped(run):
    done = run("--require-gpu", "--only", "torch-checks", "bench-storage")
    assert done.returncode == 1
    assert outcomes(done)[1:] == [
        ("FAILED", "torch checks"),
        ("FAILED", "storage benchmark on cuda"),
        ("passed", "storage benchmark on cpu"),
    ]


def test_a_long_step_runs_when_it_is_named_and_asks_for_the_wheels(run):
    done = run("--require-gpu", "--only", "pong-long")
    assert outcomes(done)[1:] == [("FAILED", "pong-long")]
    assert "it needs gymnasium, ale_py, tqdm; copy gpu-check-wheels beside" in done.stdout


def test_it_goes_on_after_a_step_that_fails(run, folder):
    (folder / "bin/gpu_tests").write_text('#!/bin/sh\necho "$FOREBAY_TEST_DAEMON"; kill -SEGV $$\n')
    done = run("--only", "device-tests", "bench-storage")
    assert done.returncode == 1
    assert ("FAILED", "device-tests") in outcomes(done)
    assert "ended by signal 11" in done.stdout
    assert str(folder / "python/forebay/bin/forebay") in done.stdout
    assert outcomes(done)[-1] == ("passed", "storage benchmark on cpu")


def test_an_installed_package_wins_over_the_folders(run, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/cloudpickle.py").write_text("raise ImportError('the installed one')")
    assert "the installed one" in run("--only", "memcheck", PYTHONPATH=tmp_path / "own").stdout


def test_only_the_c_and_cpp_runtimes_come_from_the_machine(folder):
    package = folder / "python/forebay"
    [module] = package.glob("_core.cpython-312-*.so")
    for binary in module, package / "bin/forebay", *folder.glob("bin/*"):
        listing = subprocess.run(["ldd", binary], env={}, capture_output=True, text=True).stdout
        libraries = re.findall(r"(\S+) => (.*)", listing)
        assert any(name.startswith("libabsl") for name, _ in libraries)
        for name, path in libraries:
            # Both ways, since a C++ runtime from the folder could be too old for torch.
            assert path.startswith(str(folder)) != bool(re.match(HOST_LIBRARIES, name)), path
    for library in folder.glob("lib/*"):
        assert re.search(r"-[0-9a-f]{8}\.so", library.name), "it could shadow the machine's own"
    assert (folder / "notices/nanobind").exists()
