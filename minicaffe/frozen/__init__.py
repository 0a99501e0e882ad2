"""Frozen nets: passes over a net's operations that nobody could allow while blobs can be seen."""
