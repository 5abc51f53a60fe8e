"""The curriculum in its paper's regime: python -m Testing.benchmarks.curriculum ablation|probe.

The ablation keeps each run in a folder of its own. The same command resumes, and several can share one --out.
"""

import argparse
import itertools
import json
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage, stats

import corelib
from corelib.curriculum import build_network, diffusion, local_correlation, train, warp
from corelib.curriculum.difficulty import cell_side, sensitivity
from corelib.curriculum.filters import blurred
from corelib.geometry.grid import respaced, voxel_centres_mm
from corelib.learned.warping import integrated
from Testing.benchmarks.learning import itk_dice, with_interval
from Testing.scenes import data_folder

ARMS = {
    "none": {"curriculum": "none"},
    "all": {"curriculum": "all"},
    "plateau": {"curriculum": "all", "pace": "plateau"},
    "paper": {"curriculum": "all", "tolerance_schedule": "paper"},
    "blur": {"curriculum": "blur"},
    "voxel": {"curriculum": "voxel"},
    "tolerance": {"curriculum": "tolerance"},
}
# Of the velocity that deforms each scan of the regime "large": its SD along each axis, and its smoothness.
LARGE_MM, LARGE_SIGMA_MM = 6.0, 20.0
# The Dice to be reached is this share of the way from the start's to the best of the first arm, with the same seed.
SHARE_OF_GAIN = 0.9


def coarse_row(row, spacing_mm, deformation_seed=None):
    """Interpolated once, from the scan's own voxels."""
    image, label = row.image(), row.label()
    grid = respaced(image.grid, np.full(3, spacing_mm))
    indices = np.moveaxis(image.grid.to_index(voxel_centres_mm(grid)), -1, 0)[::-1]
    ratios = (spacing_mm / image.grid.spacing_mm)[::-1]
    if deformation_seed is not None:
        noise = np.random.default_rng(deformation_seed).normal(size=(3, *grid.shape))
        velocity = ndimage.gaussian_filter(noise, LARGE_SIGMA_MM / spacing_mm, mode="wrap", axes=(1, 2, 3))
        field = integrated(torch.from_numpy(velocity / velocity.std() * LARGE_MM / spacing_mm)[None])[0].numpy()
        indices = indices + field * ratios.reshape(3, 1, 1, 1)
    smooth = ndimage.gaussian_filter(image.array.astype(np.float32), 0.4 * ratios)
    return replace(
        row,
        image=corelib.Volume(ndimage.map_coordinates(smooth, indices, order=1), grid),
        label=corelib.Volume(ndimage.map_coordinates(label.array, indices, order=0), grid),
    )


def regime_rows(options, regime):
    """By split."""
    rows = corelib.read_cohort(options.cohort)
    chosen = {
        split: [(number, row) for number, row in enumerate(rows) if row.split == split][: options.images]
        for split in ("train", "val", "test")
    }
    return {
        split: [coarse_row(row, options.spacing_mm, number if regime == "large" else None) for number, row in own]
        for split, own in chosen.items()
    }


def one_run(rows, regime, folder, steps, **settings):
    """The first training scan is the atlas. With large deformations, patients are registered to each other."""
    atlas, test = (rows["train"][0] if regime == "atlas" else None), rows["test"]
    taught, began = rows["train"][bool(atlas) :], time.process_time()
    epochs = math.ceil(steps / len(taught))
    training = train(taught + rows["val"], folder, atlas=atlas, epochs=epochs, init="none", **settings)
    seconds, scores = time.process_time() - began, []
    for fixed, moving in zip(test, [atlas] * len(test) if atlas else test[1:] + test[:1], strict=True):
        field = corelib.register(fixed.image, moving.image, model=training.model, init="none").field
        scores.append((itk_dice(field, fixed.label, moving.label), 100 * (field.jacobian().array <= 0).mean()))
    dice, folded = np.mean(scores, axis=0).tolist()
    curve = [(row["epoch"] * len(taught), row["val_dice"]) for row in training.history]
    return {"dice": dice, "folded": folded, "curve": curve, "cpu_seconds": seconds}


def steps_to(curve, dice):
    """Interpolated between validations. NaN if it is never reached."""
    for (before, low), (after, high) in itertools.pairwise(curve):
        if high >= dice:
            return before + (after - before) * max(dice - low, 0) / max(high - low, 1e-12)
    return math.nan


def table_row(runs, bases):
    dice, base_dice = (np.array([run["dice"] for run in own]) for own in (runs, bases))
    goals = [np.interp(SHARE_OF_GAIN, (0, 1), (run["curve"][0][1], np.max(run["curve"], 0)[1])) for run in bases]
    steps, base_steps = (
        np.array([steps_to(run["curve"], goal) for run, goal in zip(own, goals, strict=True)]) for own in (runs, bases)
    )
    reached = f"{np.mean(steps):.0f}" if np.isfinite(steps).all() else f"{np.isnan(steps).sum()} seeds never"
    is_base = runs is bases
    return [
        with_interval(dice),
        "" if is_base else with_interval(dice - base_dice, "+.4f"),
        reached,
        "" if is_base or np.isnan(steps).any() else with_interval(steps / np.maximum(base_steps, 1)),
        f"{np.mean([run['folded'] for run in runs]):.3f}",
        f"{np.mean([run['cpu_seconds'] for run in runs]):.0f}",
    ]


def ablation(options):
    heads = ["Regime", "Network", "Arm", "Test Dice", "Gain", "Steps", "Ratio of steps", "Folded, %", "CPU seconds"]
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|")
    for regime in options.regimes:
        rows = regime_rows(options, regime)
        for network in options.networks:
            runs = {arm: [] for arm in options.arms}
            for seed, arm in itertools.product(range(options.seeds), options.arms):
                asked = regime, network, options.size, options.spacing_mm, options.images, options.steps, arm, seed
                folder = options.out / "-".join(map(str, asked))
                if not (kept := folder / "scores.json").exists():
                    # As published, the networks predict the field itself.
                    settings = {"network": network, "size": options.size, "fold_free": False, "seed": seed, **ARMS[arm]}
                    draft = folder / "scores.draft"
                    draft.write_text(json.dumps(one_run(rows, regime, folder, options.steps, **settings)))
                    draft.replace(kept)
                runs[arm].append(json.loads(kept.read_text()))
            for arm, own in runs.items():
                print("|", " | ".join([regime, network, arm, *table_row(own, runs[options.arms[0]])]), "|", flush=True)


def own_derivatives(network, moving, fixed, voxels, nudge=0.01):
    """The paper's S: each voxel's displacement by its own intensity, by a finite difference for each."""
    nudged, each = fixed.repeat(len(voxels), 1, 1, 1, 1), torch.arange(len(voxels))
    nudged[each, 0, *voxels.T] += nudge
    with torch.no_grad():
        fields = torch.cat([network(moving.expand_as(part), part) for part in torch.cat([nudged, fixed]).split(8)])
    return (fields[:-1] - fields[-1:])[each, :, *voxels.T] / nudge


def probe(options):
    """Ranks the voxels of one brain by the paper's exact variance of gradients, by our probe's, and by edges."""
    rows = [coarse_row(row, options.spacing_mm) for row in corelib.read_cohort(options.cohort)[:12]]
    images = [torch.tensor(row.image.array / np.percentile(row.image.array, 99.5)).float()[None, None] for row in rows]
    atlas, fixed, *others = images
    torch.manual_seed(0)
    inside = torch.tensor(rows[1].label.array > 0).nonzero()
    voxels = inside[torch.randperm(len(inside))[: options.voxels]]
    edges = torch.stack(torch.gradient(blurred(fixed, 0.5)[0, 0])).norm(dim=0)[*voxels.T]
    print("| Network | Exact with ours | Exact with edges | Ours with edges |\n" + "|---" * 4 + "|")
    for name in options.networks:
        network, exact, ours = build_network(name), [], []
        optimiser = torch.optim.Adam(network.parameters(), 1e-3)
        for step in range(1, options.probe_steps + 1):
            field = network(atlas, target := others[step % len(others)])
            optimiser.zero_grad()
            (0.6 * diffusion(field) - local_correlation(warp(atlas, field), target, window=5).mean()).backward()
            optimiser.step()
            if step % (options.probe_steps // 4) == 0:
                exact.append(own_derivatives(network, atlas, fixed, voxels))
                ours.append(sensitivity(network, network, fixed)[*(voxels // cell_side(fixed.shape[2:])).T])
        exact, ours = torch.stack(exact).var(0).sum(1), torch.stack(ours).var(0)
        ranks = (stats.spearmanr(*pair).statistic for pair in ((exact, ours), (exact, edges), (ours, edges)))
        print(f"| {name} |", " | ".join(f"{value:+.2f}" for value in ranks), "|", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("ablation", "probe"))
    parser.add_argument("--cohort", type=Path, default=data_folder() / "brain/ixi-2mm/cohort.csv")
    parser.add_argument("--spacing-mm", type=float, default=6.0, help="At 6, TransMorph's least size is just filled.")
    parser.add_argument("--networks", nargs="+", default=("voxelmorph", "transmorph"))
    parser.add_argument("--out", type=Path, default=Path("ablation"))
    parser.add_argument("--regimes", nargs="+", default=("atlas", "large"), choices=("atlas", "large"))
    parser.add_argument("--arms", nargs="+", default=list(ARMS)[:3], choices=ARMS, help="Gains are over the first.")
    parser.add_argument("--size", default="small")
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--images", type=int, help="Only the first so many of each split.")
    parser.add_argument("--voxels", type=int, default=150, help="How many the probe is checked at.")
    parser.add_argument("--probe-steps", type=int, default=200)
    options = parser.parse_args(arguments)
    {"ablation": ablation, "probe": probe}[options.part](options)


if __name__ == "__main__":
    main()
