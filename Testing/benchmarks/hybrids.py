"""Flow and a network together, without labels: python -m Testing.benchmarks.hybrids [--model FOLDER].

Both networks learn from pairs of training scans that the flow has aligned. One corrects the flow's field. The other
gives the flow features that are alike where the two patients correspond, and unlike a few voxels away.
"""

import argparse
import itertools
import logging
from collections import defaultdict
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import corelib
from corelib.curriculum import build_network, diffusion, local_correlation, warp
from corelib.flow import feature_flow
from corelib.flow.terms import Term, feature_terms, marked
from corelib.geometry.composing import compose_continued
from corelib.learned import evaluation
from corelib.learned.evaluation import untrained_flow
from corelib.learned.networks.parts import Convolution, leaky
from corelib.settings.flow import FeatureParameters
from corelib.settings.segmentation import _BETWEEN_SUBJECTS
from Testing.benchmarks.learning import itk_dice, split_rows, with_interval
from Testing.benchmarks.tables import print_header, print_row
from Testing.scenes import data_folder

FEATURES, NEIGHBOURS, FARTHEST_VOXELS, TEMPERATURE = 8, 6, 4, 0.2
# On the validation pairs, 32 did worse.
FEATURE_WEIGHT = 4


def tensor(volume):
    values = volume.array.astype(np.float32)
    low, high = np.percentile(values, (0.5, 99.5))
    return torch.from_numpy(((values - low) / (high - low)).clip(0, 1).astype(np.float32))[None, None]


def aligned(fixed, moving, field):
    return tensor(field.warp(moving, outside=float(np.median(moving.array)))), tensor(fixed)


def fitted(network, loss, pairs, steps):
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for step in range(steps):
        optimiser.zero_grad()
        loss(network, *pairs[step % len(pairs)]).backward()
        optimiser.step()
        schedule.step()
    return network.requires_grad_(False)


def remainder_loss(network, moving, fixed):
    field = network(moving, fixed)
    return diffusion(field) - local_correlation(warp(moving, field), fixed, window=5).mean()


def contrast_loss(network, moving, fixed):
    ours, theirs = (functional.normalize(network(image)) for image in (fixed, moving))
    shifts = [[0, 0, 0], *torch.randint(-FARTHEST_VOXELS, FARTHEST_VOXELS + 1, (NEIGHBOURS, 3)).tolist()]
    likeness = torch.cat([(ours * theirs.roll(shift, (2, 3, 4))).sum(1) for shift in shifts])
    return -(likeness / TEMPERATURE).log_softmax(0)[0, *[slice(FARTHEST_VOXELS, -FARTHEST_VOXELS)] * 3].mean()


def corrected(network, fixed, moving, field):
    voxels = network(*aligned(fixed, moving, field))[0].numpy()
    vectors = np.moveaxis(voxels[::-1], 0, -1) @ fixed.grid.index_to_world[:3, :3].T
    return compose_continued(corelib.DisplacementField(vectors, fixed.grid), field)


def flow_on_features(network, weight, fixed, moving):
    """They join the flow's own, on the levels that have the voxels which the network was trained on."""

    def terms(kernels, level, *others, coarse):
        usual = feature_terms(kernels, level, *others, coarse=coarse)
        if not np.allclose(level.fixed.grid.spacing_mm, fixed.grid.spacing_mm, rtol=0.1):
            return usual
        stacks = (functional.normalize(network(torch.from_numpy(scan.intensities)[None])) for scan in level.scans)
        both = (marked(kernels, scan, scan.grid, own[0].numpy()) for scan, own in zip(level.scans, stacks, strict=True))
        return [*usual, Term(*both, weight=weight)]

    with mock.patch.object(feature_flow, "feature_terms", terms):
        return untrained_flow(fixed, moving)


def trained(cohort, count, steps):
    """The network for the remainder, and that for the features."""
    torch.manual_seed(0)
    images = [row.image() for row in split_rows(cohort, "train")[: count + 1]]
    pairs = [aligned(*pair, untrained_flow(*pair)) for pair in itertools.pairwise(images)]
    encoder = nn.Sequential(leaky(1, 16), leaky(16, 16), Convolution(16, FEATURES))
    return fitted(build_network("pyramid"), remainder_loss, pairs, steps), fitted(encoder, contrast_loss, pairs, steps)


def fields_of(fixed, moving, remainder, features, model):
    found = {"Flow": untrained_flow(fixed, moving)}
    found["Flow, then a network"] = corrected(remainder, fixed, moving, found["Flow"])
    # As for atlases. It does not slide, which a third term needs.
    with mock.patch.object(evaluation, "FeatureParameters", partial(FeatureParameters, **_BETWEEN_SUBJECTS)):
        found["Softer flow"] = untrained_flow(fixed, moving)
        found["Softer flow with learned features"] = flow_on_features(features, FEATURE_WEIGHT, fixed, moving)
    if model:
        found["Refined network"] = corelib.register(fixed, moving, model=model, refine=True).field
        vectors = (found["Refined network"].vectors_mm + found["Softer flow"].vectors_mm) / 2
        found["Mean of that and the softer flow"] = corelib.DisplacementField(vectors, fixed.grid)
    return found


def score(cohort, *learned):
    """Each validation scan with the next, and the usual test pairs."""
    val, test = (split_rows(cohort, split) for split in ("val", "test"))
    dice = defaultdict(lambda: ([], []))
    for split, pairs in enumerate((itertools.pairwise(val + val[:1]), zip(test[::2], test[1::2], strict=False))):
        for fixed, moving in pairs:
            for name, field in fields_of(fixed.image(), moving.image(), *learned).items():
                dice[name][split].append(itk_dice(field, fixed.label(), moving.label()))
    print_header(["Method", "Validation Dice", "Gain", "Test Dice", "Gain"])
    for name, splits in dice.items():
        cells = [name]
        for own, flow in zip(splits, dice["Flow"], strict=True):
            cells += [f"{np.mean(own):.3f}", with_interval(np.subtract(own, flow), "+.4f")]
        print_row(cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohort", type=Path, default=data_folder() / "brain/hippocampus/cohort.csv")
    parser.add_argument("--model", type=Path, help="One that was trained without labels, to set beside them.")
    parser.add_argument("--pairs", type=int, default=150)
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    model = options.model and corelib.curriculum.load(options.model)
    score(options.cohort, *trained(options.cohort, options.pairs, options.steps), model)


if __name__ == "__main__":
    main()
