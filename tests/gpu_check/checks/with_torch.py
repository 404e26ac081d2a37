"""Runs the checks of a torch trainer, each in a process of its own with a daemon of its own."""

import argparse
import faulthandler
import multiprocessing
import sys
import traceback

import torch

import forebay
from checks import in_order, ordering, tensor_env, trainer
from checks.launch import describe_exit
from checks.results import Result
from checks.rows import Skip

MODULES = trainer, ordering, in_order, tensor_env
CHECKS = {check.__name__: check for module in MODULES for check in module.CHECKS}
SECONDS = 45


def run_check(check, device, sender):
    # Shows where a check hangs, just before it is ended.
    faulthandler.dump_traceback_later(SECONDS - 2)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    try:
        with forebay.serve() as client:
            sender.send(("passed", check(client, device) or ""))
    except Skip as skip:
        sender.send(("skipped", str(skip), skip.is_required))
    except Exception as error:
        traceback.print_exc()
        frames = traceback.extract_tb(error.__traceback__)
        line = [frame for frame in frames if frame.filename == check.__code__.co_filename][-1:]
        where = "".join(f"\nat: {frame.line}" for frame in line)
        sender.send(("failed", f"{type(error).__name__}: {str(error).strip()[:400]}{where}"))


def run_apart(name, device):
    """A CUDA error can outlast its check. Forks share torch, which has not begun CUDA yet."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=run_check, args=(CHECKS[name], device, sender))
    process.start()
    process.join(SECONDS)
    title = f"{name.replace('_', ' ')}, on {device}"
    if process.exitcode is None:
        process.kill()
        return Result.failed(title, f"did not end within {SECONDS} s")
    if process.exitcode != 0:
        return Result.failed(title, describe_exit(process.exitcode))
    # Closing the daemon can fail after the check has passed.
    outcome, *details = "failed", "it gave no result"
    while receiver.poll():
        outcome, *details = receiver.recv()
    return Result(outcome, title, *details)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=CHECKS, metavar="CHECK")
    options = parser.parse_args()
    if not __debug__:
        parser.error("the checks are assertions, which -O and PYTHONOPTIMIZE remove")
    failed = False
    for name in options.only:
        result = run_apart(name, options.device)
        result.report()
        failed |= result.outcome == "failed"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
