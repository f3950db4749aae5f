"""Pure drawing: curves in, rows of styled text out."""
