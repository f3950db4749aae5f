"""One record for each trainer: the names of its files, metrics and parameters, and what they mean."""
