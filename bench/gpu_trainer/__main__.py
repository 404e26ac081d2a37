"""Times a trainer whose update is a CUDA graph on a table's samples, and on its peers'."""

import argparse
import gc

import torch

from gpu_trainer.checking import WrongData
from gpu_trainer.contest import Contest
from gpu_trainer.workloads import RATIOS, workloads_of


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gpu_trainer", description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu gives a small rehearsal")
    parser.add_argument("--only", nargs="+", choices=RATIOS, default=RATIOS)
    parser.add_argument("--repeats", type=int, help="5, or 1 on the host")
    parser.add_argument("--seconds", type=float, help="of each timing: 0.5, or 0.05 on the host")
    parser.add_argument("--share", type=float, help="of sizes and rates: 1, or 0.02 on the host")
    on_gpu = parser.parse_args().device.startswith("cuda")
    if on_gpu:
        parser.set_defaults(repeats=5, seconds=0.5, share=1)
    else:
        parser.set_defaults(repeats=1, seconds=0.05, share=0.02)
    flags = parser.parse_args()
    if not (flags.repeats > 0 and flags.seconds > 0 and 0 < flags.share <= 1):
        parser.error("--repeats, --seconds and --share must be above 0, and --share at most 1")
    if on_gpu and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no GPU; --device cpu runs on the host")
    return flags


def main() -> None:
    flags = parse_flags()
    device, where = torch.device(flags.device), "the host"
    # Idle math threads spin, and would take the daemon's cores.
    torch.set_num_threads(1)
    if device.type == "cuda":
        device = torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)
        where = torch.cuda.get_device_name()
        # A slow update would hide the cost of sampling.
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.benchmark = True
    print(f"torch {torch.__version__} on {where}; medians of {flags.repeats}", flush=True)
    for group in flags.only:
        for whole in workloads_of(group):
            work = whole.cut_to(flags.share)
            print(work.title, flush=True)
            try:
                for line in Contest(work, device, flags.seconds).run(flags.repeats):
                    print(f"  {line}", flush=True)
            except WrongData as error:
                raise SystemExit(f"wrong data from {error}") from None
            # The next daemon needs the memory that this workload's peers had.
            gc.collect()
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
