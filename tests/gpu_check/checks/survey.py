"""Prints, as a line of JSON, what the daemon or torch finds on this machine."""

import importlib.util
import json
import sys


def daemon():
    import forebay

    with forebay.serve() as client:
        status = client.status(timeout=20)
    return {"gpus": status["gpus"], "no_gpu": status["no_gpu_reason"]}


def torch():
    if importlib.util.find_spec("torch") is None:
        return {"version": None}
    import torch

    return {"version": torch.__version__, "cuda": torch.cuda.is_available()}


if __name__ == "__main__":
    print("found:", json.dumps({"daemon": daemon, "torch": torch}[sys.argv[1]]()))
