"""Flags that name the user's own objects. tests/test_docs.py runs one of each kind."""

import pytest

import qes
from experiments import attack, calibrate, energy

EVEN = qes.Architecture((3, 4), kernel=2)


@pytest.mark.parametrize(
    ("command", "flags", "cause"),
    [
        (attack, {"attack": "no_such_module:f"}, "cannot import --attack=no_such_module:f"),
        (attack, {"gate": "math:no_such_name"}, "cannot import --gate=math:no_such_name"),
        (calibrate, {"scores": "", "gate": "math:pi"}, "of type float, and no function"),
        (energy, {"detector": "math:sqrt"}, "and no Architecture"),
        (energy, {"detector": "test_plugins:EVEN"}, "the kernel of --detector"),
        (energy, {"dataflow": "no_such_module:f"}, "cannot import --dataflow"),
        (energy, {"grid": "dataflow=sideways"}, "dataflow must be one of"),
    ],
)
def test_what_cannot_be_plugged_in_is_named(command, flags, cause):
    with pytest.raises(ValueError, match=cause):
        command.run(command.Config(**flags))
