"""Run a job on pycaffe and record every number, for `minicaffe compare --reference`.

    python this_script.py RECORDING.npz [WEIGHTS ...]

It needs only NumPy and pycaffe, on Python 2.7 or 3, and runs on the CPU. Run it in the folder
that the model's data paths start from. WEIGHTS says where the weights files are on this machine.
"""

# ruff: noqa: UP031
# mypy: ignore-errors
#
# minicaffe runs this same code on itself. A job is a dictionary:
#   net, solver  prototxt texts; the solver is optional, and is given the net
#   phase, level, stages, seed, weights (paths), steps (of the solver), backward
#   inputs, diffs  {blob: recipe};  params  {layer: [recipe or None, ...]}
#   state  the layers whose blobs a forward pass may change
#   trace  {direction: {layer: blob}}, to sample blobs that are then overwritten in place
#   kinks  the blobs that a solver's job records, because gradients jump with their values
#          or because they hold decoded images
# A recipe is an array, or {"draw": method of RandomState, "args": [...], "seed": n}, with a
# "shape" if the blob is to be reshaped. Results are named (kind, blob or layer, index, step).

import base64
import io
import json
import os
import shutil
import sys
import tempfile
import zipfile
import zlib

import numpy as np

FORMAT = 1
POOL = 262147  # Longer draws repeat. A prime, so that no two rows of a matrix are alike.
SAMPLE = 4096
JOBS = "[]"


def draw(recipe, shape):
    """The recipe's values. RandomState's stream is the same in every NumPy."""
    if isinstance(recipe, np.ndarray):
        return recipe.reshape(shape)
    count = int(np.prod(shape))
    method = getattr(np.random.RandomState(recipe["seed"]), recipe["draw"])
    pool = method(*recipe["args"], size=min(count, POOL)).astype(np.float32)
    return np.tile(pool, count // POOL + 1)[:count].reshape(shape)


def fill(array, recipe):
    array[...] = draw(recipe, array.shape)


def native(text):
    """Python 2's pycaffe takes byte strings, and its json gives unicode."""
    return text if isinstance(text, str) else text.encode("utf-8")


def items(job, field):
    return [(native(name), value) for name, value in job.get(field, {}).items()]


def shape_inputs(net, job):
    for name, recipe in items(job, "inputs"):
        shape = recipe.shape if isinstance(recipe, np.ndarray) else recipe["shape"]
        net.blobs[name].reshape(*[int(size) for size in shape])
    if job.get("inputs"):
        net.reshape()


def fill_inputs(net, job):
    for name, recipe in items(job, "inputs"):
        fill(net.blobs[name].data, recipe)


def prepare(net, job):
    """Give a new net the job's weights and inputs."""
    for path in job.get("weights", ()):
        net.copy_from(native(path))
    for name, recipes in items(job, "params"):
        for index, blob in enumerate(net.params.get(name, ())):
            if index < len(recipes) and recipes[index] is not None:
                fill(blob.data, recipes[index])
    shape_inputs(net, job)
    fill_inputs(net, job)


def parameters(net, kind, attribute, step=0, only=None):
    for name, blobs in net.params.items():
        if only is None or name in only:
            for index, blob in enumerate(blobs):
                yield (kind, name, index, step), getattr(blob, attribute)


def run_pass(net, job, direction):
    """Run forward or backward. To trace, go layer by layer and yield samples of the blobs."""
    if not job.get("trace"):
        getattr(net, direction)()
        return
    names, watched = list(net._layer_names), dict(items(job["trace"], direction))
    for index in range(len(names))[:: 1 if direction == "forward" else -1]:
        getattr(net, "_" + direction)(index, index)
        if names[index] in watched:
            blob = net.blobs[native(watched[names[index]])]
            values = (blob.data if direction == "forward" else blob.diff).ravel()
            yield (direction, names[index], 0, 0), values[:: (values.size // SAMPLE) | 1]


def net_results(net, job):
    for result in run_pass(net, job, "forward"):
        yield result
    for name, blob in net.blobs.items():
        yield ("blob", name, 0, 0), blob.data
    for result in parameters(net, "param", "data", only=[native(n) for n in job.get("state", ())]):
        yield result
    if job.get("backward"):
        for name, recipe in items(job, "diffs"):
            fill(net.blobs[name].diff, recipe)
        for result in run_pass(net, job, "backward"):
            yield result
        for name, blob in net.blobs.items():
            yield ("diff", name, 0, 0), blob.diff
        for result in parameters(net, "param_diff", "diff"):
            yield result


def solver_results(solver, job):
    net = solver.net
    for step in range(1, job["steps"] + 1):
        fill_inputs(net, job)
        solver.step(1)
        weights = net.blob_loss_weights.items()
        loss = sum(weight * float(net.blobs[name].data.sum()) for name, weight in weights if weight)
        yield ("loss", "loss", 0, step), np.array(loss)
        for name in job.get("kinks", ()):
            yield ("kink", name, 0, step), net.blobs[native(name)].data
        if job.get("backward"):
            for result in parameters(net, "update", "diff", step):
                yield result
        for result in parameters(net, "param", "data", step):
            yield result


def write(folder, name, text):
    path = os.path.join(folder, name)
    with open(path, "wb") as file:
        file.write(text.encode("utf-8", "replace"))
    return path


def build(caffe, job):
    """The job's net or solver, ready to run."""
    reseed = getattr(caffe, "set_random_seed", lambda seed: None)  # absent before 2016
    folder = tempfile.mkdtemp()
    try:
        reseed(job["seed"])
        path = write(folder, "net.prototxt", job["net"])
        if job.get("solver"):
            text = job["solver"] + "\ntrain_net: " + json.dumps(path, ensure_ascii=False)
            built = caffe.get_solver(write(folder, "solver.prototxt", text))
        elif job.get("level") or job.get("stages"):
            stages = [native(stage) for stage in job["stages"]]
            built = caffe.Net(path, getattr(caffe, job["phase"]), job["level"], stages)
        else:
            built = caffe.Net(path, getattr(caffe, job["phase"]))
    finally:
        shutil.rmtree(folder)
    prepare(built.net if job.get("solver") else built, job)
    reseed(job["seed"])  # Dropout then agrees even where two builds' fillers do not.
    return built


def results(built, job):
    """Yield each result's name and values, which are valid until the next is asked for."""
    return (solver_results if job.get("solver") else net_results)(built, job)


def checksum(path):
    total = 0
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            total = zlib.crc32(block, total)
    return total & 0xFFFFFFFF


def encode(value):
    """JSON in plain ASCII, with arrays as float32."""

    def pack(array):
        data = base64.b64encode(array.astype("<f4").tobytes())
        return {"float32 array": [array.shape, data.decode("ascii")]}

    return json.dumps(value, default=pack, sort_keys=True)


def decode(text):
    def unpack(fields):
        if "float32 array" not in fields:
            return fields
        shape, data = fields["float32 array"]
        return np.frombuffer(base64.b64decode(data), "<f4").reshape(shape)

    return json.loads(text, object_hook=unpack)


def record(caffe, job, path):
    """Write a zip of numbered .npy files, and last an index of them."""
    index = {"format": FORMAT, "job": job, "names": []}
    index["checksums"] = [checksum(weights) for weights in job.get("weights", ())]
    archive = zipfile.ZipFile(path + ".partial", "w", allowZip64=True)
    for name, values in results(build(caffe, job), job):
        data = io.BytesIO()
        np.save(data, values)
        archive.writestr("%d.npy" % len(index["names"]), data.getvalue())
        index["names"].append(name)
    archive.writestr("index.json", encode(index))
    archive.close()
    os.rename(path + ".partial", path)


def main(arguments):
    jobs = decode(JOBS)
    if not arguments or arguments[0].startswith("-"):
        sys.exit(__doc__)
    if os.path.exists(arguments[0]):
        sys.exit("%s exists already. Remove it, or choose another name." % arguments[0])
    import caffe

    if caffe.Net.__module__.startswith("minicaffe"):
        sys.exit("`import caffe` gives minicaffe there, so there is nothing to compare with")
    caffe.set_mode_cpu()
    for number, job in enumerate(jobs):
        if job.get("weights") and arguments[1:]:
            job["weights"] = arguments[1:]
        record(caffe, job, arguments[0] + (".%d" % number if number else ""))


if __name__ == "__main__":
    main(sys.argv[1:])
