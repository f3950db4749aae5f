"""From files to frozen snapshots of runs."""
