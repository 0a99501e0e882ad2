"""Passes as programs: tracing layers into operations, improving those, and running them."""

from minicaffe.program.run import Call, Pass
from minicaffe.program.trace import Tracer

__all__ = ["Call", "Pass", "Tracer"]
