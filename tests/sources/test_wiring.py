"""Replacements and cuts, from the command and from a manifest through to the artifact."""

import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner

import runner
from runner.cli import main
from runner.manifest import load_manifests
from runner.results.markdown import to_markdown
from tests.sources.graphs import floats, write_model

X = floats(2, 3)
EDITS = {"edits": [{"node": "scaled", "input": 1, "value": 100}, {"node": "whole", "attribute": "to", "value": 6}]}
INLINE = """
  edits:
    - {node: scaled, input: 1, value: 1e2}
  operations:
    - {op_name: "/whole:node", param_target: attributes, param_name: to, values: 6}
    - {op_name: "/whole:node", param_target: outputs, param_name: whole, post_process_transpose_perm: [1, 0]}
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "edits.json").write_text(json.dumps(EDITS))
    text = "(float[2,3] x) => (float[2,3] y) { scaled = Mul(x, gain)  whole = Cast<to=1>(scaled)  y = Abs(whole) }"
    return write_model(tmp_path / "m.onnx", text, gain=np.float32(1))


def assert_edited_and_cut(folder):
    got = Interpreter(str(folder / "m_float32.tflite")).get_signature_runner()(x=X)
    np.testing.assert_array_equal(got["whole"], (X * 100).astype(np.int32), strict=True)


def test_the_command(model, tmp_path):
    flags = ["-o", tmp_path, "--replacement", tmp_path / "edits.json", "--cut-output", "whole"]
    result = CliRunner().invoke(main, list(map(str, ["convert", model, *flags])), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert result.output.count("was applied") == 2
    assert_edited_and_cut(tmp_path)


@pytest.mark.parametrize("replacement", [" edits.json\n", INLINE])
def test_a_manifest(model, tmp_path, replacement):
    (tmp_path / "m.yaml").write_text(f"source: m.onnx\ncut: {{outputs: [whole]}}\nreplacement:{replacement}")
    (entry,) = load_manifests([tmp_path / "m.yaml"])
    result = runner.convert(model, tmp_path, entry.options())
    assert result.status == "passed", result.error
    assert "under the same edits" in to_markdown([result])
    assert_edited_and_cut(tmp_path)
