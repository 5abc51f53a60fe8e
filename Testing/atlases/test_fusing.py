"""The fusion alone, on fields that are given."""

import logging
import tracemalloc

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import corelib
from corelib.atlases.atlas import Atlas
from corelib.atlases.boxes import Boxed
from corelib.atlases.judging import unlike_the_others
from corelib.atlases.propagating import FULL, Propagated
from corelib.atlases.segmenting import segmented
from corelib.atlases.target import Target
from corelib.geometry.grid import voxel_centres_mm
from corelib.geometry.structures import from_labels
from corelib.io.shelf import Shelf
from corelib.progress import silent
from corelib.registration.methods import Method
from corelib.settings.registration import RegistrationSettings
from Testing.atlases.subjects import CORE, subject, with_values, worst_dice


class InPlace(Method):
    def register(self, pair, progress):
        grid = pair.fixed.grid
        return self.result(corelib.DisplacementField(np.zeros((*grid.shape, grid.ndim)), grid), "none", 0.0)


def fused(image, pairs, fusion, shelf=None, method=None):
    loaders = {str(k): lambda own=own: Atlas(own[0], list(from_labels(own[1]))) for k, own in enumerate(pairs)}
    method = method or InPlace(RegistrationSettings(init="none"))
    return segmented(image, loaders, method, fusion, {} if shelf is None else shelf, silent)


def noisy(image, seed):
    return with_values(image, np.random.default_rng(seed).normal(image.array, 0.01 * np.ptp(image.array)))


@pytest.mark.parametrize("seed", range(3))
def test_a_box_holds_what_its_whole_volume_would(seed):
    random = np.random.default_rng(seed)
    for _ in range(50):
        own, other = (tuple(slice(*sorted(random.integers(0, 9, 2).tolist())) for _ in range(3)) for _ in range(2))
        whole = np.zeros((9, 9, 9))
        whole[own] = random.random(whole[own].shape) > 0.8
        assert np.array_equal(Boxed(own, whole[own]).trimmed().within(other), whole[other])


def test_labels_are_warped_as_simpleitk_warps_each_whole_mask(awkward):
    grid, random = awkward.grid, np.random.default_rng(0)
    blocks = np.kron(random.integers(0, 40, (5, 5, 5)), np.ones(-(-np.array(grid.shape) // 5), int))
    labels = corelib.Volume(blocks[tuple(map(slice, grid.shape))].astype(np.uint8), grid)
    field = corelib.DisplacementField(5 * np.sin(voxel_centres_mm(grid)[..., ::-1] / 9), grid)
    own = Propagated("a", Atlas(awkward, list(from_labels(labels))), field, Target(awkward), {})
    transform = field.to_simpleitk_transform()
    for key, share in own.shares():
        mask = with_values(labels, (labels.array == int(key)).astype(np.float32)).to_simpleitk()
        theirs = sitk.GetArrayFromImage(sitk.Resample(mask, mask, transform))
        assert (abs(share.within(tuple(slice(0, side) for side in grid.shape)) / FULL - theirs) > 0.01).sum() <= 2


def test_a_majority_and_its_disagreement_are_those_of_a_plain_count():
    (image, labels), shifts = subject(0), [(0, 0), (1, 0), (0, -1), (-1, 1), (1, 1)]
    maps = np.array([np.roll(labels.array, shift, (0, 1)) for shift in shifts])
    result = fused(image, [(noisy(image, k), with_values(labels, own)) for k, own in enumerate(maps)], "majority")
    values = np.unique(maps)
    counts = np.array([(maps == value).sum(axis=0) for value in values])
    is_clear = counts.max(axis=0) > 2
    assert np.array_equal(result.labels.array[is_clear], values[counts.argmax(axis=0)][is_clear])
    assert result.disagreement.array == pytest.approx((maps != result.labels.array).mean(axis=0))
    pairs = [(own == CORE, (np.delete(maps, k, 0) == CORE).sum(axis=0) > 2) for k, own in enumerate(maps)]
    dices = [2 * (own & others).sum() / (own.sum() + others.sum()) for own, others in pairs]
    assert result.structures[1].agreement == pytest.approx(np.mean(dices))
    assert [own.weight for own in result.parts] == pytest.approx([0.2] * 5)


def test_the_atlases_that_match_outweigh_a_majority_that_does_not():
    image, labels = subject(0)
    is_grown = ndimage.binary_dilation(labels.array == CORE) & (labels.array > 0)
    bright = np.where(is_grown, image.array.max(), image.array)
    grown = with_values(image, bright), with_values(labels, np.where(is_grown, CORE, labels.array))
    pairs = [(noisy(own[0], k), own[1]) for k, own in enumerate([(image, labels)] * 2 + [grown] * 3)]
    plain, weighted = (fused(image, pairs, fusion) for fusion in ("majority", "weighted"))
    assert worst_dice(plain.labels.array, labels.array) < 0.9 < 0.98 < worst_dice(weighted.labels.array, labels.array)
    assert weighted.parts[0].weight + weighted.parts[1].weight > 0.8


def test_memory_grows_neither_with_the_atlases_nor_with_the_labels_times_the_voxels(tmp_path):
    grid = corelib.Grid(shape=(160, 160), spacing_mm=(1, 1))
    image = corelib.Volume(ndimage.gaussian_filter(np.random.default_rng(0).random(grid.shape), 2), grid)

    def peak(atlases, side):
        labels = with_values(image, np.kron(np.arange(side**2).reshape(side, side), np.ones((160 // side,) * 2)))
        pairs = [(noisy(image, seed), labels) for seed in range(atlases)]
        tracemalloc.start()
        fused(image, pairs, "weighted", Shelf(tmp_path))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # Loading the kernels takes memory too.
    fused(subject(0)[0], [subject(0)], "weighted")
    assert peak(5, 5) < 1.5 * peak(2, 2)


@pytest.mark.parametrize(("warns", "grade"), [(False, "good"), (True, "check")])
def test_a_network_is_judged_by_its_warnings_and_not_by_the_detail_that_it_matches(warns, grade):
    class Network(InPlace):
        def register(self, pair, progress):
            if warns:
                logging.getLogger("corelib.registration.methods.network").warning("The field may be wrong.")
            return super().register(pair, progress)

    image, labels = subject(0)
    shifted = with_values(image, np.roll(image.array, (3, 3), (0, 1)))
    pairs = [(noisy(shifted, seed), labels) for seed in range(3)]
    assert fused(image, pairs, "majority").verdict["grade"] == "failed"
    assert fused(image, pairs, "majority", method=Network(RegistrationSettings(model="any"))).verdict["grade"] == grade


def test_no_atlas_is_left_out_where_each_is_wrong_on_another_structure():
    agreements = {atlas: {key: float(atlas != wrong) for wrong, key in enumerate("abc")} for atlas in range(3)}
    assert unlike_the_others(agreements) == {}
    assert list(unlike_the_others(agreements | {1: dict.fromkeys("abc", 1.0), 2: dict.fromkeys("abc", 1.0)})) == [0]
