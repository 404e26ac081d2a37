"""Steps an example's simulator once, or prints the packages that the example lacks."""

import importlib.util
import sys


def hopper():
    import gymnasium
    import mujoco

    return gymnasium.make("Hopper-v5"), f"MuJoCo {mujoco.__version__}"


def pong():
    import ale_py

    return ale_py.AtariVectorEnv("pong", 1), f"ALE {ale_py.__version__}"


SIMULATORS = {
    "sac_hopper": (hopper, ["gymnasium", "mujoco"]),
    "dqn_pong": (pong, ["gymnasium", "ale_py"]),
    # Its envs are its own torch code.
    "fast_td3": (None, []),
}

if __name__ == "__main__":
    make, packages = SIMULATORS[sys.argv[1]]
    if lacking := [name for name in (*packages, "tqdm") if importlib.util.find_spec(name) is None]:
        print("lacking:", ", ".join(lacking))
    elif make is None:
        print("found: tqdm")
    else:
        env, version = make()
        env.reset(seed=0)
        env.step(env.action_space.sample())
        print("stepped:", version)
