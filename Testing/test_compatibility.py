"""The public names, parameters and options of the first release keep working. More may be added.

stored/interface-1.json was read off commit 580a40d. Never regenerate it. Its signatures spell out the keywords that
`**settings` and `**columns` took. slicer_host/test_compatibility.py holds the logic classes to it.
"""

import enum
import importlib
import inspect
import json
import re
import typing
from inspect import Parameter
from pathlib import Path

import numpy as np
import pytest
import typer

import corelib
import corelib.cli

INTERFACE = json.loads((Path(__file__).parent / "stored/interface-1.json").read_text(encoding="utf-8"))
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# Changed on purpose. The old value is still a choice, and means what it did.
NEW_DEFAULTS = {"intensities": "auto"}


def parameters_of(signature):
    """From a stored text, such as "(path, *, grid=None)"."""
    return inspect.signature(eval(f"lambda {signature[1:-1]}: None", {})).parameters


def defaults_of(signature):
    return {name: one.default for name, one in parameters_of(signature).items() if one.default is not Parameter.empty}


def assert_takes_the_same_calls(function, signature):
    """Returns the keywords that it leaves to `**options`, which only a call can prove."""
    then, now = parameters_of(signature), dict(inspect.signature(function).parameters)
    now.pop("self", None)
    by_position = [[name for name, one in each.items() if one.kind in POSITIONAL] for each in (then, now)]
    assert by_position[1][: len(by_position[0])] == by_position[0]
    required = {name for name, one in now.items() if one.default is Parameter.empty and one.kind not in VARIADIC}
    assert required <= set(then)
    named = [name for name in then if name in now]
    assert [repr((name, now[name].kind, now[name].default)) for name in named] == [
        repr((name, then[name].kind, then[name].default)) for name in named
    ]
    unnamed = [name for name in then if name not in now]
    if not any(one.kind is Parameter.VAR_KEYWORD for one in now.values()):
        assert unnamed == []
    return unnamed


def public(path):
    package, name = path.rsplit(".", 1)
    return getattr(importlib.import_module(package), name)


@pytest.mark.parametrize("package", INTERFACE["names"])
def test_each_package_still_exports_its_names(package):
    module, names = importlib.import_module(package), INTERFACE["names"][package].split()
    assert [name for name in names if name not in module.__all__ or not hasattr(module, name)] == []


def test_the_error_is_still_a_value_error():
    assert issubclass(corelib.ChronoRegError, ValueError)


@pytest.mark.parametrize("path", INTERFACE["members"])
def test_each_class_still_has_its_members(path):
    kind = public(path)
    present = {*dir(kind), *(name for base in kind.__mro__ for name in inspect.get_annotations(base))}
    assert [name for name in INTERFACE["members"][path].split() if name not in present] == []


@pytest.mark.parametrize("path", INTERFACE["signatures"])
def test_each_function_class_and_method_keeps_its_parameters(path):
    owner, _, method = path.partition(":")
    function = getattr(public(owner), method) if method else public(owner)
    unnamed = assert_takes_the_same_calls(function, INTERFACE["signatures"][path])
    assert not unnamed or path in CALLS, "It takes **options now. Add a call of it to CALLS."


def blob(radius, *, dimensions=3, side=16):
    distances = np.linalg.norm(np.indices([side] * dimensions).T - side / 2, axis=-1)
    grid = corelib.Grid(shape=distances.shape, spacing_mm=[2] * dimensions)
    return corelib.Volume((100 / (1 + np.exp(distances - radius))).astype(np.float32), grid)


def table_in(folder):
    folder.mkdir()
    for name in "abcd":
        corelib.write_volume(blob(4), folder / f"{name}.nrrd")
    (folder / "table.csv").write_text("subject,time,image\n1,0,a.nrrd\n1,1,b.nrrd\n2,0,c.nrrd\n2,3,d.nrrd\n")
    return folder / "table.csv"


def rows_read(rows):
    return [(row.subject, row.label, row.split, row.group, row.time, row.target, row.measure) for row in rows]


def registering(folder, **options):
    result = corelib.register(blob(4), blob(5), **options)
    return result.params, result.init, result.device, result.field.vectors_mm.tobytes()


def tuning(folder, **options):
    points = corelib.Landmarks([[16, 16, 10], [16, 10, 16], [10, 16, 16]])
    result = corelib.tune(
        blob(4), blob(5), **options | {"evaluations": 3, "fixed_landmarks": points, "moving_landmarks": points}
    )
    return [(trial.params, trial.error_mm) for trial in result.trials], result.objective, result.init, result.device


def minimising(folder, **options):
    space = {"x": corelib.tuning.Range(-1, 1)}
    return [trial.params for trial in corelib.tuning.minimise(lambda params: params["x"], space, **options).trials]


def training_registration(folder, **options):
    splits = ("train", "train", "val", "val")
    rows = [corelib.CohortRow(subject=str(k), image=blob(3 + k / 2), split=split) for k, split in enumerate(splits)]
    return corelib.curriculum.train(rows, folder, **options | {"epochs": 1}).model.description["settings"]


def training_comparison(folder, **options):
    rows = [
        corelib.CohortRow(subject=str(k), image=blob(2 + k / 5 + time, dimensions=2), time=time, split=split)
        for k, split in enumerate(("train", "train", "val", "test"))
        for time in (0, 1)
    ]
    settings = corelib.longitudinal.train(rows, folder, **options | {"epochs": 1}).model.description["settings"]
    assert {name: settings.pop(name) for name in NEW_DEFAULTS} == {
        name: options.get(name, default) for name, default in NEW_DEFAULTS.items()
    }
    return settings


CALLS = {
    "corelib.read_cohort": lambda folder, **options: rows_read(corelib.read_cohort(table_in(folder), **options)),
    "corelib.read_visits": lambda folder, **options: rows_read(corelib.read_visits(table_in(folder), **options)),
    "corelib.register": registering,
    "corelib.tune": tuning,
    "corelib.tuning.minimise": minimising,
    "corelib.curriculum.train": training_registration,
    "corelib.longitudinal.train": training_comparison,
}


@pytest.mark.parametrize("path", CALLS)
def test_a_call_with_every_old_default_equals_one_with_none(path, tmp_path):
    call, defaults = CALLS[path], defaults_of(INTERFACE["signatures"][path])
    assert call(tmp_path / "spelled", **defaults) == call(tmp_path / "plain")
    # Otherwise, a keyword that it has forgotten could pass.
    with pytest.raises((TypeError, corelib.ChronoRegError), match="no_such_option"):
        call(tmp_path / "unknown", no_such_option=1)


def leaves(annotation):
    """The types, or the literal values, in an annotation such as `list[str] | None`."""
    if typing.get_origin(annotation) is typing.Annotated:
        return leaves(annotation.__origin__)
    if isinstance(annotation, enum.EnumMeta):
        return [member.value for member in annotation]
    if parts := typing.get_args(annotation):
        return [leaf for part in parts for leaf in leaves(part)]
    return [] if annotation is type(None) else [annotation]


def described(parameter, command):
    """What a user can tell of an argument or option. Keys with their usual values are left out."""
    found = leaves(inspect.signature(command.callback, eval_str=True).parameters[parameter.name].annotation)
    shown = parameter.metavar.split("|") if re.fullmatch(r"[a-z0-9-]+(\|[\w-]+)+", parameter.metavar or "") else []
    default = getattr(parameter.default, "value", parameter.default)
    facts = {
        "type": " ".join(dict.fromkeys((leaf if isinstance(leaf, type) else type(leaf)).__name__ for leaf in found)),
        "values": 0 if getattr(parameter, "is_flag", False) else parameter.nargs,
        "repeatable": parameter.multiple,
        "required": parameter.required,
        "choices": [str(leaf) for leaf in found if not isinstance(leaf, type)] or shown,
        "default": str(default) if isinstance(default, Path) else None if default in ((), []) else default,
    }
    usual = {"values": 1, "repeatable": False, "required": False, "choices": [], "default": None}
    return {key: value for key, value in facts.items() if key not in usual or value != usual[key]}


def command_named(words):
    command = typer.main.get_command(corelib.cli.app)
    for word in words.split()[1:]:
        command = command.commands[word]
    return command


def assert_is_as_before(now, then, name):
    now = dict(now)
    if "choices" in then:
        now["choices"] = [choice for choice in then["choices"] if choice in now.get("choices", ())]
    assert {name: now} == {name: then}


@pytest.mark.parametrize("words", INTERFACE["commands"])
def test_each_command_keeps_its_arguments_in_order(words):
    command = command_named(words)
    then = {name: facts for name, facts in INTERFACE["commands"][words].items() if not name.startswith("-")}
    now = [described(one, command) for one in command.params if one.param_type_name == "argument"]
    assert len(now) >= len(then)
    for name, facts in zip(then, now, strict=False):
        assert_is_as_before(facts, then[name], name)
    assert [facts for facts in now[len(then) :] if "required" in facts] == []


@pytest.mark.parametrize("words", INTERFACE["commands"])
def test_each_command_keeps_its_options(words):
    command = command_named(words)
    then = {name: facts for name, facts in INTERFACE["commands"][words].items() if name.startswith("-")}
    options = [one for one in command.params if one.param_type_name == "option"]
    now = {spelling: one for one in options for spelling in one.opts}
    for name, facts in then.items():
        on, *off = name.split("/")
        assert on in now
        assert set(off) <= set(now[on].secondary_opts)
        changed = {"default": NEW_DEFAULTS[on[2:]]} if on[2:] in NEW_DEFAULTS else {}
        assert_is_as_before(described(now[on], command), facts | changed, name)
    assert [one.opts for one in options if one.required and not set(one.opts) & set(then)] == []
