"""Pure parsers: bytes in, rows out."""
