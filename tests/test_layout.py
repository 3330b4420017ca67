"""The order of imports, counting those inside functions and those only for types."""

import ast
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for package in ("lzero_marl", "zoo")
    for file in (ROOT / package).rglob("*.py")
}
(LAYERS, *_) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
HEIGHT = {name.strip(): -i for i, layer in enumerate(LAYERS["layers"]) for name in layer.split("|")}


def imports(module):
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in FILES or name.endswith("._native") else node.module for name in inner)


def test_no_import_goes_in_a_circle():
    assert len(list(TopologicalSorter({module: set(imports(module)) for module in FILES}).static_order())) > len(FILES)


def test_a_folder_imports_only_those_below_it_and_only_the_upper_ones_reach_di_engine():
    for module in (name for name in FILES if name.startswith("lzero_marl.")):
        folder = module.split(".")[1]
        for name in imports(module):
            package, _, rest = name.partition(".")
            other = rest.partition(".")[0]
            assert package != "zoo" and (package != "ding" or HEIGHT[folder] >= HEIGHT["envs"]), (module, name)
            assert package != "lzero_marl" or other == folder or HEIGHT[other] < HEIGHT[folder], (module, name)


def test_few_modules_stand_at_the_top():
    assert len(list((ROOT / "lzero_marl").glob("*.py"))) <= 6
