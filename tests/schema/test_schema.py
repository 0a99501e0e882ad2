import csv
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from minicaffe.schema import pb

SCRIPT = Path(__file__).parents[2] / "proto" / "compile.py"


def compiled(path=None):
    return FileDescriptorSet.FromString(
        (path or runpy.run_path(SCRIPT)["DESCRIPTOR"]).read_bytes()
    ).file[0]


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def test_the_compiled_schema_is_current(tmp_path):
    pytest.importorskip("grpc_tools")
    runpy.run_path(SCRIPT)["compile_schema"](tmp_path / "fresh")
    assert compiled(tmp_path / "fresh") == compiled(), "run: python proto/compile.py"


def test_the_stub_is_current():
    script = runpy.run_path(SCRIPT)
    fresh = script["stub_of"](script["DESCRIPTOR"])
    assert script["STUB"].read_text() == fresh, "run: python proto/compile.py"


def test_every_bvlc_field_is_as_in_caffe_and_ours_keep_clear(shared):
    fields = {(m.name, f.name): f for m in compiled().message_type for f in m.field}
    rows = table(shared / "caffe" / "fields.tsv")
    for row in rows:
        if row["label"] == "enum value":
            enum = pb.DESCRIPTOR.pool.FindEnumTypeByName(f"caffe.{row['scope']}")
            assert enum.values_by_name[row["name"]].number == int(row["number"])
            continue
        field = fields.pop((row["scope"], row["name"]))
        kind = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        assert field.number == int(row["number"])
        assert FieldDescriptorProto.Label.Name(field.label) == f"LABEL_{row['label'].upper()}"
        assert (field.type_name.removeprefix(".caffe.") or kind) == row["type"]
        assert field.options.packed == bool(row["packed"])
        assert field.HasField("default_value") == bool(row["default"])
        if kind == "float" and row["default"]:
            assert np.float32(field.default_value) == np.float32(row["default"])
        else:
            assert field.default_value == row["default"].strip('"')
    taken = {(row["scope"], int(row["number"])) for row in rows}
    forks = table(shared / "caffe" / "fork-fields.tsv")
    taken |= {(row["message"], int(row["number"])) for row in forks}
    bvlc = {row["scope"] for row in rows} - {"BlobProto"}  # whose raw fields are OpenCV's
    added = {(scope, field.number) for (scope, _), field in fields.items() if scope in bvlc}
    assert added and not added & taken


def test_it_looks_like_a_generated_module():
    assert (pb.TRAIN, pb.TEST, pb.Phase.Name(1)) == (0, 1, "TEST")
    assert pb.PoolingParameter.PoolMethod.Value("AVE") == pb.PoolingParameter.AVE == 1
    net = pb.NetParameter(name="n", layer=[{"name": "a"}])
    assert pickle.loads(pickle.dumps(net)) == net


def test_another_caffe_proto_can_be_loaded_beside_it():
    script = """
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from minicaffe.schema import read_net
field = {"name": "name", "number": 9, "type": "TYPE_STRING", "label": "LABEL_OPTIONAL"}
messages = [{"name": "NetParameter", "field": [field]}]
pool = descriptor_pool.Default()
pool.Add(descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe",
                                            message_type=messages))
theirs = message_factory.GetMessageClass(pool.FindMessageTypeByName("caffe.NetParameter"))
assert read_net(theirs(name="fork")).name == "fork"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
