"""What `import caffe` finds in a process that `multiprocessing` has spawned.

Such a process inherits `sys.path`, where `install_as_caffe` puts this folder, and nothing else.
"""

from importlib import import_module

from minicaffe.pycaffe.alias import install_as_caffe

install_as_caffe()
import_module("caffe")  # Takes this module's place in sys.modules.
