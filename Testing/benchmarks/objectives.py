"""Objectives that need no landmarks, judged by the landmark error of the setting that each would choose.

python -m Testing.benchmarks.objectives [--pairs NAME ...] [--settings COUNT]
"""

import argparse
import itertools

import numpy as np

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.progress import silent
from corelib.quality.landmark_error import landmark_errors
from corelib.registration.methods import method_of
from corelib.registration.pair import ImagePair
from corelib.registration.tuning.case import whole_case
from corelib.registration.tuning.keypoints import keypoint_targets
from corelib.settings.registration import RegistrationSettings
from corelib.settings.tuning import TuningSettings
from Testing.benchmarks import pairs
from Testing.benchmarks.hard_pairs import VARIANTS
from Testing.benchmarks.tables import print_header, print_row

_NAMES = ("Keypoints", "Known deformation", "Inverse consistency", "Similarity")


def objectives(pair):
    """A function from a setting to its landmark error, followed by its cost under each objective."""
    case = whole_case(method_of(RegistrationSettings()), ImagePair(pair.fixed, pair.moving), silent)
    keypoints, lungs = keypoint_targets(case, silent), case.region.array > 0
    points = voxel_centres_mm(pair.fixed.grid)[lungs][::100]
    # The patient's own motion, as the default preset finds it, is the most lifelike deformation that is known.
    known = corelib.register(pair.fixed, pair.moving).field
    deformed = known.warp(pair.moving)

    def distance(a, b):
        return np.linalg.norm(a - b, axis=1).mean()

    def costs(**setting):
        field, back, recovered = (
            corelib.register(*images, **setting).field
            for images in ((pair.fixed, pair.moving), (pair.moving, pair.fixed), (deformed, pair.moving))
        )
        return (
            landmark_errors(field, pair.landmarks).after_mm.mean(),
            distance(field.to_moving(keypoints.fixed_mm), keypoints.moving_mm),
            distance(recovered.to_moving(points), known.to_moving(points)),
            distance(back.to_moving(field.to_moving(points)), points),
            -np.corrcoef(pair.fixed.array[lungs], field.warp(pair.moving).array[lungs])[0, 1],
        )

    return costs


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", nargs="+", choices=pairs.NAMES, default=pairs.NAMES[:2])
    parser.add_argument("--settings", type=int, default=12, help="how many random settings to choose from")
    options = parser.parse_args(arguments)
    print_header(["Pair", "Preset", "Best setting (mm)", *_NAMES])
    losses, random = [], np.random.default_rng(0)
    for name, (variant, harden) in itertools.product(options.pairs, VARIANTS.items()):
        costs = objectives(harden(pairs.load(name)))
        for preset in ("default", "paper"):
            space = TuningSettings().space(RegistrationSettings(preset=preset).parameters)
            settings = [{key: axis.at(random.random()) for key, axis in space.items()} for _ in range(options.settings)]
            errors, *candidates = np.transpose([costs(preset=preset, params=params) for params in settings])
            losses.append(errors[np.argmin(candidates, axis=1)] - errors.min())
            print_row([f"{name}, {variant}", preset, f"{errors.min():.2f}", *map("{:+.3f}".format, losses[-1])])
    for title, summary in (("Mean", np.mean), ("Worst", np.max)):
        print_row([title, "", "", *map("{:+.3f}".format, summary(losses, axis=0))])


if __name__ == "__main__":
    main()
