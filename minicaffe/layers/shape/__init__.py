"""Layers that rearrange, select or reduce values."""
