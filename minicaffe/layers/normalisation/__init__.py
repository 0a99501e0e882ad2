"""Layers that standardise or rescale their input."""
