"""A terminal monitor for Hugging Face Trainer runs. The command line is the interface."""

__version__ = "0.1.0"
__all__ = ["__version__"]
