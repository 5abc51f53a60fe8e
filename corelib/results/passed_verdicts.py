"""A verdict as it is passed on: to what is made of several results, and to a reader."""

from collections.abc import Iterator, Mapping

from corelib.results.verdict import GRADES, Verdict


def worst_verdict(by_source: Mapping[str, Verdict | None]) -> Verdict | None:
    """Each sentence is led by the sources that say it, the worst first. A source named "" is the result itself.

    None where no source has a verdict, as results of earlier releases have not.
    """
    known = {source: verdict for source, verdict in by_source.items() if verdict}
    if not known:
        return None
    ranked = sorted(known.items(), key=lambda item: -GRADES.index(item[1]["grade"]))
    notes = {source: verdict["notes"] if verdict else ["It has no verdict."] for source, verdict in by_source.items()}
    reasons = {source: verdict["reasons"] for source, verdict in ranked}
    return Verdict(grade=ranked[0][1]["grade"], reasons=attributed(reasons), notes=attributed(notes))


def worst_of_phases(by_phase: Mapping[str, Verdict | None], reference: str) -> Verdict | None:
    """The reference's own field is zero, and cannot be wrong."""
    return worst_verdict({f"Phase {name}": verdict for name, verdict in by_phase.items() if name != reference})


def attributed(by_source: Mapping[str, list[str]]) -> list[str]:
    sources: dict[str, list[str]] = {}
    for source, sentences in by_source.items():
        for sentence in sentences:
            sources.setdefault(sentence, []).append(source)
    return [sentence if "" in names else f"{', '.join(names)}: {sentence}" for sentence, names in sources.items()]


def verdict_lines(verdict: Verdict | None) -> Iterator[str]:
    if verdict:
        yield f"Verdict: {verdict['grade']}."
        yield from (f"- {reason}" for reason in verdict["reasons"])
        yield from (f"Note: {note}" for note in verdict["notes"])
