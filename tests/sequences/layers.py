"""Python layers whose passes differ from one another."""

import caffe
import numpy as np


class Noise(caffe.Layer):
    def setup(self, bottom, top):
        self.random = np.random.RandomState(0)

    def reshape(self, bottom, top):
        top[0].reshape(4, 3, 8, 8)
        top[1].reshape(4)

    def forward(self, bottom, top):
        top[0].data[...] = self.random.randn(4, 3, 8, 8)
        top[1].data[...] = self.random.randint(21, size=4)

    def backward(self, top, propagate_down, bottom):
        pass


class Annealed(caffe.Layer):
    def setup(self, bottom, top):
        self.gain = 1.5

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].data.shape)

    def forward(self, bottom, top):
        self.gain *= 0.99
        top[0].data[...] = self.gain * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = self.gain * top[0].diff
