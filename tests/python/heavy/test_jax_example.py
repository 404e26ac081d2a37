"""A short run of the JAX example."""

import re
import runpy
import sys

import jax.numpy as jnp
import numpy as np

from support import ROOT, run

SCRIPT = ROOT / "examples/jax_ppo.py"


def test_it_begins_to_learn():
    output = run(sys.executable, SCRIPT, "--frames", 20_480)
    random, trained = map(float, re.findall(r"mean return of 100 episodes (\S+),", output))
    assert random < 30, output
    assert trained > 100, output


def test_its_advantages_bootstrap_at_a_time_limit_and_stop_at_each_end():
    example = runpy.run_path(str(SCRIPT))
    gamma, decay = example["GAMMA"], example["GAMMA"] * example["LAMBDA"]

    def rows(*values):
        return jnp.tile(jnp.array(values), (example["ENVS"], 1))

    batch = {
        "next/reward": rows(1.0, 1.0, 1.0, 1.0)[..., None],
        "next/terminated": rows(False, False, True, False)[..., None],
        "next/done": rows(False, True, True, False)[..., None],
    }
    found = example["advantages"](batch, rows(0.0, 0.0, 0.0, 0.0), rows(2.0, 3.0, 4.0, 5.0))
    limited = 1 + 3 * gamma
    expected = [1 + 2 * gamma + decay * limited, limited, 1, 1 + 5 * gamma]
    np.testing.assert_allclose(found[0], expected, rtol=1e-6)
