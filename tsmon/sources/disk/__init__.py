"""The file system of this machine: its store, and what only a disk can tell."""
