"""Imports point one way, against the flow from formula to result."""

import ast
from pathlib import Path

import gllvmjax

BASICS = "garbage context_variables errors notifications ambiguity frames limits arrays linalg"
BASICS += " threads atomic control progress replicates compilation"
FLOW = "formula sparse sources families design model priors likelihood optimise fitting"
AFTER = "prediction quantities intervals health posterior storage plot results"
ENTRIES = "spirals api studies longitudinal community files __init__ __main__"
LAYERS = " ".join([BASICS, FLOW, AFTER, ENTRIES]).split()


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "gllvmjax":
            yield from ([node.module.split(".")[1]] if "." in node.module else [name.name for name in node.names])


def test_no_layer_imports_a_later_one():
    package = Path(gllvmjax.__file__).parent
    backwards = [
        (path.name, layer)
        for path in package.rglob("*.py")
        for layer in imported_layers(path)
        if LAYERS.index(layer) > LAYERS.index(path.relative_to(package).parts[0].removesuffix(".py"))
    ]
    assert backwards == []
