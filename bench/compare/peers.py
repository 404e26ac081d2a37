"""Installs each peer from its published packages, into an environment of its own."""

import json
import subprocess
import sys
from pathlib import Path

from compare.places import PEERS

# EnvPool shares TorchRL's, since its policy needs torch, which takes 5 GB.
_PACKAGES = {
    "torchrl": [
        *("torch==2.16.0", "torchrl==0.15.0", "tensordict==0.15.7"),
        *("envpool==1.2.5", "gymnasium==1.4.0", "tqdm"),
    ],
    "reverb": ["dm-reverb[tensorflow]==0.14.0"],
    "cpprb": ["cpprb==11.0.0"],
}
_REPORTED = {"numpy", "torch", "torchrl", "tensordict", "gymnasium", "envpool", "cpprb"}
_REPORTED |= {"dm-reverb", "tensorflow"}


def python_of(peer: str | None) -> Path:
    """With no peer, this one."""
    if peer is None:
        return Path(sys.executable)
    python, stamp = PEERS / peer / "bin/python", PEERS / peer / "installed.json"
    packages = [*_PACKAGES[peer], "psutil"]
    if stamp.exists() and json.loads(stamp.read_text()) == packages:
        return python
    if peer == "reverb" and sys.version_info >= (3, 12):
        raise SystemExit("Reverb has no wheel for a Python after 3.11; add --without reverb")
    print(f"installing into {PEERS / peer}: {' '.join(packages)}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", PEERS / peer], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    stamp.write_text(json.dumps(packages))
    return python


def versions_in(peer: str | None) -> dict[str, str]:
    command = [str(python_of(peer)), "-m", "pip", "list", "--disable-pip-version-check"]
    listed = subprocess.run([*command, "--format=json"], stdout=subprocess.PIPE, check=True).stdout
    versions = {entry["name"].replace("_", "-"): entry["version"] for entry in json.loads(listed)}
    return {name: version for name, version in versions.items() if name in _REPORTED}
