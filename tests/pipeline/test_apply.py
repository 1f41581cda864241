"""Application of a result to new data."""

import mne
import numpy as np
import pytest

import streamica
from mixtures import compute_gains, compute_interference_db, draw_mixing, draw_sources
from streamica.errors import InvalidOptionError, UnusableRecordingError

NAMES = ["a", "b", "c", "d"]


def create_raw(signal, names=NAMES):
    return mne.io.RawArray(signal, mne.create_info(names, 100.0, "misc"), verbose="error")


@pytest.fixture
def mixing(rng):
    return draw_mixing(rng, 4)


@pytest.fixture
def first_result(rng, mixing):
    truth = draw_sources(rng, 4, 30_000)
    result = streamica.separate(create_raw(mixing @ truth))
    return result, compute_gains(result.sources, truth)


@pytest.mark.parametrize("adapt", [False, True])
def test_apply_new_data_keeps_order_sign_scale_and_marks(rng, mixing, first_result, adapt):
    (result, before) = first_result
    truth = 2 * draw_sources(rng, 4, 20_000)
    streamica.mark(result, drop=[2])

    applied = streamica.apply(
        result, create_raw((mixing @ truth)[::-1] + 9, NAMES[::-1]), adapt=adapt
    )

    np.testing.assert_allclose(compute_gains(applied.sources, truth), before, atol=0.04)
    np.testing.assert_allclose(applied.sources.mean("time"), 0, atol=1e-3)
    assert streamica.mark(applied).drop == (2,)
    assert applied.reliability.max() < -30


def test_apply_changed_mixing_is_unreliable_unless_adapted(rng, mixing, first_result):
    truth = draw_sources(rng, 4, 30_000)
    changed = create_raw(mixing @ (np.eye(4) + 0.1 * rng.normal(size=(4, 4))) @ truth)

    held, adapted = (
        streamica.apply(first_result[0], changed, adapt=adapt) for adapt in (False, True)
    )

    np.testing.assert_allclose(held.unmixing[-1], first_result[0].mean_unmixing)
    reported = 10 * np.log10(np.mean(10 ** (held.reliability.values / 10)))
    assert reported == pytest.approx(compute_interference_db(held.sources, truth), abs=2)
    assert compute_interference_db(adapted.sources, truth) < -33


def test_apply_flat_channel_is_interpolated(rng):
    mixing = draw_mixing(rng, 4, 3)
    truth = draw_sources(rng, 3, 40_000)
    result = streamica.separate(create_raw(mixing @ truth[:, :20_000]))
    later = mixing @ truth[:, 20_000:]
    later[1] = 0

    applied = streamica.apply(result, create_raw(later))

    assert compute_interference_db(applied.sources, truth[:, 20_000:]) < -30
    assert np.isfinite(applied.explained_variance).all()


def test_apply_other_channels_or_fit_options_are_refused(rng, first_result):
    with pytest.raises(UnusableRecordingError, match=r"lacks 1 .*: d"):
        streamica.apply(first_result[0], create_raw(rng.normal(size=(3, 900)), NAMES[:3]))
    with pytest.raises(InvalidOptionError, match="highpass cannot be set"):
        streamica.apply(first_result[0], create_raw(rng.normal(size=(4, 900))), highpass=2)


def test_apply_result_with_change_point_uses_matching_matrix(rng, mixing):
    truth = draw_sources(rng, 4, 60_000)
    later = mixing @ (np.eye(4) + 0.3 * rng.normal(size=(4, 4)))
    result = streamica.separate(
        np.hstack([mixing @ truth[:, :20_000], later @ truth[:, 20_000:40_000]])
    )

    applied = streamica.apply(result, later @ truth[:, 40_000:])

    assert compute_interference_db(applied.sources, truth[:, 40_000:]) < -33
