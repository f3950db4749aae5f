"""The Textual app. No other package imports Textual."""
