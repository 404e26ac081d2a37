"""The comparison's flags. Run by itself, it only checks them, and needs no package."""

import argparse
from pathlib import Path

from compare.places import RESULTS
from compare.workloads import WORKLOADS

_RIVALS = ["torchrl", "reverb", "cpprb", "ceilings"]


def parse_flags() -> argparse.Namespace:
    listing = "\n".join(f"  {workload.name:<19}{workload.title}" for workload in WORKLOADS)
    parser = argparse.ArgumentParser(
        "./dev bench",
        description="Runs Forebay, its peers and bare loops in turn, and writes their figures.",
        epilog=f"workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="by default, all")
    parser.add_argument("--runs", type=int, default=5, help="turns for each side (5)")
    parser.add_argument("--seconds", type=float, default=2, help="of each turn (2)")
    parser.add_argument("--share", type=float, default=1, help="of the usual rows and workers (1)")
    parser.add_argument(
        "--without",
        action="append",
        choices=_RIVALS,
        default=[],
        help="torchrl includes EnvPool, and ceilings the NumPy ring",
    )
    parser.add_argument(
        "--alone", dest="without", action="store_const", const=_RIVALS, help="run only Forebay"
    )
    parser.add_argument("--out", type=Path, default=RESULTS, help="a folder (build/results)")
    flags = parser.parse_args()
    known = [workload.name for workload in WORKLOADS]
    if unknown := [name for name in flags.names if name not in known]:
        parser.error(f"there is no workload {unknown[0]!r}; there are {', '.join(known)}")
    if not (flags.runs >= 1 and 0 < flags.seconds < 1e6 and 0.001 <= flags.share <= 1):
        parser.error("--runs and --seconds must be above 0, and --share from 0.001 to 1")
    return flags


if __name__ == "__main__":
    parse_flags()
