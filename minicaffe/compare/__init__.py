"""Blob-by-blob comparison with real Caffe."""
