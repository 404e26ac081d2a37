"""What is timed, and the ratios that it should reach."""

from typing import NamedTuple

from gpu_trainer.rows import Kind

ALPHA, BETA, EPS, GAMMA = 0.6, 0.4, 1e-8, 0.99
WORKERS = 2

ALONE = "no sampling"
OURS = "Forebay"
FROM_HOST = "Forebay, host table"
RING = "torch ring"
TORCHRL = "TorchRL"


class Ratio(NamedTuple):
    side: str
    against: str
    target: float | None = None


class Workload(NamedTuple):
    group: str
    kind: Kind
    batch: int
    capacity: int
    # Rows in each write.
    envs: int
    # Rows a second from all workers. With none, the trainer writes before each round of updates.
    write_rate: float = 0
    updates: int = 1
    # Forebay's. The peers have none.
    n_step: int | None = None

    @property
    def prioritized(self) -> bool:
        return self.group == "prioritized"

    @property
    def title(self) -> str:
        learner = "Nature DQN" if self.kind == "pixel" else "twin critic"
        title = f"{self.group}: {learner} on {self.batch:,} {self.kind} rows of {self.capacity:,}"
        if self.write_rate:
            return title
        return f"{title}, {self.updates} updates to a write of {self.envs:,}"

    @property
    def fill_rows(self) -> int:
        """In each of the writes that fill a side. A simulator's must be its steps."""
        if not self.write_rate:
            return self.envs
        return 512 if self.kind == "pixel" else 65_536

    def cut_to(self, share: float) -> "Workload":
        envs = max(1, int(self.envs * share))
        return self._replace(
            batch=max(4, int(self.batch * share)),
            capacity=max(32, int(self.capacity * share) // envs) * envs,
            envs=envs,
            write_rate=self.write_rate * share,
        )


RATIOS = {
    "uniform": (
        Ratio(OURS, ALONE, 0.95),
        Ratio(OURS, RING, 1),
        Ratio(OURS, TORCHRL),
        Ratio(FROM_HOST, ALONE, 0.9),
    ),
    "prioritized": (Ratio(OURS, ALONE, 0.9), Ratio(OURS, RING), Ratio(OURS, TORCHRL, 3)),
    "writes": (Ratio(OURS, ALONE), Ratio(OURS, RING, 0.95), Ratio(OURS, TORCHRL)),
}


def workloads_of(group: str) -> list[Workload]:
    if group == "writes":
        return [Workload(group, "small", 32_768, 256 * 4096, 4096, updates=2, n_step=3)]
    return [
        *(Workload(group, "small", batch, 1_000_000, 64, 20_000) for batch in (256, 4096, 32_768)),
        *(Workload(group, "pixel", batch, 50_000, 8, 2_000) for batch in (32, 512)),
    ]
