"""When a comparison warns, and when it keeps quiet."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import corelib
from corelib.longitudinal import load
from corelib.longitudinal.concerns import concerns
from corelib.longitudinal.limits import limits_of, rarely_passed
from corelib.longitudinal.model import viewport_of
from corelib.longitudinal.scoring import Scorer, viewed
from corelib.progress import silent
from corelib.samples import tumour_visits
from corelib.samples.tumours import moved
from corelib.training.process_group import ProcessGroup

CPU = torch.device("cpu")
PLACE = (55, 100)


@pytest.fixture(scope="module")
def model(trained_tumours):
    return load(trained_tumours)


@pytest.fixture(scope="module")
def subjects():
    """Like the model's own, which have no nuisance."""
    visits = list(tumour_visits(9, seed=2, nuisance=False))
    return [[one.image for one in visits if one.subject == f"00{number}"] for number in range(1, 10)]


def described(model, **entries):
    return replace(model, description={**model.description, **entries, "doubts": []})


def said(model, *images):
    names = [f"Image {number + 1}" for number in range(len(images))]
    return " ".join(concerns(Scorer(described(model), viewed(viewport_of(model), images, names), CPU)))


def with_ball(image, radius, value, place=PLACE):
    distance = np.linalg.norm(np.indices(image.grid.shape).T - place, axis=-1).T
    return corelib.Volume(np.where(distance < radius, value, image.array), image.grid)


@pytest.mark.parametrize("entries", [{}, {"limits": None, "looks": None}], ids=["own limits", "as format 1"])
def test_a_dark_tumour_is_pointed_out_and_the_learned_bright_one_is_not(model, subjects, entries):
    model = described(model, **entries)
    assert [said(model, own[0], own[-1]) for own in subjects[:5]] == [""] * 5
    small, large = with_ball(subjects[0][0], 8, 30), with_ball(subjects[0][1], 13, 30)
    turned = corelib.Volume(0.8 * moved(large.array, np.zeros((2, 2)), np.array([6, -9])), large.grid)
    place = re.search(r"Image 2 is darker than the first image near pixel \((\d+), (\d+)\)", said(model, small, turned))
    assert np.hypot(int(place[1]) - 91, int(place[2]) - 61) < 14
    assert "Image 2 is brighter" in said(model, large, small)


def test_the_cohort_decides_which_change_is_usual(model, subjects):
    def grown(number, value):
        healthy = corelib.Volume(subjects[number][0].array.clip(0, 170), subjects[number][0].grid)
        return [with_ball(healthy, radius, value) for radius in (8, 11 + number % 3)]

    rows = [corelib.CohortRow(subject=str(k), image=image) for k in range(8) for image in grown(k, 30)]
    model = described(model, limits=limits_of(rows, viewport_of(model), 99, ProcessGroup(CPU), silent))
    assert ("reflect" in said(model, *grown(8, 30)), "reflect" in said(model, *grown(8, 250))) == (False, True)
    assert limits_of(rows, viewport_of(model), 7, ProcessGroup(CPU), silent) is None


@pytest.mark.parametrize("count", [8, 40, 200])
def test_a_limit_is_passed_as_often_as_asked_however_few_values_set_it(count):
    limits = [rarely_passed(values, 0.02) for values in 3 + np.random.default_rng(count).exponential(2, (2000, count))]
    assert np.exp((3 - np.array(limits)) / 2).mean() == pytest.approx(0.02, rel=0.15)


def test_another_person_and_another_contrast(model, subjects):
    first = subjects[0][0]
    inverted = corelib.Volume(np.where(first.array > 20, 255 - first.array, 0), first.grid)
    text = said(model, first, subjects[1][-1], inverted)
    assert "Image 2 looks unlike the first" in text
    assert "Image 3 is unlike the images that the model was trained on" in text
