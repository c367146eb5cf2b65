"""Makes a step faster on a CPU: measured kernels, and a recording that replays them without autograd."""
