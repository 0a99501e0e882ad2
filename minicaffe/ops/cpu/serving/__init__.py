"""The kernels of frozen nets. Their images have channels last, and their weights are packed once.

A *channels-last* view is (N, C, H, W) with a stride of 1 along C. Its pixels follow one another
through all the images, a *pitch* apart, which may be more than C.
"""
