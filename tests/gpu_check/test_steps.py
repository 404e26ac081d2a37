"""How steps treat programs that hang, fail, or need a GPU. Small scripts stand in for those."""

import json
import os
import re
import sys
import time
from pathlib import Path

import pytest

from checks import steps
from checks.launch import Launcher, StepFailed
from checks.results import Result

QUICK, LONG = "Devices/OnDevice.Quick/cuda", "Devices/OnDevice.Long/cuda"


@pytest.fixture
def launcher(tmp_path):
    (tmp_path / "bin").mkdir()
    return Launcher(tmp_path, {"PATH": f"{tmp_path}/bin:{os.defpath}"}, time.monotonic() + 600)


@pytest.fixture
def machine(tmp_path):
    return steps.Machine(tmp_path, no_gpu="", no_torch="", test_seconds={QUICK: 0.1, LONG: 30})


def stand_in(path, says, code=0, cases=()):
    """A program that prints its arguments and `says`, and writes GoogleTest's report."""
    ran = {"classname": "Devices/OnDevice", "status": "RUN", "result": "COMPLETED", "time": "0s"}
    report = json.dumps({"testsuites": [{"testsuite": [ran | case for case in cases]}]})
    path.write_text(
        f"#!{sys.executable}\nimport sys\nprint(*sys.argv)\nprint({says!r})\n"
        "for flag in sys.argv:\n"
        "    if flag.startswith('--gtest_output=json:'):\n"
        f"        open(flag.partition(':')[2], 'w').write({report!r})\n"
        f"sys.exit({code})\n"
    )
    path.chmod(0o755)


def test_a_program_that_hangs_is_ended_with_its_children(launcher, tmp_path):
    os.mkfifo(tmp_path / "held")
    held = os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK)
    finished = launcher.run("hang", 1, "sh", "-c", "sleep 3600 >held & wait")
    assert finished.problem == "did not end within 1 s; see hang.log"
    # The end of the file comes only when the child that holds it is gone.
    os.set_blocking(held, True)
    assert os.read(held, 1) == b""
    os.close(held)


def test_no_step_outlasts_the_whole_run(tmp_path):
    launcher = Launcher(tmp_path, os.environ, time.monotonic() + 1)
    assert "did not end" in launcher.run("first", 3600, "sleep", "3600").problem
    with pytest.raises(StepFailed, match="used up the time"):
        launcher.run("second", 3600, "true")


def test_failed_cases_are_named_and_only_the_first_gpu_is_required(launcher, machine, tmp_path):
    cases = [
        {"name": "Good/cuda"},
        {"name": "Bad/cuda", "failures": [{"failure": "wrong bytes"}]},
        {"name": "Good/cuda1", "result": "SKIPPED"},
    ]
    log = "a.cc:1: Skipped\nonly one GPU\n[  SKIPPED ] Devices/OnDevice.Good/cuda1 (0 ms)"
    stand_in(tmp_path / "bin/gpu_tests", log, 1, cases)
    assert [result.with_gpu_required() for result in steps.device_tests(launcher, machine)] == [
        Result.passed("device tests", "1 cases"),
        Result.failed("Devices/OnDevice.Bad/cuda", "wrong bytes"),
        Result.skipped("device tests", "1 cases: only one GPU"),
    ]


def test_memcheck_leaves_long_cases_out_and_says_so(launcher, machine, tmp_path):
    stand_in(tmp_path / "bin/compute-sanitizer", "ERROR SUMMARY: 0 errors", 0, [{"name": "Quick"}])
    [result] = steps.memcheck(launcher, machine)
    assert result == Result.passed("memcheck", f"1 cases\ntoo long: {LONG}")
    assert f"=Devices/OnDevice.*-*/cpu*:{LONG}\n" in (tmp_path / "memcheck.log").read_text()


def test_memcheck_ipc_follows_the_daemon_in_suites_that_exist(launcher, machine, tmp_path):
    stand_in(tmp_path / "bin/compute-sanitizer", "ERROR SUMMARY: 0 errors", 0, [{"name": "Quick"}])
    long = "Transports/GpuWrites.Long/cuda"
    machine.test_seconds |= {long: 30, "Transports/FixedBuffers.Long/cpu1": 30}
    [result] = steps.memcheck_ipc(launcher, machine)
    assert result == Result.passed("memcheck-ipc", f"1 cases\ntoo long: {long}")
    log = (tmp_path / "memcheck-ipc.log").read_text()
    assert "--target-processes all" in log
    suites = re.findall(r"(\w+)/(\w+)\.\*", log)
    assert suites == [("Transports", "FixedBuffers"), ("Transports", "GpuWrites")]
    sources = "".join(path.read_text() for path in Path(__file__).parents[1].glob("e2e/*.cc"))
    for prefix, suite in suites:
        assert f"INSTANTIATE_TEST_SUITE_P({prefix}, {suite}," in sources


def test_memcheck_is_skipped_on_a_device_that_it_does_not_support(launcher, machine, tmp_path):
    stand_in(tmp_path / "bin/compute-sanitizer", "Error: Device not supported. Please refer", 86)
    [result] = steps.memcheck(launcher, machine)
    assert result.with_gpu_required().outcome == "skipped"


@pytest.mark.parametrize(
    ("says", "code", "cases"),
    [
        ("ERROR SUMMARY: 2 errors", 86, [{"name": "Quick"}]),
        ("ERROR SUMMARY: 0 errors", 0, [{"name": "Quick", "result": "SKIPPED"}]),
        ("", 0, [{"name": "Quick"}]),
    ],
)
def test_memcheck_fails_on_errors_or_no_work(launcher, machine, tmp_path, says, code, cases):
    stand_in(tmp_path / "bin/compute-sanitizer", says, code, cases)
    with pytest.raises(StepFailed):
        list(steps.memcheck(launcher, machine))


def stand_in_for_hopper(launcher, folder, says):
    for package in "checks", "examples":
        (folder / package).mkdir()
    (folder / "checks/simulators.py").write_text("print('stepped: MuJoCo')")
    launcher.environment["PYTHONPATH"] = str(folder)
    stand_in(folder / "examples/sac_hopper.py", says)


def test_a_long_run_gives_its_last_return_and_its_rate(launcher, machine, tmp_path):
    lines = ["1 frames: mean 301.0", "2 frames: mean 299.0", "table on cuda:0, batches on cuda:0"]
    stand_in_for_hopper(launcher, tmp_path, "\n".join(lines))
    assert list(steps.hopper_long(launcher, machine)) == [
        Result.passed("hopper-long simulator", "MuJoCo"),
        Result.passed("hopper-long on cuda", "\n".join(lines[1:])),
    ]
    assert "--device cuda" in (tmp_path / "hopper-long.log").read_text()


@pytest.mark.parametrize(
    ("says", "why"),
    [
        ("1 frames: mean 301.0\ntable on cpu, batches on cuda:0", "not on cuda"),
        ("1 frames: mean 301.0\ntable on cuda:0, batches on cpu", "not on cuda"),
        ("1 frames: mean 299.0\ntable on cuda:0, batches on cuda:0", "never passed 300"),
    ],
)
def test_a_long_run_fails_off_the_gpu_or_below_its_goal(launcher, machine, tmp_path, says, why):
    stand_in_for_hopper(launcher, tmp_path, says)
    with pytest.raises(StepFailed, match=why):
        list(steps.hopper_long(launcher, machine))
