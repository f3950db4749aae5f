"""Tables of any trainer in CSV, TSV and JSON lines: a row for each step or epoch, a column for each metric."""
