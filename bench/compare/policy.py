"""The torch policy that every side with a Python env runs."""

import torch
from torch import Tensor, nn

from compare import cartpole


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.logits = nn.Sequential(
            nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2)
        )
        self.logits.load_state_dict({k: torch.tensor(v) for k, v in cartpole.weights().items()})

    def forward(self, observations: Tensor) -> dict[str, Tensor]:
        log_probs = self.logits(observations).log_softmax(-1)
        action = torch.multinomial(log_probs.exp(), 1)
        return {"action": action[..., 0], "action_log_prob": log_probs.gather(-1, action)[..., 0]}
