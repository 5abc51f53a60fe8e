"""A command from a task's declaration."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated, Any, get_origin

import typer

from corelib.cli.terminal import running
from corelib.results.names import REPORT_FILE
from corelib.results.records import BatchRecord, CohortRecord, CourseRecord, Record, SegmentationRecord
from corelib.settings.declaring import REQUIRED, Option
from corelib.settings.task import Task
from corelib.startup import hasten_process

_SOME_FAILED = 1


def command_of(task: Task) -> Callable[..., None]:
    def command(**values: Any) -> None:
        if task.hastened:
            given = [values[name] for name, option in task.options.items() if option.positional]
            hasten_process(*(path for own in given for path in (own if isinstance(own, list) else [own])))
        with running(getattr(task.result, "AFTER_INTERRUPT", Record.AFTER_INTERRUPT)) as progress:
            arguments = task.bind(**{name: _converted(name, option, values) for name, option in task.options.items()})
            result = task.load()(**arguments, progress=progress)
        if isinstance(task.result, str):
            typer.echo(task.result.format(result))
        elif result:
            typer.echo("\n".join([*result.summary(), f"Report: {values['out'] / REPORT_FILE}"]))
        if isinstance(result, BatchRecord | CohortRecord | CourseRecord | SegmentationRecord) and result.failed:
            raise typer.Exit(_SOME_FAILED)

    vars(command)["__signature__"] = Signature([_parameter(*item) for item in task.options.items()])
    return command


def _parameter(name: str, option: Option) -> Parameter:
    spelling = [] if option.negatable else [f"--{name.replace('_', '-')}"]
    info = (typer.Argument if option.positional else typer.Option)(*spelling, help=option.help, metavar=option.metavar)
    default = Parameter.empty if option.default is REQUIRED else None if option.default == () else option.default
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[option.kind, info])


def _converted(name: str, option: Option, values: dict[str, Any]) -> Any:
    value = values[name]
    if name == "params" and value:
        from corelib.io.params import read_params

        return read_params(value, values["preset"])
    if get_origin(option.kind) is list:
        return option.parse(",".join(value)) if option.parse and value else tuple(value or ())
    return value
