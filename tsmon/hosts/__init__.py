"""What a machine says of a job: processes, Slurm, GPUs and free space. Nothing here judges them.

All but `feed.py` also runs on ssh servers, and so uses only the standard library of Python 3.8.
"""
