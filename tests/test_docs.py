"""The manual's examples run, and its flags and links exist."""

import dataclasses
import importlib
import json
import re
import runpy
import shlex
import signal
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from experiments import cli, export
from experiments.common import interrupts
from experiments.datasets.demo import load_demo

ROOT = Path(__file__).parent.parent
PAGES = {page: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def commands_in(code):
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines())
    return [words for words in lines if words[:1] == ["offgate"]]


def examples():
    """Each Python block. One that names its file comes with the commands of the next block."""
    for page, text in PAGES.items():
        blocks = BLOCK.findall(text)
        for index, (language, code) in enumerate(blocks):
            if language == "python" and not code.startswith("# device.py"):  # In test_device_kit.
                named = re.match(r"# (\w+)\.py\n", code)
                name = named[1] if named else f"{page.stem}_{index}"
                uses = commands_in(blocks[index + 1][1]) if named else []
                yield pytest.param(name, code, uses, id=name)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The files that the examples speak of."""
    folder, rng = tmp_path_factory.mktemp("manual"), np.random.default_rng(0)
    (folder / "DIR").mkdir()
    for index, image in enumerate(load_demo().test.sample(6, 0).images):
        Image.fromarray(image).save(folder / "DIR" / f"{index}.png")
    Image.fromarray(image).save(folder / "photo.png")
    scores = rng.normal(size=(400, 10))
    np.save(folder / "scores.npy", scores)
    np.save(folder / "labels.npy", (scores + rng.gumbel(size=scores.shape)).argmax(axis=1))
    export.run(export.Config(detector="cifar100-lite", out=folder / "edge"))
    return folder


def label_left_the_top_five(names, printed, rows):
    logits = np.asarray(jax.jit(names["model"])(names["attacked"].images))
    return (np.argsort(-logits)[:, :5] != names["labels"][:, None]).all()


DOES_WHAT_IT_SAYS = {
    "my_attack": label_left_the_top_five,
    "my_gate": lambda names, printed, rows: (
        printed[1] == pytest.approx(0.3, abs=0.05)
        and rows[0]["gate"] == "free_energy"
        and rows[1]["clean_offload"] < rows[1]["attacked_offload"] == 1
    ),
    "my_noisy_gate": lambda names, printed, rows: (
        rows[0]["stop"] == "full_budget" and rows[0]["clean_offload"] < rows[0]["attacked_offload"]
    ),
    "my_squeezer": lambda names, printed, rows: rows[0]["adaptive"] and rows[0]["success"] == 1,
    "my_screen": lambda names, printed, rows: rows[0]["success"] > 0.8,
    "my_detector": lambda names, printed, rows: (
        printed[0] > 0.95 and rows[0]["macs"] == 2 * (28 * 28 * 75 + 1)
    ),
    "my_dataflow": lambda names, printed, rows: (
        rows[0]["detection_energy_pj"] == pytest.approx(printed[0], rel=1e-5)
    ),
    "my_policy": lambda names, printed, rows: (
        (rows[0]["refused_trusted"], round(rows[0]["refused_anonymous"], 2)) == (0, 0.5)
    ),
    "my_repeats": lambda names, printed, rows: (
        [row["refused_attacker"] > 0.9 for row in rows if "my_repeats" in row["policy"]][:4]
        == [True] * 4
    ),
    "defences_1": lambda names, printed, rows: printed[0] == pytest.approx(0.5, abs=0.021),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize(("name", "code", "uses"), list(examples()))
def test_an_example_is_short_and_runs(name, code, uses, workspace, monkeypatch, capsys):
    assert len(code.splitlines()) <= 25
    (workspace / f"{name}.py").write_text(code)
    monkeypatch.chdir(workspace)
    monkeypatch.syspath_prepend(workspace)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(interrupts, "unwind_then_end", lambda name: None)
    names = runpy.run_path(f"{name}.py", run_name="__main__")
    printed, rows = capsys.readouterr().out, []
    assert not re.search(r"\bnan\b", printed)
    for index, words in enumerate(uses):
        monkeypatch.setattr("sys.argv", [*words, f"--out={name}-{index}"])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        assert not ended.value.code
        rows += json.loads(Path(f"{name}-{index}", "results.json").read_text())["rows"]
    if name in DOES_WHAT_IT_SAYS:
        numbers = [float(each) for each in re.findall(r"-?[\d.]+(?:e\S\d+)?", printed)]
        assert DOES_WHAT_IT_SAYS[name](names, numbers, rows)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_flag_exists(page):
    def flags_of(commands):
        configs = (importlib.import_module(f"experiments.{name}").Config for name in commands)
        return {"help", "verbosity"} | {
            f.name for each in configs for f in dataclasses.fields(each)
        }

    shell = [code for language, code in BLOCK.findall(PAGES[page]) if language == "sh"]
    quoted = re.findall(r"`((?:offgate |--)[^`\n]+)`", BLOCK.sub("", PAGES[page]))
    for words in [*commands_in("\n".join(shell)), *map(str.split, quoted)]:
        named = [word for word in words if word in cli.COMMANDS]
        assert named or words[0] != "offgate" or not re.match("[a-z]", words[1]), words
        used = {word[2:].partition("=")[0] for word in words if word.startswith("--")}
        assert used <= flags_of(named or cli.COMMANDS), words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", PAGES[page])):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", BLOCK.sub("", target.read_text()), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{path}#{anchor}"
