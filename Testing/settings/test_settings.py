import pytest

from corelib import ChronoRegError
from corelib.settings.registration import RegistrationSettings


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"smoothness": -1}, "smoothness must be a number from 0.01 to 100, not -1"),
        ({"smoothness": float("nan")}, "not nan"),
        ({"smoothness": "1"}, "not '1'"),
        ({"warps": 2.5}, "whole number"),
        ({"warps": True}, "whole number"),
        ({"iterations": 10}, "no parameter 'iterations'"),
        ({"method": "demons"}, "one of features, intensity"),
    ],
)
def test_wrong_parameters_are_refused_with_the_value(params, cause):
    with pytest.raises(ChronoRegError, match=cause):
        RegistrationSettings(params=params)


def test_parameters_replace_only_what_they_name():
    plain, changed = (RegistrationSettings(preset="fast", params=params).parameters for params in ({}, {"warps": 9.0}))
    assert vars(changed) == {**vars(plain), "warps": 9}
    assert isinstance(changed.warps, int)
