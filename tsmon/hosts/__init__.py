"""Processes, Slurm, GPUs and free space on the host of a source. Nothing here judges them."""
