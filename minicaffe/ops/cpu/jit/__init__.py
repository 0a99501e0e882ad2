"""The language of vector kernels, their compiler, and the threads that run them."""
