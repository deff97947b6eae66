"""Minimising a `Problem`, and proving the gap that is left. Start reading at `loop`."""
