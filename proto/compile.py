"""Compile caffe.proto into the descriptor that the package loads. Needs the [test] extra."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
DESCRIPTOR = HERE.parent / "minicaffe" / "schema" / "caffe.binpb"


def compile_schema(target: Path) -> None:
    protoc = [sys.executable, "-m", "grpc_tools.protoc"]
    subprocess.run([*protoc, "-I.", f"-o{target}", "caffe.proto"], cwd=HERE, check=True)


if __name__ == "__main__":
    compile_schema(DESCRIPTOR)
