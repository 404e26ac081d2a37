"""The process of one side. It reads seconds, a line for each turn, and answers with readings."""

import contextlib
import dataclasses
import importlib
import json
import os
import sys


def main() -> None:
    # Libraries print too.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module, function = sys.argv[1].split(".")
    side = getattr(importlib.import_module(f"compare.sides.{module}"), function)
    with contextlib.contextmanager(side)(**json.loads(sys.argv[2])) as turn:
        print("null", file=answers, flush=True)
        for line in sys.stdin:
            print(json.dumps(dataclasses.asdict(turn(float(line)))), file=answers, flush=True)


if __name__ == "__main__":
    main()
