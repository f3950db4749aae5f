"""Pure judgements about runs: what a metric means, best, findings, comparison."""
