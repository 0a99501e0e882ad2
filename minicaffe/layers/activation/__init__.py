"""Layers whose top has the shape of their bottom."""
