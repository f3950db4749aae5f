"""Former homes of these names, until their importers have moved."""

from tsmon.frameworks.files import is_checkpoint
from tsmon.sources.base import Changes, FileStat, Root

__all__ = ["Changes", "FileStat", "Root", "is_checkpoint"]
