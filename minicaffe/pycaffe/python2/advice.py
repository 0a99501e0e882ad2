"""Recognising the failures of Python 2 source that was valid Python 3, and so ran as that."""

from minicaffe.pycaffe.python2 import loading, methods, modules, namespace


def advice(error: BaseException) -> str:
    """A sentence if the program missed an old name, or had a float for a whole number."""
    known = {*namespace.BUILTINS, *modules.RENAMED, *methods.NAMES}
    is_float = isinstance(error, TypeError | IndexError) and "integer" in str(error)
    is_view = isinstance(error, TypeError) and "not subscriptable" in str(error)
    if loading.FINDER.everywhere or not (is_float or is_view or getattr(error, "name", 0) in known):
        return ""
    return "If this code is Python 2, put --python2 right after the command's name."
