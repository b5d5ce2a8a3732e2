import ast
from graphlib import TopologicalSorter
from pathlib import Path

import rankmesh


def siblings_imported_by(path):
    """Inside functions and under TYPE_CHECKING too, which is where circles hide."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level == 1:
            yield from [node.module] if node.module else (name.name for name in node.names)


def test_the_package_has_no_import_circle():
    modules = Path(rankmesh.__path__[0]).glob("*.py")
    imports = {path.stem: set(siblings_imported_by(path)) for path in modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("_group") < order.index("_collection") < order.index("__init__")
