"""Errors that `except cv2.error` catches."""

import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from minicaffe.errors import MinicaffeError

P = ParamSpec("P")
R = TypeVar("R")


@cache
def _both(ours: type[MinicaffeError], theirs: type[Exception]) -> type[MinicaffeError]:
    def pickled(error: Exception) -> tuple[object, ...]:
        return ours, error.args

    text = property(str)
    members = {"__module__": ours.__module__, "__reduce__": pickled, "msg": text, "err": text}
    return type(ours.__name__, (ours, theirs), members)


def raises_cv2_error(function: Callable[P, R]) -> Callable[P, R]:
    """If the program has imported OpenCV, make the function's errors `cv2.error`s as well."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except MinicaffeError as error:
            theirs = getattr(sys.modules.get("cv2"), "error", None)
            if not isinstance(theirs, type) or isinstance(error, theirs):
                raise
            kind: type = type(error)
            both = _both(kind, theirs)
            raise both(*error.args).with_traceback(error.__traceback__) from error.__cause__

    return guarded
