"""Random sequences of pycaffe actions on a solver's net and a second net.

It also runs under real Caffe's Python 3.6: `python -m tests.sequences.play SEEDS FOLDER`.
"""

import os
import pickle
import sys

import numpy as np

from tests.sequences.recipes import BATCH, CLASSES, SIDE, SOURCES, Recipe

SOLVER = """net: "{0}.prototxt" random_seed: {0} type: "{1}" iter_size: {2} clip_gradients: {3}
base_lr: 0.003 lr_policy: "exp" gamma: 0.99 momentum: 0.5 weight_decay: 0.01 delta: 0.001
solver_mode: CPU"""


class Sequence:
    """One seed's actions. With `curious`, every blob is also looked at after each of them."""

    def __init__(self, caffe, seed, folder, curious=False, **options):
        self.random, self.curious = np.random.RandomState(seed), curious
        self.source = sorted(SOURCES)[seed % len(SOURCES)]
        recipe = Recipe(self.random, self.source)
        self.choose, self.text, self.done, self.seen, self.held = (
            recipe.choose,
            recipe.text,
            [],
            [],
            [],
        )
        stem = os.path.join(folder, str(seed))
        choices = map(self.choose, (["SGD", "Nesterov", "Adam"], [1, 1, 2], [-1, -1, 0.5]))
        solver = SOLVER.format(seed, *choices).replace(f'"{seed}.', f'"{stem}.')
        for name, text in ((stem + ".prototxt", recipe.text), (stem + ".solver", solver)):
            with open(name, "w") as file:
                file.write(text)
        self.solver = caffe.get_solver(stem + ".solver", **options)
        self.nets = [self.solver.net, caffe.Net(stem + ".prototxt", caffe.TRAIN, **options)]
        self.arrays = {}

    def play(self):
        """Returns (actions done, a blob's name, its numbers) for everything that is judged."""
        for net in self.nets:
            self.feed(net)
            self.forward(net)
        actions = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("do_")]
        actions += [self.do_step, self.do_both_ways] * 3
        for _ in range(self.random.randint(14, 22)):
            action, which = self.choose(actions), self.choose([0, 0, 1])
            self.done.append(f"{action.__name__} on net {which}")
            action(self.nets[which])
            for net in self.nets if self.curious else ():
                list(self.everything(net))
        self.solver.step(6)
        for net in self.nets:
            self.both_ways(net)
            for name, values in self.everything(net):
                self.see(name, values)
        for view in self.held:
            self.see("a held view", view)
        return self.seen

    def see(self, name, values):
        self.seen.append((len(self.done), name, np.array(values)))

    def everything(self, net):
        blobs = list(net.blobs.items())
        blobs += [
            (f"{k}[{i}]", blob) for k, own in net.params.items() for i, blob in enumerate(own)
        ]
        for name, blob in blobs:
            yield name, blob.data
            yield name + " diff", blob.diff

    def feed(self, net, batch=None, side=SIDE):
        count = batch or net.blobs["data"].num * (1 if self.source == "Input" else 3)
        side = side if batch else net.blobs["data"].width
        data = self.random.randn(count, 3, side, side).astype("f4")
        label = self.random.randint(CLASSES, size=count).astype("f4")
        if self.source == "MemoryData":
            self.arrays[id(net)] = data, label
            net.set_input_arrays(data, label)
        for name, array in (("data", data), ("label", label)) if self.source == "Input" else ():
            net.blobs[name].reshape(*array.shape)
            net.blobs[name].data[...] = array

    def forward(self, net):
        self.see("the loss", net._forward(0, len(net.layers) - 1))

    def both_ways(self, net):
        self.forward(net)
        net.backward()

    def some_step(self, net):
        """A layer between the first convolution and the loss, and its top."""
        types = [layer.type for layer in net.layers]
        index = self.random.randint(types.index("Convolution"), len(types) - 1)
        return index, net.blobs[net.top_names[net._layer_names[index]][0]]

    def some_parameter(self, net):
        names = [name for name in net.params if not name.startswith("batchnorm")]
        name = self.choose(names)
        return name, self.random.randint(len(net.params[name]))

    def see_gradients(self, net):
        name = next(iter(net.params))
        self.see(name + " diff", net.params[name][0].diff)

    def do_step(self, net):
        self.solver.step(self.choose([1, 2, 7]))

    def do_forward(self, net):
        for _ in range(self.choose([1, 6])):
            self.forward(net)

    def do_both_ways(self, net):
        for _ in range(self.choose([1, 2, 6])):
            self.both_ways(net)
        self.see_gradients(net)

    def do_clear(self, net):
        net.clear_param_diffs()

    def do_feed(self, net):
        self.feed(net)

    def do_reshape(self, net):
        if self.source == "Input":
            self.held = []  # Views end when a blob grows.
            self.feed(net, self.choose([2, BATCH]), self.choose([7, SIDE, 11]))
        self.both_ways(net)

    def do_forward_in_two_parts(self, net):
        index, top = self.some_step(net)
        net._forward(0, index)
        top.data[:, 0] *= self.choose([1, -0.5])
        self.see("the loss", net._forward(index + 1, len(net.layers) - 1))
        net.backward()
        self.see_gradients(net)

    def do_edit_and_go_on(self, net):
        index, top = self.some_step(net)
        self.forward(net)
        top.data[:, 1] *= -0.5
        if self.choose([False, True]):
            net._forward(index + 1, len(net.layers) - 1)
        net.backward()
        self.see_gradients(net)

    def do_edit_a_parameter_before_backward(self, net):
        name, index = self.some_parameter(net)
        self.forward(net)
        net.params[name][index].data[...] *= 0.8
        net.backward()
        self.see_gradients(net)

    def do_zero_a_diff_on_the_way_back(self, net):
        index, _ = self.some_step(net)
        self.forward(net)
        net._backward(len(net.layers) - 1, index + 1)
        net.blobs[self.choose(net.bottom_names[net._layer_names[index + 1]])].diff[...] = 0
        net._backward(index, 0)
        self.see_gradients(net)

    def do_tie_a_parameter_to_the_other_nets(self, net):
        name, index = self.some_parameter(net)
        other = self.nets[net is self.nets[0]]
        index = 0 if name.startswith("scale") else index  # Caffe's Scale would ignore a new bias.
        net.params[name][index] = other.params[name][index]

    def do_hold_a_view(self, net):
        _, top = self.some_step(net)
        self.held.append(self.choose([top.data, top.diff]))

    def do_weigh_the_loss(self, net):
        net.blobs["loss"].diff[...] *= 0.5

    def do_add_a_callback(self, net):
        name, index = self.some_parameter(self.solver.net)

        def halve():
            self.solver.net.params[name][index].diff[...] *= 0.5

        self.solver.add_callback(self.choose([lambda: self.both_ways(net), lambda: None]), halve)

    def do_add_a_hook(self, net):
        index, top = self.some_step(net)

        def damp(layer):
            if layer == index:
                top.diff[...] *= 0.9

        net.before_backward(damp)


if __name__ == "__main__":
    import caffe

    seeds, folder = int(sys.argv[1]), sys.argv[2]
    for seed in range(seeds):
        if os.fork() == 0:  # Caffe's readers live on until their process ends.
            with open(os.path.join(folder, f"{seed}.pickle"), "wb") as results:
                pickle.dump(Sequence(caffe, seed, folder).play(), results)
            os._exit(0)
        assert os.wait()[1] == 0, seed
