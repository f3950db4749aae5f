"""Former homes of these names, until their importers have moved."""

from tsmon.sources.base import Changes, FileStat, Root
from tsmon.sources.listing import is_checkpoint

__all__ = ["Changes", "FileStat", "Root", "is_checkpoint"]
