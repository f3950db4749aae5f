"""Former home of the clock, until its importers have moved."""

from tsmon.sources.base import Clock

__all__ = ["Clock"]
