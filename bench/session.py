"""One run of the benchmark: what was asked for, and the samples gathered so far."""

from __future__ import annotations

import contextlib
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bench.terminal import Failure
from bench.workloads import Workload, workload


@dataclass
class Session:
    parts: list[str]
    tools: list[str]
    sizes: list[str]
    repeats: int
    samples_directory: Path
    samples: dict[tuple[str, str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    failures: list[str] = field(default_factory=list)

    def workload(self, size: str) -> Workload:
        return workload(size, self.samples_directory)

    def note(self, figure: str, case: str, value: float, tool: str = "tsmon") -> None:
        self.samples[figure, case, tool].append(value)

    def median(self, figure: str, case: str, tool: str = "tsmon") -> float | None:
        values = self.samples.get((figure, case, tool))
        return statistics.median(values) if values else None

    @contextlib.contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A tool that fails costs the figures of this attempt only."""
        print(f"  {what}", file=sys.stderr)
        try:
            yield
        except Failure as failure:
            print(f"  {what}: {failure}", file=sys.stderr)
            self.failures.append(f"{what}: {str(failure).partition(';')[0]}")
