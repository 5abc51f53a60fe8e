"""Fit the weights of the uncertainty radius anew: python -m Testing.benchmarks.calibrating [--cache FOLDER].

Do so whenever the flow or the signs change. It takes about half an hour, and needs torch.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import corelib
from corelib.geometry.arrays import affine_in_3d
from corelib.geometry.sampling import values_at_points
from corelib.kernels import cpu_kernels
from corelib.registration.uncertainty import estimating
from corelib.registration.uncertainty.calibration import LEAST_GUESS, WEIGHTS_FILE, Network
from Testing.benchmarks import known_motions

_POINTS, _HIDDEN, _LAWS, _FOLDS = 6000, 16, 6, 2
_STEPS, _PAIRS_IN_BATCH, _POINTS_IN_BATCH = 5000, 32, 64
# There are few pairs, so a number that describes a whole pair is blurred, or the weights would learn each by heart.
_OVERALL_NOISE = 0.3
# Too small a radius does more harm than too large a one.
_SPARE = 1.03
_RANK_WEIGHT, _GUESS_WEIGHT = 0.1, 0.3


def samples_of(known, field, signs):
    """The signs and the true error at some points, in the signs' unit and along their grid's axes."""
    chosen = np.random.default_rng(0).permutation(len(known.kinds))[:_POINTS]
    points, turn = known.fixed_mm[chosen], affine_in_3d(field.initial_matrix)[:3, :3] @ signs.grid.direction
    return {
        "names": [*signs.vectors, *signs.local, *signs.overall],
        "vectors": np.stack([values_at_points(own, signs.grid, points).T for own in signs.vectors.values()], -1),
        "local": np.concatenate([values_at_points(own, signs.grid, points) for own in signs.local.values()]).T,
        "overall": list(signs.overall.values()),
        "errors": (field.to_moving(points) - known.moving_mm[chosen]) @ np.linalg.inv(turn).T / signs.unit_mm,
        "in_tissue": ~np.isin(known.kinds[chosen], ("air", "gone")),
    }


def registered(known):
    """As users would. None where the flow keeps the start."""
    result = corelib.register(known.fixed, known.moving, device="cpu", **known.options)
    if not result.supported:
        return None
    with mock.patch.object(estimating, "radius_mm", side_effect=lambda _, signs: signs.adrift_mm) as asked:
        corelib.assess(known.fixed, known.moving, result, fixed_mask=known.options.get("fixed_mask"), device="cpu")
    return samples_of(known, result.field, asked.call_args.args[1])


class Radius(torch.nn.Module):
    """`calibration.Network`, on inputs of a standard size."""

    def __init__(self, signs, vectors):
        super().__init__()
        self.hidden, self.shares = torch.nn.Linear(signs, _HIDDEN), torch.nn.Linear(_HIDDEN, vectors)
        self.laws = torch.nn.Linear(signs, _LAWS)
        self.powers, self.guess = torch.nn.Parameter(torch.zeros(_LAWS)), torch.nn.Parameter(torch.zeros(1))
        for start in self.shares.parameters():
            start.data *= 0.1
        self.laws.bias.data -= 1

    def forward(self, signs, vectors):
        """The radius's logarithm, and the guess."""
        guess = (vectors * self.shares(self.hidden(signs).tanh())[..., None, :]).sum(-1)
        length = (guess.square().sum(-1, True) + LEAST_GUESS**2).log() / 2
        terms = torch.cat([self.laws(signs) + self.powers * length, self.guess + length], -1)
        return torch.logsumexp(2 * terms, -1) / 2, guess


def radii_of(weights, pair):
    return Network(cpu_kernels(), weights, pair["overall"]).predicted(
        np.ascontiguousarray(pair["local"].T, np.float32), list(pair["vectors"].T)
    )


def _correlation(first, second, weights):
    """Within each pair."""
    first, second = (
        (one - (one * weights).sum(1, True) / (weights.sum(1, True) + 1e-3)) * weights for one in (first, second)
    )
    return ((first * second).sum(1) / (first.square().sum(1) * second.square().sum(1) + 1e-3).sqrt()).mean()


def fitted(pairs, steps=_STEPS):
    """The 95 % quantile's loss, with rewards for ranking the errors and for guessing them."""
    torch.manual_seed(0)
    local, overall, vectors, errors, in_tissue = (
        torch.tensor(np.array([pair[name] for pair in pairs], np.float32))
        for name in ("local", "overall", "vectors", "errors", "in_tissue")
    )
    signs = torch.cat([local, overall[:, None].expand(-1, local.shape[1], -1)], -1)
    mean, deviation = signs.mean((0, 1)), signs.std((0, 1)) + 1e-3
    sizes, lengths = 10 * vectors.abs().mean(2).flatten(0, 1).median(0)[0], errors.norm(dim=-1)
    signs, vectors, usual = (signs - mean) / deviation, vectors / sizes, lengths + lengths.median(1, True)[0]
    noise, model = _OVERALL_NOISE * (torch.arange(len(mean)) >= local.shape[-1]), Radius(len(mean), len(sizes))
    groups = [[own for own in model.parameters() if own.ndim == ndim] for ndim in (1, 2)]
    optimiser = torch.optim.AdamW(
        [{"params": groups[0], "weight_decay": 0}, {"params": groups[1]}], 0.02, weight_decay=0.03
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        at = torch.randint(len(pairs), (_PAIRS_IN_BATCH, 1))
        at = at, torch.randint(local.shape[1], (_PAIRS_IN_BATCH, _POINTS_IN_BATCH))
        radius, guess = model(signs[at] + noise * torch.randn(_PAIRS_IN_BATCH, 1, len(mean)), vectors[at])
        truth = (lengths[at] + LEAST_GUESS / 10).log()
        loss = torch.maximum(0.95 * (truth - radius), 0.05 * (radius - truth)).mean()
        loss = loss - _RANK_WEIGHT * _correlation(radius, truth, in_tissue[at])
        optimiser.zero_grad()
        (loss + _GUESS_WEIGHT * ((guess - errors[at]).norm(dim=-1) / usual[at]).mean()).backward()
        optimiser.step()
        schedule.step()

    with torch.no_grad():
        weights = {"shares": model.shares.weight / sizes[:, None], "shares bias": model.shares.bias / sizes}
        weights |= {"laws of the guess": model.powers, "guess": (2 * model.guess).exp(), "scale": torch.ones(1)}
        for name, layer, power in (("hidden", model.hidden, 1), ("laws", model.laws, 2)):
            weights[name] = power * layer.weight / deviation
            weights[f"{name} bias"] = power * layer.bias - weights[name] @ mean
        weights = {name: own.detach().numpy() for name, own in weights.items()}
        ours = radii_of(weights, pairs[0])
        np.testing.assert_allclose(ours, model(signs[0], vectors[0])[0].exp(), rtol=1e-3)
    return weights


def calibrated(pairs, steps=_STEPS):
    """Weights flatter their own pairs. So the scale is what the median pair needs when a fit leaves it out."""
    needed = []
    for fold in range(_FOLDS):
        weights = fitted([pair for number, pair in enumerate(pairs) if number % _FOLDS != fold], steps)
        for pair in pairs[fold::_FOLDS]:
            needed.append((np.linalg.norm(pair["errors"], axis=1) / radii_of(weights, pair))[pair["in_tissue"]])
    scale = _SPARE * np.median([np.quantile(own, 0.95) for own in needed], keepdims=True)
    return fitted(pairs, steps) | {"scale": scale}


def write_weights(names, weights):
    lines = {"signs": list(names)} | {name: own.astype(float).round(5).tolist() for name, own in weights.items()}
    text = ",\n".join(f"{json.dumps(name)}: {json.dumps(values)}" for name, values in lines.items())
    WEIGHTS_FILE.write_text(f"{{\n{text}\n}}\n", encoding="utf-8")


def main(cache):
    logging.disable(logging.WARNING)
    for number in range(known_motions.CALIBRATION_CASES):
        if not (path := cache / f"{number}.npz").exists():
            np.savez(path, **(registered(known_motions.calibration_case(number)) or {}))
    pairs = [
        pair for number in range(known_motions.CALIBRATION_CASES) if (pair := dict(np.load(cache / f"{number}.npz")))
    ]
    write_weights(pairs[0]["names"].tolist(), calibrated(pairs))
    print(f"Fitted to {len(pairs)} pairs.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cache", type=Path, help="an existing folder that keeps each pair's signs")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().cache or Path(scratch))
