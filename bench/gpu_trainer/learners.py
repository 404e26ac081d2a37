"""Updates that read one fixed batch, so that a GPU can replay them as a graph."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from gpu_trainer.rows import ACTIONS, PIXEL_SHAPE, SMALL_WIDTH, Columns, Kind
from gpu_trainer.workloads import GAMMA


def captured(work: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """On a GPU this runs `work` a few times. The caller keeps alive all that `work` uses."""
    if device.type != "cuda":
        return work
    # Libraries' workspaces and the optimizer's state must exist before the capture.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    # By default, an allocation on one of TorchRL's prefetching threads would spoil the capture.
    # Graphs that were captured on one stream share a cuBLAS workspace, which the first to go frees.
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        work()
    torch.cuda.current_stream().wait_stream(side)
    replay: Callable[[], None] = graph.replay
    return replay


def _critic() -> nn.Module:
    return nn.Sequential(
        nn.Linear(SMALL_WIDTH + ACTIONS, 256),
        nn.ReLU(),
        nn.Linear(256, 256),
        nn.ReLU(),
        nn.Linear(256, 1),
    )


def _nature_dqn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(PIXEL_SHAPE[0], 32, 8, 4),
        nn.ReLU(),
        nn.Conv2d(32, 64, 4, 2),
        nn.ReLU(),
        nn.Conv2d(64, 64, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 512),
        nn.ReLU(),
        nn.Linear(512, ACTIONS),
    )


class Learner:
    """`learn` takes one step on `batch`, and leaves each row's TD error in `errors`."""

    def __init__(self, kind: Kind, batch: Columns) -> None:
        self._kind, self._batch = kind, batch
        device = batch["action"].device
        torch.manual_seed(0)
        nets = [_nature_dqn()] if kind == "pixel" else [_critic(), _critic()]
        self._nets = nn.ModuleList(nets).to(device)
        self._targets = copy.deepcopy(self._nets).requires_grad_(False)
        self._optimizer = torch.optim.Adam(
            self._nets.parameters(), 1e-4, fused=True, capturable=device.type == "cuda"
        )
        self.errors = torch.zeros(len(batch["action"]), device=device)
        self.learn = captured(self._update, device)

    def _update(self) -> None:
        batch = self._batch
        with torch.no_grad():
            discount = batch.get("next/discount")
            if discount is None:
                discount = GAMMA * ~batch["next/terminated"]
            target = batch["next/reward"] + discount * self._later_value()
        errors = self._values() - target
        losses = errors.square().mean(1)
        if "sample/weight" in batch:
            losses = losses * batch["sample/weight"]
            self.errors.copy_(errors.detach().abs().mean(1))
        # With no gradients at the capture, each replay overwrites them.
        self._optimizer.zero_grad(set_to_none=True)
        losses.mean().backward()
        self._optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_([*self._targets.parameters()], [*self._nets.parameters()], 0.005)

    def _values(self) -> Tensor:
        observation, action = self._batch["observation"], self._batch["action"]
        if self._kind == "pixel":
            return self._nets[0](observation / 255).gather(1, action[:, None])
        return _twins(self._nets, observation, action)

    def _later_value(self) -> Tensor:
        observation = self._batch["next/observation"]
        if self._kind == "pixel":
            return self._targets[0](observation / 255).amax(1, keepdim=True)
        # There is no actor, so the action is repeated.
        return _twins(self._targets, observation, self._batch["action"]).amin(1, keepdim=True)


def _twins(critics: nn.ModuleList, observation: Tensor, action: Tensor) -> Tensor:
    inputs = torch.cat([observation, action], 1)
    return torch.cat([critic(inputs) for critic in critics], 1)
