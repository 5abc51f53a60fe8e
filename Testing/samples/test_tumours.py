import itertools

import numpy as np
import pytest

import corelib
from corelib.samples import tumour_visits


@pytest.mark.parametrize(("dimensions", "side", "unit_ball"), [(2, 200, np.pi), (3, 64, 4 / 3 * np.pi)])
def test_the_tumours_have_their_stated_size_and_growth(dimensions, side, unit_ball):
    visits = tumour_visits(3, dimensions=dimensions, side=side)
    for _, own in itertools.groupby(visits, lambda visit: visit.subject):
        own = list(own)
        growth = np.diff(np.log([visit.radius_mm for visit in own]))
        assert (3 <= len(own) <= 5, np.ptp(growth) < 1e-9, 1.05 <= np.exp(growth[0]) <= 1.15) == (True,) * 3
        for visit in own:
            size = visit.tumour.array.sum() * visit.tumour.grid.spacing_mm.prod()
            assert (size / unit_ball) ** (1 / dimensions) == pytest.approx(visit.radius_mm, abs=60 / side)
            assert visit.image.array[visit.tumour.array > 0].mean() > np.percentile(visit.image.array, 80)


def test_supplied_images_serve_one_subject_each(awkward):
    first, second, *_ = tumour_visits(1, backgrounds=[awkward], nuisance=False)
    changed = first.image.array != second.image.array
    assert 0 < changed.sum() <= np.pi * (second.radius_mm + 1) ** 2
    with pytest.raises(corelib.ChronoRegError, match="2 subjects need as many images"):
        next(tumour_visits(2, backgrounds=[awkward]))
