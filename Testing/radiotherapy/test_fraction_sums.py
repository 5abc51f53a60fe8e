import numpy as np
import pytest

import corelib
from corelib.geometry.grid import voxel_centres_mm
from corelib.radiotherapy.delivery import Delivery, doses_at, scan_view
from corelib.radiotherapy.fractions import FractionSums
from Testing.cbct import simulated_cbct


@pytest.mark.parametrize("seed", range(5))
def test_sums_are_those_of_each_fraction_converted_alone_with_a_stand_in_for_each_gap(seed):
    random = np.random.default_rng(seed)
    doses, counts = random.uniform(0, 9, (4, 200)).astype(np.float32), random.integers(1, 4, 4)
    planned, ratios = random.uniform(0, 9, 200).astype(np.float32), random.uniform(1, 12, 200)
    doses[random.random(doses.shape) < 0.5], planned[::2] = np.nan, np.nan
    sums = FractionSums((200,))
    for each, count in zip(doses, counts.tolist(), strict=True):
        sums.add(each, count)
    total = sums.total(counts.sum().item(), planned)
    for point, (given, ratio) in enumerate(zip(np.repeat(doses, counts, axis=0).T, ratios, strict=True)):
        given = np.where(np.isnan(given), planned[point], given)
        known = given[np.isfinite(given)]
        wanted = [
            np.mean(values) * len(given) if len(known) else np.nan
            for values in (known, known * (known + ratio) / (2 + ratio))
        ]
        assert [total.physical[point], total.eqd2(ratios)[point]] == pytest.approx(wanted, rel=1e-5, nan_ok=True)
    assert np.isnan(total.physical).any()


def test_the_zeros_of_a_dose_beyond_a_cbcts_field_of_view_are_not_known_doses(phantom):
    cbct = simulated_cbct(phantom.exhale, spacing_mm=(2.5, 2.5, 5), diameter_mm=200)
    grid, points = cbct.volume.grid, voxel_centres_mm(cbct.volume.grid) - cbct.isocentre_mm
    # It is truly 0 in the lower half.
    dose = corelib.Volume((cbct.inside & (points[..., 2] > 0)).astype(np.float32), grid)
    delivery = Delivery(corelib.DisplacementField(np.zeros((*grid.shape, 3)), grid), scan_view(cbct.volume), dose)
    probes = cbct.isocentre_mm + np.array([[0, 0, 30], [0, 0, -30], [85, 85, 30]])
    assert doses_at(delivery.known_dose, probes) == pytest.approx([1, 0, np.nan], nan_ok=True)
    assert delivery.shows(probes).tolist() == [True, True, False]
