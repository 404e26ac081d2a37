"""The checkout's folders."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / "build/peers"
RESULTS = ROOT / "build/results"
