"""The workloads, each side's settings, and the targets."""

from typing import Any

from compare.model import Side, Target, Unit, Workload

# Otherwise glibc gives a large sample's memory back, and each new one faults its pages in again.
_TUNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


def _ours(label: str, function: str, **options: Any) -> Side:
    return Side(label, function, options)


def _peer(peer: str, label: str, function: str, **options: Any) -> Side:
    return Side(label, function, options, peer, _TUNED_MALLOC)


def _torchrl_settings(label: str, function: str, **options: Any) -> list[Side]:
    return [
        _peer("torchrl", f"{label}, 1 thread", function, **options),
        _peer("torchrl", f"{label}, 2 threads", function, threads=2, **options),
        _peer("torchrl", f"{label}, prefetch=2", function, prefetch=2, **options),
    ]


def _in_process(kind: str) -> list[Side]:
    return [
        Side("NumPy ring", "numpy_ring.uniform", {"kind": kind}, None, _TUNED_MALLOC),
        _peer("cpprb", "cpprb", "cpprb_replay.uniform", kind=kind),
    ]


def _sync(envs: int) -> Workload:
    return Workload(
        f"sync-{envs}",
        f"Sync rounds of Gymnasium's CartPole under a torch policy, {envs} a worker",
        Unit.FRAMES_A_SECOND,
        [
            _ours("Forebay", "forebay_collect.sync", envs=envs),
            _ours("Bare Python loops", "loops.gymnasium", envs=envs),
            _peer("torchrl", "TorchRL", "torchrl_collect.sync", envs=envs),
        ],
        [Target("Bare*", 0.9), *([Target("TorchRL*", 2)] if envs < 64 else [])],
    )


def _stragglers(name: str, sleeps: list[int], *targets: Target) -> Workload:
    theirs = {"TorchRL": None, "TorchRL, preempted at 0.75": 0.75, "TorchRL, preempted at 0.5": 0.5}
    return Workload(
        name,
        f"Sync rounds of workers whose steps sleep {', '.join(map(str, sleeps))} ms",
        Unit.FRAMES_A_SECOND,
        [
            _ours("Forebay", "forebay_collect.stragglers", sleeps=sleeps),
            _ours("Free-running loops", "loops.stragglers", sleeps=sleeps),
            *(
                _peer("torchrl", label, "torchrl_collect.stragglers", sleeps=sleeps, threshold=at)
                for label, at in theirs.items()
            ),
        ],
        [Target("Free-running*", 0.9), *targets],
    )


def _tcp(kind: str, work: str, title: str) -> Workload:
    function, options = ("writes", {}) if work == "writes" else ("uniform", {"tcp": True})
    sides = [
        _ours("Forebay", f"forebay_replay.{function}", kind=kind, **options),
        _peer("reverb", "Reverb", f"reverb_replay.{function}", kind=kind),
    ]
    targets = [Target("Reverb", 10 if kind == "small" else 2)]
    if kind == "pixel":
        sides.append(Side("Bare gRPC stream", "ceilings.stream", variables=_TUNED_MALLOC))
        targets.append(Target("Bare*", 0.8 if work == "writes" else 0.7))
    if (kind, work) == ("pixel", "writes"):
        sides.insert(1, _ours("Forebay, 2 threads", "forebay_replay.writes", kind=kind, threads=2))
        sides.insert(
            1, _ours("Forebay, wait=False", "forebay_replay.writes", kind=kind, wait=False)
        )
        targets.append(Target("Bare*", 0.8, "Forebay, wait=False"))
    return Workload(f"tcp-{kind}-{work}", f"{title} over TCP", Unit.MICROSECONDS, sides, targets)


WORKLOADS = [
    Workload(
        "native",
        "CartPole into a table, 2 workers of 64 envs",
        Unit.FRAMES_A_SECOND,
        [
            _ours("Forebay", "forebay_collect.native"),
            _ours("Forebay, 256 workers", "forebay_collect.native", workers=256),
            _ours("Bare native loops", "ceilings.loops"),
            _peer("torchrl", "EnvPool and torch, no table", "loops.envpool"),
            _peer("torchrl", "TorchRL, NumPy env", "torchrl_collect.into_buffer"),
        ],
        [
            Target("TorchRL*", 40),
            Target("Bare*", 0.85),
            Target("Forebay", 0.75, "Forebay, 256 workers"),
        ],
    ),
    *map(_sync, (1, 16, 64)),
    _stragglers("straggler", [1, 1, 1, 10], Target("TorchRL*", 1.5)),
    _stragglers("stragglers", [1, 2, 4, 10]),
    Workload(
        "uniform",
        "256 small rows, uniform",
        Unit.MICROSECONDS,
        [
            _ours("Forebay", "forebay_replay.uniform", kind="small"),
            _ours("Forebay, ten times the rows", "forebay_replay.uniform", kind="small", times=10),
            _ours("Forebay, no prefetching", "forebay_replay.uniform", kind="small", prefetch=0),
            *_torchrl_settings("TorchRL", "torchrl_replay.uniform", kind="small"),
            *_in_process("small"),
        ],
        [
            Target("TorchRL*", 5),
            Target("TorchRL*", 2, "Forebay, no prefetching"),
            Target("Forebay", 0.5, "Forebay, ten times the rows"),
        ],
    ),
    Workload(
        "prioritized",
        "256 small rows by priority, and their update",
        Unit.MICROSECONDS,
        [
            _ours("Forebay", "forebay_replay.prioritized"),
            _ours("Forebay, prefetch=8", "forebay_replay.prioritized", prefetch=8),
            _ours("Forebay, no prefetching", "forebay_replay.prioritized", prefetch=0),
            *_torchrl_settings("TorchRL", "torchrl_replay.prioritized"),
            _peer("cpprb", "cpprb", "cpprb_replay.prioritized"),
        ],
        [
            Target("TorchRL*", 5, side)
            for side in ("Forebay", "Forebay, prefetch=8", "Forebay, no prefetching")
        ],
    ),
    Workload(
        "slices",
        "A write of 1,024 small rows, then 16 slices of 64",
        Unit.MICROSECONDS,
        [
            _ours("Forebay", "forebay_replay.slices"),
            _ours("Forebay, prefetch=2", "forebay_replay.slices", prefetch=2),
            *_torchrl_settings("TorchRL", "torchrl_replay.slices"),
        ],
        [Target("TorchRL*", 8), Target("TorchRL*", 8, "Forebay, prefetch=2")],
    ),
    Workload(
        "pixels",
        "32 pixel rows, uniform",
        Unit.MICROSECONDS,
        [
            _ours("Forebay", "forebay_replay.uniform", kind="pixel"),
            _ours("Bare gather", "numpy_ring.uniform", kind="pixel", reuse=True),
            # Its prefetching is slower here too, and another copy of the rows would not fit.
            *_torchrl_settings(
                "TorchRL as int64", "torchrl_replay.uniform", kind="pixel", wide=True
            )[:2],
            *_in_process("pixel"),
        ],
        [Target("TorchRL*", 1.5), Target("NumPy ring", 0.95)],
    ),
    _tcp("small", "writes", "A write of 1,024 small rows"),
    _tcp("small", "samples", "256 small rows"),
    _tcp("pixel", "writes", "A write of 32 pixel rows"),
    _tcp("pixel", "samples", "32 pixel rows"),
    Workload(
        "frame-memory",
        "Resident memory for a frame of two stacks of 4 images",
        Unit.BYTES,
        [
            _ours("Forebay", "forebay_collect.frame_memory"),
            Side("TorchRL's default", "torchrl_replay.frame_memory", peer="torchrl"),
        ],
        most_runs=1,
        at_most=8000,
    ),
    Workload(
        "sac",
        "SAC on Pendulum to a return of -200",
        Unit.SECONDS,
        [_ours("Forebay", "forebay_job.train"), _peer("torchrl", "TorchRL", "torchrl_job.train")],
        most_runs=3,
    ),
]
