"""The readers' inner loops. They are imported on first use, since Numba loads slowly."""
