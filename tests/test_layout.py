"""The layers, the words and the flags hold together."""

import ast
import dataclasses
import importlib
import re
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import processes
import pytest
from simple_parsing.docstring import get_attribute_docstring

from experiments import cli
from experiments.common.flags import facts_of
from experiments.storage.source_code import PACKAGES

ROOT = Path(__file__).parent.parent
LIBRARIES = sorted(set(PACKAGES) - {"experiments", "threefry"})


def run(*command, cwd=ROOT):
    return processes.run(command, cwd=cwd)


def lint_imports(folder):
    return run(Path(sys.executable).parent / "lint-imports", "--no-cache", cwd=folder)


def config_of(command):
    return importlib.import_module(f"experiments.{command}").Config


def test_imports_keep_to_the_layers():
    done = lint_imports(ROOT)
    assert done.returncode == 0, done.stdout


def test_an_upward_import_inside_a_function_is_caught(tmp_path):
    for name in PACKAGES:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("weights"))
    shutil.copy(ROOT / ".importlinter", tmp_path)
    (tmp_path / "experiments/cloud/late.py").write_text("def f():\n import experiments.joint")
    done = lint_imports(tmp_path)
    assert done.returncode and "experiments.cloud.late -> experiments.joint" in done.stdout


@pytest.mark.parametrize("name", LIBRARIES)
def test_every_public_function_and_class_has_a_docstring_of_its_own(name):
    package = importlib.import_module(name)
    for public in package.__all__:
        value = getattr(package, public)
        if callable(value) and value.__module__.startswith(name):
            assert value.__doc__ and not value.__doc__.startswith(f"{public}("), public


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for path in (path for name in PACKAGES for path in (ROOT / name).rglob("*.py")):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                places[node.name].append(path)
    assert {name for name, paths in places.items() if len(paths) > 1} == {"Config"}


def test_the_list_of_commands_imports_nothing_slow():
    code = "import sys, experiments.cli as cli; cli.main(); sys.exit('numpy' in sys.modules)"
    done = run(sys.executable, "-c", code)
    assert done.returncode == 0 and "audit" in done.stdout


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_flag_has_help_that_agrees_with_its_facts(command):
    config = config_of(command)
    for name, facts in facts_of(config).items():
        text = get_attribute_docstring(config, name).docstring_below
        assert text, name
        assert facts.plugin or "module:name" not in text, name
        assert facts.path or not re.search(r"\b(path|file of|in a file|wrote)\b", text), name


def test_the_audits_help_has_every_flag_once_under_a_topic():
    printed = run(sys.executable, "-m", "experiments.audit", "--help").stdout
    _, *groups = re.findall(r"^(\S.*):\n((?:  .*\n)+)", printed, re.MULTILINE)
    flags = {topic: re.findall(r"^  --(\w+)", lines, re.MULTILINE) for topic, lines in groups}
    listed = sorted(name for names in flags.values() for name in names)
    assert listed == sorted(field.name for field in dataclasses.fields(config_of("audit")))
    assert max(map(len, flags.values())) <= 15 and "duty" in flags["The flood"]
