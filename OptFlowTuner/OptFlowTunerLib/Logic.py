"""Registering and tuning nodes, without the panel."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from corelib.errors import ChronoRegError
from corelib.files import AnyPath
from corelib.settings.tuning import check_lung
from corelib.slicer_host import parameter_sets
from corelib.slicer_host.hierarchy import is_drawn_on, require_drawn_on, require_one_patient
from corelib.slicer_host.job import Job
from corelib.slicer_host.radiotherapy_logic import RadiotherapyLogic
from corelib.slicer_host.results import PairResult, SequenceResult


class OptFlowTunerLogic(RadiotherapyLogic):
    """Each job runs in a child process and adds new nodes. The inputs are never changed.

    from OptFlowTuner import OptFlowTunerLogic

    result = OptFlowTunerLogic().register(fixedNode, movingNode)
    movingNode.SetAndObserveTransformNodeID(result.transform.GetID())
    """

    _tuning: Job[PairResult] | None = None

    def register(self, fixed: Any, moving: Any, **options: Any) -> PairResult:
        """Takes the options of `startRegister`, and waits."""
        return self.startRegister(fixed, moving, **options).wait()

    def tune(self, fixed: Any, moving: Any, **options: Any) -> PairResult:
        """Takes the options of `startTune`, and waits."""
        return self.startTune(fixed, moving, **options).wait()

    def refine(self, fixed: Any, moving: Any, **options: Any) -> PairResult:
        """Takes the options of `startRefine`, and waits."""
        return self.startRefine(fixed, moving, **options).wait()

    def registerSequence(self, volumes: Any, **options: Any) -> SequenceResult:
        """Takes the options of `startRegisterSequence`, and waits."""
        return self.startRegisterSequence(volumes, **options).wait()

    def lastSequenceResult(self) -> SequenceResult | None:
        """The scene's latest registered sequence, also after it was saved and opened again."""
        return SequenceResult.stored(self.getParameterNode())

    def parameterSets(self) -> list[str]:
        return parameter_sets.set_names()

    def saveParameters(self, name: str, params: Mapping[str, Any], *, preset: str = "default") -> Path:
        """The preset's values with `params` in their place, as a file that --params takes. It replaces any so named."""
        return parameter_sets.save_set(name, params, preset)

    def deleteParameters(self, name: str) -> None:
        parameter_sets.delete_set(name)

    def startRegister(self, fixed: Any, moving: Any, **options: Any) -> Job[PairResult]:
        """The options are fixedLandmarks, movingLandmarks, fixedMask, movingMask, fixedStructures, movingStructures,
        fixedGuides, movingGuides, fixedGuideStructures, movingGuideStructures, slidingRegion, outputTransform,
        outputVolume, outputFolder, and the settings of `chronoreg register`, such as preset. `init`, `box` and
        `isocentre` may be nodes, and `params` a saved set's name or a file's path.
        """
        return self._startPair("register", {}, fixed=fixed, moving=moving, **options)

    def startRefine(self, fixed: Any, moving: Any, **options: Any) -> Job[PairResult]:
        """Mend the latest result's transform with guides. It takes the options of `startRegister`, but for `init`."""
        if not ((latest := self.lastResult()) and latest.transform):
            raise ChronoRegError("There is no transform to refine.", "Register first.")
        names = [latest.record["inputs"][role]["image"] for role in ("fixed", "moving")]
        if names != [f"'{node.GetName()}'" for node in (fixed, moving)]:
            raise ChronoRegError(
                f"The latest result is of {names[0]} and {names[1]}.", "Choose those, or register these first."
            )
        if not (options.get("fixedGuides") or options.get("fixedGuideStructures")):
            raise ChronoRegError("Refining needs guides.", "Place a pair of points where the result is off.")
        # With the moving volume already under it, the start is the identity.
        is_deformable = not latest.transform.IsLinear()
        return self.startRegister(fixed, moving, init=latest.transform, _keeps_start=is_deformable, **options)

    def startTune(self, fixed: Any, moving: Any, *, lung: str | None = None, **options: Any) -> Job[PairResult]:
        """It takes those nodes, and the settings of `chronoreg tune`. After a cancel, the same call resumes."""
        check_lung(lung)
        if self._tuning and self._tuning.running:
            raise ChronoRegError("OptFlowTuner is already tuning.", "Wait for that job, or cancel it.")
        job = OptFlowTunerLogic._tuning = self._startPair("tune", {"lung": lung}, fixed=fixed, moving=moving, **options)
        return job

    def startRegisterSequence(
        self,
        volumes: Any,
        *,
        reference: str | int | None = None,
        structures: Any = None,
        outputFolder: AnyPath | None = None,
        **options: Any,
    ) -> Job[SequenceResult]:
        """`volumes` is a sequence node or a list. `reference` is an index value, "inhale" or, by default, "exhale"."""
        # The command does not offer them, since a study's structures are not scored.
        unused = {name: options.pop(name) for name in ("min_dice", "max_volume_percent") if name in options}
        anySeries, otherPatient = (options.pop(name, False) for name in ("any_series", "other_patient"))
        request = self._request("phases", options)
        request["quality"] = replace(request["quality"], **unused)
        from corelib.io.phases import safe_names
        from corelib.slicer_host.exporting import Exports
        from corelib.slicer_host.phases import SequenceLoader
        from corelib.slicer_host.sequences import frames_of

        frames = frames_of(volumes)
        if len(frames.nodes) < 2:
            raise ChronoRegError("A sequence needs at least two volumes.")
        if frames.proxy and frames.proxy.GetParentTransformNode():
            raise ChronoRegError(
                f"'{frames.proxy.GetName()}' is under a transform, unlike its sequence.", "Take it out."
            )
        if not otherPatient:
            require_one_patient(*frames.anchors, structures)
        names = dict(zip(frames.indices, safe_names(frames.indices), strict=True))
        volumeOf = dict(zip(names.values(), frames.nodes, strict=True))
        drawnOn = [name for name, node in volumeOf.items() if structures is not None and is_drawn_on(structures, node)]
        wanted = next(iter(drawnOn), None) if reference is None else names.get(str(reference), str(reference))
        if not anySeries and (drawnOn or wanted in volumeOf):
            if wanted not in volumeOf:
                raise ChronoRegError(f"The structures were drawn on phase {drawnOn[0]}.", "Leave the reference empty.")
            require_drawn_on(structures, volumeOf[wanted], "Choose its own phase as the reference.")
        with self._newFolder() as folder:
            exports, out = Exports(folder), Path(outputFolder or folder / "result").expanduser()
            study, sources = exports.study(volumeOf)
            if structures is not None:
                request["structures"] = exports.structures(structures, "parts")
            self._loader = loader = SequenceLoader(frames, structures, out, self.getParameterNode)
            request["options"] = replace(request["options"], reference=wanted, phase=sources)
            request |= {"study": study, "labels": frames.indices, "out": out}
            return Job(folder, "phases", request, exports.names, loader)
