"""The script of a worker process. It does what must come before any other import."""

import os
import pickle
import signal
import sys

_THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def main() -> None:
    # Schedulers warn every process of a job with these. An env's programs would inherit SIG_IGN.
    for warning in signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(warning, lambda number, frame: None)
    # The parent's own file, which it wrote with Job.write.
    with open(sys.argv[1], "rb") as file:
        sys.path[:], folder, threads = pickle.load(file)
        os.chdir(folder)
        os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(threads)))
        # JAX would otherwise take three quarters of a GPU that the trainer and the tables share.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        job = pickle.load(file)

    from forebay._process.run import run

    # The supervisor adds these flags. The user's code should not find them.
    identity = sys.argv[sys.argv.index("--identity") + 1]
    will_restart = "--will-restart" in sys.argv
    del sys.argv[1:]
    run(job, identity, will_restart)


if __name__ == "__main__":
    main()
