"""Tables of any trainer in CSV, TSV and JSON lines, with a column for each metric."""
