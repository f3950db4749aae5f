"""The notes of the user: on disk, and applied to runs."""
