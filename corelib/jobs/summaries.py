"""A result in a few lines, for a terminal or a panel."""

from collections.abc import Iterator, Mapping
from typing import Any

Record = Mapping[str, Any]


def summary_lines(record: Record) -> Iterator[str]:
    """`record` is the content of result.json."""
    if record["task"] in ("register", "import"):
        if record["task"] == "register":
            yield f"Registered in {record['seconds']['register']:.2f} s on {record['device']}; start: {record['init']}."
        if error := record.get("tre_mm"):
            yield (
                f"Landmark error: {error['mean']:.2f} mm mean, {error['max']:.2f} mm largest, "
                f"{error['before']:.2f} mm before ({record['landmarks']['used']} pairs)."
            )
    elif record["task"] == "train-registration":
        yield from _training_lines(record)
    elif record["task"] == "train-comparison":
        yield from _comparison_training_lines(record)
    elif record["task"] == "phases":
        yield from _phases_lines(record)
    elif record["task"] == "accumulate":
        yield f"Added up {len(record['doses'])} doses on phase {record['reference']}."
        yield f"The largest dose is {record['max_dose']:.4g}."
        yield from (f"{row['name']}: D95 {row['d95']:.4g}, mean {row['mean']:.4g}." for row in record["structures"])
    elif record["task"] == "batch":
        yield from _batch_lines(record["pairs"])
    elif record["task"] == "compare":
        for image, score in zip(record["inputs"]["images"], record["scores"], strict=True):
            yield f"{image['name']}: {score:+.4g}"
    else:
        yield f"Tuned in {record['seconds']['tune']:.0f} s on {record['device']}."
        for lung, tuning in (record.get("lungs") or {record["lung"]: record["tuning"]}).items():
            yield from (f"{lung.title()} lung: {line}" if lung else line for line in _tuning_lines(tuning))
    if "jacobian" in record:
        yield f"Folded voxels: {record['jacobian']['folded_voxels']:,}."
    if "quality" in record:
        figures = headline(record)
        yield (
            f"Quality checks: {figures['passed_checks']} passed, {figures['unmeasured_checks']} not measured; "
            f"failed: {figures['failed_checks'] or 'none'}."
        )


def headline(record: Record) -> dict[str, Any]:
    """A registration's row in a table of many."""
    checks = record["quality"]["checks"]
    statuses = [check["status"] for check in checks.values()]
    return {
        "match_before": record["match"]["after_init"],
        "match": record["match"]["after"],
        "landmarks_before_mm": checks["landmarks_mm"]["before"],
        "dice_before": checks["dice"]["before"],
        **{name: check["after"] for name, check in checks.items()},
        "worst_structure": checks["dice"]["structure"],
        "passed_checks": statuses.count("passed"),
        "unmeasured_checks": statuses.count("not measured"),
        "failed_checks": ", ".join(name for name, check in checks.items() if check["status"] == "failed"),
    }


def _phases_lines(record: Record) -> Iterator[str]:
    yield f"Phases {', '.join(phase['name'] for phase in record['phases'])}, registered to {record['reference']}."
    if record["exhale"]:
        litres = {phase["name"]: phase["lung_litres"] for phase in record["phases"]}
        for end in ("exhale", "inhale"):
            yield f"{end.title()}: phase {record[end]}, with {litres[record[end]]:.2f} litres of lung."
    for row in record["structures"]:
        yield f"{row['name']} moves by {row['amplitude_mm']:.1f} mm; its envelope is {row['envelope_ml']:.1f} ml."


def _batch_lines(pairs: list[Record]) -> Iterator[str]:
    finished = [pair for pair in pairs if not pair["error"]]
    doubtful = sum(bool(pair["failed_checks"]) for pair in finished)
    yield f"{len(finished)} of {len(pairs)} pairs are finished, of which {doubtful} failed a quality check."
    yield from (f"Line {pair['line']} ({pair['name']}) failed: {pair['error']}" for pair in pairs if pair["error"])


def _training_lines(record: Record) -> Iterator[str]:
    yield (
        f"Trained in {record['seconds']['train'] / 60:.1f} min on {record['device']}; "
        f"the model is that of epoch {record['best_epoch']} of {record['settings']['epochs']}."
    )
    if not (test := record["test"]):
        yield "There are no test pairs, so the model was not tested."
        return
    if dice := test["dice"]:
        yield (
            f"Test Dice: {dice['network']['mean']:.3f}; with refinement {dice['refined']['mean']:.3f}; "
            f"after the start alone {dice['start']['mean']:.3f}."
        )
    yield f"Folded voxels: {test['folded_percent']['network']:.3f} %. Test pairs: {test['pairs']}."


def _comparison_training_lines(record: Record) -> Iterator[str]:
    folds = f", cross-validated in {len(record['folds'])} folds" if len(record["folds"]) > 1 else ""
    yield f"Trained in {record['seconds']['train'] / 60:.1f} min on {record['device']}{folds}."
    if test := record["test"]:
        yield f"In order: {_figure(test['accuracy'], '.1%')} of {test['pairs']} pairs of held-out subjects."
        yield f"AUC {_figure(test['auc'], '.3f')}; r {_figure(test['r'], '.3f')}."


def _figure(figure: Record, form: str) -> str:
    interval = " (95 %: {:{form}} to {:{form}})".format(*figure["interval"], form=form) if figure["interval"] else ""
    return "not measured" if figure["value"] is None else f"{figure['value']:{form}}{interval}"


def _tuning_lines(tuning: Record) -> Iterator[str]:
    best = tuning["best"]
    values = ", ".join(f"{name} {value:.4g}" for name, value in best["params"].items())
    yield f"Trial {best['trial']} of {tuning['trials']} was chosen: {values}."
    if tuning["held_out_mm"]:
        untuned = f"untuned {tuning['untuned_mm']['mean']:.2f} mm"
        yield f"Error at unseen landmarks: {_mm(tuning['held_out_mm'])}; {untuned}; gain {_mm(tuning['gain_mm'])}."
    else:
        yield (
            f"Error at the {tuning['points']} {tuning['objective']} that it was tuned on: {best['error_mm']:.2f} mm, "
            f"which is optimistic; untuned {tuning['untuned']['error_mm']:.2f} mm."
        )


def _mm(summary: Record) -> str:
    interval = " (95 %: {:.2f} to {:.2f})".format(*summary["interval"]) if summary["interval"] else ""
    return f"{summary['mean']:.2f} mm{interval}"
