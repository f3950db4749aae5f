"""Textual's screens: the views, the pages that cover them, and the dialogs."""
