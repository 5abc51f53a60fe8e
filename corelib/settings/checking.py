"""Holding a public function's arguments to its annotations, so that a wrong type is refused by name."""

import inspect
import os
import types
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

from corelib.errors import ChronoRegError
from corelib.settings.declaring import Option

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_WORDS: dict[Any, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    type(None): "None",
    os.PathLike: "a path",
    Callable: "a function",
    Mapping: "a dictionary",
}
_LISTS = (Sequence, Iterable, list, tuple)
_BY_NAME = {
    "HasArray": "an array",
    "Tensor": "a torch tensor",
    "Module": "a torch module",
    "NibabelImage": "a nibabel image",
    "SimpleITKImage": "a SimpleITK image",
    "SimpleITKTransform": "a SimpleITK transform",
    "TrainedModel": "a corelib.curriculum.Model",
    "Model": "a Model",
    "Range": "a Range",
    "Choice": "a Choice",
    "_Numbers": "an array of numbers",
}
_NEEDS_SPACING = "An array has no voxel size. Pass corelib.as_volume(array, spacing_mm=(x, y, z)) in its place."


class _Numbers:
    """It stands for NumPy's ArrayLike, whose members are private. Shape and content are for the function to check."""


def checked(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """`**keywords` are left to `check_options`. An `ArrayLike` is known only in an annotation that is kept as text."""
    parameters, hints = inspect.signature(function).parameters, dict[str, Any]()
    by_position = [name for name, one in parameters.items() if one.kind is one.POSITIONAL_OR_KEYWORD]

    @wraps(function)
    def checking(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        # Not sooner: a method's annotations may name its own class.
        if not hints:
            hints.update(_hints(function))
        for name, value in (*zip(by_position, arguments, strict=False), *keywords.items()):
            check(name, value, hints.get(name, Any))
        return function(*arguments, **keywords)

    return checking


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    hints = inspect.get_annotations(function, locals={"ArrayLike": _Numbers}, eval_str=True)
    return {name: hints.get(name, Any) for name in inspect.signature(function).parameters}


def check_options(values: Mapping[str, Any], declared: Mapping[str, Option]) -> None:
    """Settings check a number's range themselves."""
    for name, value in values.items():
        if name not in declared:
            raise ChronoRegError(f"There is no option {name!r}.", f"There are {', '.join(declared)}.")
        if not (option := declared[name]).range and not (value is None and not option.default):
            check(name, value, _hint_of(option))


def _hint_of(option: Option) -> Any:
    if option.kind is Path or option.takes_path:
        return str | os.PathLike[str]
    if get_origin(option.kind) is tuple:
        return _Numbers
    if get_origin(option.kind) is list:
        return str | float | Sequence[str | float] | Mapping[str | float, Any]
    # Labels, phases and series are named by numbers too.
    return str | float if option.kind is str and not option.choices else option.kind


def check(name: str, value: object, hint: Any) -> None:
    if _fits(value, hint):
        return
    taken = _described(hint)
    remedy = _NEEDS_SPACING if "nibabel image" in taken and hasattr(value, "__array__") else ""
    remedy = "read_cohort and read_visits make one from a table." if "each a corelib.CohortRow" in taken else remedy
    raise ChronoRegError(f"{name} must be {taken}, not {_found(value, _members(hint))}.", remedy)


def _members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def _fits(value: Any, hint: Any) -> bool:
    if len(members := _members(hint)) > 1:
        return any(_fits(value, member) for member in members)
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind is Any:
        return True
    if kind in (bool, int, float):
        is_number = hasattr(value, "__float__") and not getattr(value, "ndim", 0) and not isinstance(value, str)
        return is_number and (kind is float or (value in (0, 1) if kind is bool else value % 1 == 0))
    if kind is _Numbers:
        is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
        return is_array or (isinstance(value, Sequence) and not isinstance(value, str))
    if kind in _LISTS:
        if not isinstance(value, Collection) or getattr(value, "ndim", 1) == 0:
            # A generator's items are checked by who takes them.
            return kind is Iterable and hasattr(value, "__next__")
        return not isinstance(value, str | bytes | Mapping) and all(_fits(item, parts[0]) for item in value)
    if kind is Mapping:
        return isinstance(value, Mapping) and all(all(map(_fits, item, parts)) for item in value.items())
    # torch.fx traces a network with stand-ins for its tensors.
    return isinstance(value, kind) or (kind.__name__ == "Tensor" and hasattr(value, "__torch_function__"))


def _described(hint: Any) -> str:
    members = _members(hint)
    words = list(dict.fromkeys(_word(one) for one in members if not (one is str and os.PathLike[str] in members)))
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _word(hint: Any) -> str:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in _LISTS:
        return "a list" if parts[0] is Any else f"a list (each {_described(parts[0])})"
    if kind is Mapping and parts[1] is not Any:
        return f"a dictionary (each value {_described(parts[1])})"
    return _WORDS.get(kind) or _BY_NAME.get(kind.__name__) or f"a corelib.{kind.__name__}"


def _found(value: Any, members: Sequence[Any]) -> str:
    if value is None or isinstance(value, str | int | float):
        return repr(value)[:80]
    word = type(value).__name__
    for member in members if isinstance(value, list | tuple) else ():
        if get_origin(member) in _LISTS:
            odd = next(item for item in value if not _fits(item, get_args(member)[0]))
            return f"a {word} that holds {_found(odd, ())}"
    return word
