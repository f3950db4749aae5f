"""A directory often has two paths, such as ~/scratch and /scratch/me. Notes go by the real one."""

from __future__ import annotations

import os
import stat


class RealPaths:
    """Each path is looked at once, with one system call, which may hang."""

    def __init__(self) -> None:
        self.known: dict[str, str] = {}
        self.vacant: set[str] = set()  # real paths at which there is nothing, or now a link

    def resolve(self, path: str) -> str:
        """A path on another host stays as it is."""
        if not path.startswith("/"):
            return path
        if path not in self.known:
            parent, _, name = path.rpartition("/")
            self.known[path] = self._followed(f"{self.resolve(parent)}/{name}")
        return self.known[path]

    def _followed(self, path: str) -> str:
        try:
            if not stat.S_ISLNK(os.lstat(path).st_mode):
                return path
        except FileNotFoundError:
            pass
        except (OSError, ValueError):
            return path
        self.vacant.add(path)
        return os.path.realpath(path).rstrip("/")
