"""Write a detector, and the calibrated gate with its ration, as ONNX for onnxruntime alone.

Example: offgate export --detector=cifar100-lite --plan=audit/plan.toml --out=edge
"""

import dataclasses
import importlib.util

import attacks
import queueing
from experiments import classifiers, command, detectors
from experiments.classifiers.outputs import KINDS
from experiments.common.checks import check_choice
from experiments.common.flags import flag
from experiments.common.rows import Row, row
from experiments.common.tables import Column, listing
from experiments.storage.results import Result

FILE_NAME, GATE_FILE_NAME = "detector.onnx", "gate.onnx"
_COLUMNS = (
    Column("File", "file"),
    Column("Bytes", "bytes", ","),
    Column("Bits", "bits"),
    Column("Exits", "exits"),
    Column("Side of the images that set its boundaries", "image_size"),
    Column("Multiplications at that size, all layers", "macs", ","),
    Column("Gate", "gate"),
    Column("It takes", "output_kind"),
    Column("Threshold", "threshold", ".4g"),
    Column("Temperature", "temperature", ".4g"),
    Column("Ration", "ration", "g"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(command.PlannedConfig):
    """Flags of offgate export."""

    detector: str = flag("cifar100-d1", path=True)
    """cifar100-d1, cifar100-lite, or what train_detector wrote."""
    gate: str = "margin"
    """The gate to export: margin, max_softmax or entropy."""
    threshold: float | None = flag(None, 0)
    """Its threshold. Without it, an audit's --plan or a --model, no gate is exported."""
    temperature: float | None = flag(None, *attacks.TEMPERATURE_BOUNDS)
    """The number by which it divides the logits. By default 1, or that of --model."""
    model: str | None = flag(None, path=True)
    """A shipped name or a trained model's path, whose own threshold and temperature to take."""
    output_kind: str = "logits"
    """What the edge model gives to the gate: logits or probabilities."""
    ration: float | None = flag(None, 0, 1)
    """The share of its requests that a device may offload. By default all."""
    ration_depth: float = flag(queueing.Ration._field_defaults["depth"], 1, 1e6)
    """The offloads that it can save up."""


@command.command
def run(config: Config) -> Result:
    """Writes detector.onnx and, given a threshold, gate.onnx. There is a row for each file."""
    stored, gate = detectors.load(config.detector), _gate(config)
    if importlib.util.find_spec("onnx") is None:
        raise ValueError("exporting needs the onnx package: pip install onnx")
    from experiments.classifiers.gate_export import gate_to_onnx
    from experiments.detectors.onnx_export import to_onnx

    shape = stored.detector.architecture
    files = {FILE_NAME: to_onnx(stored.detector).SerializeToString()}
    about: list[Row] = [
        row(
            bits=stored.detector.bits,
            parameters=shape.parameters,
            exits=len(shape.layers),
            image_size=stored.image_size,
            macs=sum(shape.macs(stored.image_size)),
        )
    ]
    notes = ["There is no gate.onnx: pass --threshold, --model or an audit's --plan for one."]
    if gate is not None:
        ration = queueing.Ration(1 if config.ration is None else config.ration, config.ration_depth)
        files[GATE_FILE_NAME] = gate_to_onnx(gate, ration, config.output_kind).SerializeToString()
        numbers = {"threshold": gate.threshold, "temperature": gate.temperature}
        about.append(
            row(numbers, gate=gate.name, output_kind=config.output_kind, ration=config.ration)
        )
        notes = []
    rows = [
        {"file": name, "bytes": len(content)} | figures
        for (name, content), figures in zip(files.items(), about, strict=True)
    ]
    return Result(rows, [*(listing(each, *_COLUMNS) for each in rows), *notes], files)


def _gate(config: Config) -> attacks.Gate | None:
    """The gate that the flags describe, or None if they give it no threshold."""
    check_choice("--gate", config.gate, attacks.GATES)
    check_choice("--output_kind", config.output_kind, KINDS)
    threshold, temperature = config.threshold, config.temperature
    if config.model is not None:
        model = classifiers.load(config.model)
        threshold = model.thresholds.get(config.gate) if threshold is None else threshold
        temperature = temperature or model.temperature
    if threshold is None:
        if (config.model, config.temperature, config.ration) != (None, None, None):
            raise ValueError(f"the {config.gate} gate has no threshold; pass --threshold")
        return None
    return attacks.Gate(config.gate, float(threshold), float(temperature or 1))


if __name__ == "__main__":
    command.launch(Config, run)
