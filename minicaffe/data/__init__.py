"""Readers and writers of data sets, and the transform that makes batches of images."""
