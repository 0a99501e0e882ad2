"""Layers that public models take from forks of Caffe."""
