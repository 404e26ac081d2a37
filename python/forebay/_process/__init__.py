"""What runs in a worker process: adapters from Python envs and policies to the C++ loop."""
