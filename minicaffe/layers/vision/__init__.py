"""Layers that slide a window over images."""
