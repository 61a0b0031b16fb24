import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

LIBRARIES = {"attacks", "hwmodel", "qes", "queueing"}
IMPURE = {"absl", "logging", "pathlib", "experiments"}


@pytest.mark.parametrize("name", sorted(LIBRARIES))
def test_a_library_imports_no_other_and_nothing_impure(name):
    package, imported = importlib.import_module(name), set()
    for path in Path(package.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    assert "jax" in imported
    assert not imported & (IMPURE | LIBRARIES - {name})
    assert all(hasattr(package, public) for public in package.__all__)


def test_the_list_of_commands_imports_nothing_slow():
    code = "import sys, experiments.cli as cli; cli.main(); sys.exit('numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "audit" in done.stdout
