import csv
import functools
import importlib
import os
import sqlite3
import sys
import threading
import types

import jax
import numpy as np
import onnx
import pytest
import scipy.stats
import test_onnx
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sweeping import assert_same_rows

import queueing
from experiments import attack, audit, classifiers, detect, energy, simulate, sweep, sweeps
from experiments.command import Command
from experiments.common import checks
from experiments.sweeps import grids, grouping, tasks

SHORT = {"duration_s": 60, "policy": "deadline"}


def run(command="simulate", seeds=None, out=None, overwrite=False, dry_run=False, **flags):
    flags = SHORT | flags if command == "simulate" else flags
    config = {"seeds": seeds, "out": out, "overwrite": overwrite, "dry_run": dry_run}
    return sweep.run(sweep.Config(command=command, flags=flags, **config))


def to_run(**arguments):
    return run(dry_run=True, **arguments).rows[0]["to_run"]


@pytest.fixture
def compiled():
    """The names of the programs that XLA compiles."""
    names = []

    def note(event, duration_s, fun_name=None, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


def test_a_point_is_the_same_alone_and_its_interval_is_students():
    axes = {"policy": ["be_g", "deadline"], "requests_per_s": [0.5, 1.3], "capacity": [4, 64]}
    rows = run(seeds=3, **axes).rows
    for point, row in zip(sweeps.grid(**axes), rows, strict=True):
        assert row.items() >= (point | {"seeds": 3}).items()
        configs = (simulate.Config(**SHORT | point, seeds=1, seed=seed) for seed in range(3))
        alone = [simulate.run(config).rows[0] for config in configs]
        assert row["offloads"] == np.mean([each["offloads"] for each in alone])
        for key in ("p99_benign_ms", "mean_benign_ms", "refused_anonymous", "accuracy_benign"):
            values = [each[key] for each in alone]
            _, high = scipy.stats.ttest_1samp(values, 0).confidence_interval()
            assert row[key] == pytest.approx(np.mean(values), rel=1e-5)
            assert row[key] + row[f"{key}_ci95"] == pytest.approx(high, rel=1e-4)


def test_traced_axes_share_a_compilation_as_the_dry_run_says(compiled):
    traced = {"policy": "none,be", "requests_per_s": "1:3:1", "service_ms": [9, 20], "seeds": 2}
    flags = traced | {"duration_s": 777, "servers": [1, 2]}
    assert run(dry_run=True, **flags).rows == [{"points": 48, "to_run": 48, "compilations": 2}]
    jax.clear_caches()
    run(**flags)
    assert compiled.count("jit(run_batch)") == 2
    for duration_s in (50, 3000):  # Later commands share the program too.
        simulate.run(simulate.Config(policy="deadline", duration_s=duration_s, seeds=2))
    assert compiled.count("jit(run_batch)") == 2


@pytest.mark.parametrize(
    ("command", "fixed", "axes"),
    [
        ("energy", {}, {"bits": [4, 8], "dram_pj": [90.0, 180.0], "processing_elements": [8, 32]}),
        ("attack", {"gate": "margin"}, {"epsilon": ["2/255", "4/255"], "threshold": [0.3, 0.6]}),
    ],
)
def test_other_commands_compile_only_for_their_first_point(
    command, fixed, axes, compiled, photo_folder
):
    if command == "attack":
        fixed |= {"model": "cifar100-edge", "images": photo_folder / "rocket", "test_images": 8}
        fixed |= {"precision": "8bit"}
    assert run(command, dry_run=True, **fixed, **axes).rows[0]["compilations"] == 1
    module = {"energy": energy, "attack": attack}[command]
    last = module.run(module.Config(**fixed, **sweeps.grid(**axes)[-1], seed=1)).rows[0]
    compiled.clear()
    config = sweep.Config(command=command, flags=fixed | axes, seed=1)
    rows = sweep.run(config).rows
    assert not compiled
    assert_same_rows([{k: rows[-1].get(f"result_{k}", rows[-1][k]) for k in last}], [last])


@pytest.mark.parametrize(("name", "at_once"), [("attack", 2), ("measure", 1)])
def test_attacks_run_in_pairs_and_timings_alone(name, at_once, monkeypatch):
    monkeypatch.setattr(queueing, "cores", lambda: 8)
    together, threads = threading.Barrier(at_once, timeout=60), set()

    def point(config):
        together.wait()
        threads.add(threading.get_ident())
        return types.SimpleNamespace(rows=[{}])

    points = [grouping.Point(str(seed), {}, seed) for seed in range(6)]
    pending = grouping.pending(Command(name, attack.Config, point), points, cores=8)
    assert not any(done.error for _, (done,) in tasks.run_here(pending.tasks, tasks.Site()))
    assert len(threads) == at_once


def test_prices_are_flags_of_energy():
    cheap, dear = run("energy", dram_pj=[100, 300]).rows
    assert dear["dram_energy_pj"] == pytest.approx(3 * cheap["dram_energy_pj"])
    with pytest.raises(ValueError, match="is a board"):
        run("energy", dram_pj=100, platform="raspberry_pi_4")


def test_a_wider_grid_reuses_and_another_grid_is_refused(tmp_path):
    run(out=tmp_path, capacity=[4, 8], seeds=2)
    wider = {"capacity": [4, 8, 16], "edge_ms": [1.3, 2], "seeds": 3}  # 1.3 is the default.
    assert to_run(out=tmp_path, **wider) == 18 - 4
    assert_same_rows(run(out=tmp_path, **wider).rows, run(**wider).rows)
    before = (tmp_path / "results.json").read_bytes()
    with pytest.raises(FileExistsError, match="does not include"):
        run(out=tmp_path, capacity=4)
    assert (tmp_path / "results.json").read_bytes() == before
    assert len(run(out=tmp_path, capacity=4, overwrite=True).rows) == 1
    assert to_run(out=tmp_path, **wider) == 0


@pytest.mark.parametrize("earlier", ['{"command": "energy"}', "damaged", '{"command": "sweep"}'])
def test_a_result_that_is_no_whole_sweep_is_left_alone(earlier, tmp_path):
    (tmp_path / "results.json").write_text(earlier)
    with pytest.raises(FileExistsError, match="--overwrite"):
        run(out=tmp_path)


def test_a_changed_file_gives_new_rows_and_the_old_tables_are_kept(tmp_path):
    times, out = tmp_path / "times.csv", tmp_path / "out"
    times.write_text("service_ms\n10\n")
    (first,), stat = run(out=out, service_times=times).rows, times.stat()
    before = (out / "results.json").read_bytes()
    times.write_text("service_ms\n20\n")
    os.utime(times, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    (second,) = run(out=out, service_times=times).rows
    assert second["utilisation"] == pytest.approx(2 * first["utilisation"])
    assert [path.read_bytes() for path in out.glob("earlier-*/results.json")] == [before]


def test_a_changed_image_model_or_policy_changes_the_key(tmp_path, monkeypatch):
    def key(command, **settings):
        return sweeps.Sweep(Command.of(command), [settings], [0]).points[0].key

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images" / "cat").mkdir(parents=True)
    for name in ("loop", "other"):
        (tmp_path / "images" / "cat" / name).symlink_to(tmp_path / "images")
    keys = set()
    for content in ("one", "other"):
        (tmp_path / "images" / "cat" / "a.png").write_text(content)
        (tmp_path / "mine.py").write_text(f"# {content}")
        importlib.invalidate_caches()
        keys |= {key(detect, images=str(tmp_path / "images")), key(simulate, policy="mine:P")}
        (tmp_path / "resnet18").write_text(content)  # An architecture's name, and a model's.
        keys.add(key(attack, model="resnet18"))
        keys.add(key(audit, deployed_policy="mine:P"))
        keys.add(key(energy, grid="bits=4:8:4 dataflow=row_stationary,mine:f"))
        keys.add(key(energy, grid="detector=d1,resnet18"))
    assert len(keys) == 12 and key(simulate, policy="mine:P") in keys


def test_new_weights_beside_an_onnx_file_are_noticed(tmp_path):
    weights = {"w": np.eye(3, dtype="f"), "c": np.zeros(3, "f")}
    body = f"h = Identity(x) {test_onnx.HEAD}"
    path = test_onnx.save(tmp_path / "m.onnx", body, "1, 3, 32, 32", weights=weights)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin", size_threshold=0)

    def seen():
        logits = classifiers.load(path).logits(np.full((1, 32, 32, 3), 255, np.uint8))
        return sweeps.Sweep(Command.of(attack), [{"model": str(path)}], [0]).points[0].key, logits

    key, logits = seen()
    (2 * np.fromfile(tmp_path / "w.bin", "f")).tofile(tmp_path / "w.bin")
    new_key, new_logits = seen()
    assert new_key != key and logits.any() and np.allclose(new_logits, 2 * logits)


def test_a_policy_that_is_edited_after_its_import_is_not_reused(tmp_path, monkeypatch):
    def write(capacity):
        code = f"import queueing\ndef made(**_): return queueing.Policy({capacity})"
        (tmp_path / "edited_policy.py").write_text(code)

    monkeypatch.syspath_prepend(tmp_path)
    flags = {"policy": "edited_policy:made", "out": tmp_path / "out"}
    write(1)
    run(**flags)
    assert to_run(**flags) == 0
    write(64)
    run(**flags)  # This process still has the old one.
    assert to_run(**flags) == 1
    del sys.modules["edited_policy"]
    assert to_run(**flags) == 1


def test_a_policy_may_be_in_the_script_that_sweeps(monkeypatch):
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    script.Mine = queueing.Policy
    with pytest.raises(ValueError, match="no file for the module __main__"):
        to_run(policy="__main__:Mine")
    script.__file__ = __file__
    assert run(policy="__main__:Mine").rows[0]["offloads"] > 0


def test_an_input_that_changes_in_mid_sweep_stores_nothing(tmp_path):
    times = tmp_path / "times.csv"
    times.write_text("service_ms\n10\n")
    started = sweeps.Sweep(Command.of(simulate), [SHORT | {"service_times": str(times)}], [0])
    times.write_text("service_ms\n200\n")
    with sweeps.PointStore(None) as store:
        with pytest.raises(ValueError, match="changed during the run"):
            started.run(started.pending(store), store)
        assert not store.finished()


class Broken(queueing.Policy):
    def admits(self, state, arrival):
        raise KeyError("=<b>$no")


def test_failing_points_are_recorded_and_tried_again(tmp_path):
    flags = {"policy": ["none", f"{__name__}:Broken", "=$x^$"], "capacity": [0, 8]}
    result = run(out=tmp_path, **flags)
    errors = [row.get("error") for row in result.rows]
    assert errors[1] is None and errors[3] == "KeyError: '=<b>$no'"
    assert "--capacity" in errors[0] and "unknown policy" in errors[5]
    assert "5 of 6 points failed" in result.broken_limits[0] and to_run(out=tmp_path, **flags) == 5
    assert b"<b>" not in (tmp_path / "report.html").read_bytes()
    with (tmp_path / "points.csv").open() as file:
        assert list(csv.DictReader(file))[-1]["policy"] == "'=$x^$"
    with pytest.raises(ValueError, match="every point failed: --capacity"):
        run(capacity=[-1, 0])


def test_a_file_is_the_same_as_flags(tmp_path):
    file = tmp_path / "grid.toml"
    file.write_text(
        '\ufeffcommand = "simulate"\r\nseeds = 2\r\n\r\n[flags]\r\npolicy = ["be", "none"]\r\n'
        'duration_s = 9\r\ncapacity = "4:8:4"\r\n'
    )
    from_file = sweep.run(sweep.Config(file=file, flags={"duration_s": 60})).rows
    assert from_file == run(seeds=2, policy="be, none", capacity=np.array([4, 8])).rows


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"polcy": "be"}, "no flag --polcy; try --policy"),
        ({"capacity": "1.5"}, "whole numbers"),
        ({"duty": "a,b"}, "a,b,c or first:last:step"),
        ({"duty": []}, "no values"),
        ({"policy": "be,,none"}, "takes a value"),
        ({"capacity": "1:1000:1", "seeds": 1000}, "1,000,000 points, over the limit"),
        ({"capacity": "1:1e15:1"}, "over the limit"),
        ({"command": "calibrate"}, "needs --scores"),
        ({"command": "sweep"}, "the command must be one of"),
    ],
)
def test_a_mistake_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        run(**arguments)


def test_a_list_of_channels_is_one_value():
    flags = {
        "mean": "0.4,0.5,0.6",
        "epsilon": "1/255,0.03",
        "steps": "default,5",
        "oblivious": "no",
    }
    assert grids.parse_axes("attack", attack.Config, flags) == {
        "mean": ["0.4,0.5,0.6"],
        "epsilon": ["1/255", "0.03"],
        "steps": [None, 5],
        "oblivious": [False],
    }


@given(st.integers(-50, 50), st.integers(0, 40), st.integers(1, 30))
def test_a_range_of_hundredths_ends_on_its_last_value(first, steps, step):
    text = f"{first / 100}:{(first + steps * step) / 100}:{step / 100}"
    expected = [(first + n * step) / 100 for n in range(steps + 1)]
    assert checks.parse_numbers("--x", text, most=100).tolist() == expected


def test_a_damaged_or_newer_store_is_named(tmp_path):
    (tmp_path / "points.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(ValueError, match=r"points\.sqlite: .*delete it"):
        run(out=tmp_path)
    (tmp_path / "points.sqlite").unlink()
    sqlite3.connect(tmp_path / "points.sqlite").execute(
        "PRAGMA user_version = 2"
    ).connection.close()
    with pytest.raises(ValueError, match="has format 2"):
        run(out=tmp_path)


def test_a_function_is_called_once_for_each_point_and_input(monkeypatch):
    calls = []

    def square(x):
        calls.append(x)
        return {"y": np.float32(x * x / (str(x) != os.environ["BROKEN_POINT"]))}

    monkeypatch.setenv("BROKEN_POINT", "2")
    with pytest.raises(ValueError, match=r'ZeroDivisionError.*in square, at {"x": 2}'):
        sweeps.over(square, sweeps.grid(x=[1, 2, 3]), inputs=0)
    monkeypatch.setenv("BROKEN_POINT", "none")
    rows = sweeps.over(square, sweeps.grid(x=[1, 2, 3, 4]), inputs=0)
    assert rows == [{"x": x, "y": x * x} for x in (1, 2, 3, 4)] and calls == [1, 2, 3, 2, 4]
    sweeps.over(square, sweeps.grid(x=[1]), inputs=np.arange(3))
    assert calls[5:] == [1]
    twins = lambda: {"y": 1}, lambda: {"y": 2}
    assert [sweeps.over(each, [{}], inputs=0) for each in twins] == [[{"y": 1}], [{"y": 2}]]


class Cloud:
    def __init__(self, service_ms):
        self.service_ms = service_ms


def time_of(cloud):
    return {"ms": cloud.service_ms}


def through_inputs(ms):
    os.environ["SERVICE_MS"] = str(ms)  # The function hides what it reads, and `inputs` says it.
    return sweeps.over(lambda: {"ms": int(os.environ["SERVICE_MS"])}, [{}], inputs=Cloud(ms))


@pytest.mark.parametrize(
    "rows_for",
    [
        through_inputs,
        lambda ms: sweeps.over(functools.partial(time_of, Cloud(ms)), [{}]),
        lambda ms: sweeps.over(lambda: {"ms": ms}, [{}]),
        lambda ms: sweeps.over(time_of, [{"cloud": Cloud(ms)}]),
        lambda ms: sweeps.over(lambda x: {"ms": len(x)}, [{"x": np.zeros((ms, 120 // ms))}]),
    ],
)
def test_another_service_time_never_gets_an_earlier_ones_rows(rows_for, monkeypatch):
    monkeypatch.setenv("SERVICE_MS", "")
    assert [rows_for(ms)[0]["ms"] for ms in (10, 20, 30, 40, 10)] == [10, 20, 30, 40, 10]


def test_a_function_of_what_cannot_be_hashed_is_not_called():
    with pytest.raises(ValueError, match=r"cannot fingerprint a _thread\.lock"):
        sweeps.over(lambda: pytest.fail("called"), [{}], inputs=threading.Lock())


def test_rows_are_matched_over_seeds_by_their_text_and_order():
    def rows(seed):
        named = [("a", 1), ("a", 2), ("b", 3)]
        found = [{"seed": seed, "name": name, "n": n, "y": n + seed} for name, n in named]
        return found[2:] + found[:2] if seed else found

    merged = sweeps.over_seeds(rows(0) + rows(2), by=())
    assert [(row["name"], row["n"], row["y"]) for row in merged] == [
        ("a", 1, 2),
        ("a", 2, 3),
        ("b", 3, 4),
    ]
    assert merged[0].keys() == {"name", "n", "y", "y_ci95", "seeds"}
    assert merged[0]["y_ci95"] == pytest.approx(stats.t.ppf(0.975, df=1))


def test_each_accelerator_takes_points_of_its_own(monkeypatch):
    cpu = jax.devices("cpu")[0]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: [cpu, cpu])
    both = threading.Barrier(2, timeout=60)

    def work(site):
        both.wait()
        return [jax.config.jax_default_device]

    finished = tasks.run_here([tasks.Task([str(n)], work) for n in range(4)], tasks.Site())
    assert sorted((task.keys[0], used) for task, (used,) in finished) == [
        (str(n), cpu) for n in range(4)
    ]
