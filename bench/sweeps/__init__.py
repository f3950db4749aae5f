"""How often the judgements about sweeps are right. bench/README.md has the figures."""
