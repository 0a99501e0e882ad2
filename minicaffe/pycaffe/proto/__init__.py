"""`caffe.proto`."""
