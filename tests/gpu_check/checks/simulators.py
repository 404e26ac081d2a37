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


SIMULATORS = {"sac_hopper": (hopper, "mujoco"), "dqn_pong": (pong, "ale_py")}

if __name__ == "__main__":
    make, package = SIMULATORS[sys.argv[1]]
    needed = "gymnasium", package, "tqdm"
    if lacking := [name for name in needed if importlib.util.find_spec(name) is None]:
        print("lacking:", ", ".join(lacking))
    else:
        env, version = make()
        env.reset(seed=0)
        env.step(env.action_space.sample())
        print("stepped:", version)
