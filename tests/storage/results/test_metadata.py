"""The typed attributes of a result, its warning codes, and the log of a run's decisions."""

import logging

import streamica
from streamica_storage.results.dataset import resolve_result
from streamica_storage.results.metadata import ResultMetadata, WarningCode

IDENTITY = {"format_version": 2, "run": "a"}


def test_metadata_of_release_0_2_gets_warning_codes():
    messages = ["900 usable samples are few for 8 components.", "a.edf was cut short."]

    metadata = ResultMetadata.from_attributes(IDENTITY | {"warnings": messages, "head": 100})

    assert [warning.is_routine for warning in metadata.warnings] == [True, False]
    assert metadata.prefix_samples == 100


def test_metadata_with_code_of_later_release_opens():
    attributes = IDENTITY | {"warnings": ["text"], "warning_codes": ["added_later"]}

    assert ResultMetadata.from_attributes(attributes).warnings[0].code == WarningCode.UNKNOWN


def test_separate_stores_and_logs_warning_codes_and_decisions(rng, caplog):
    signal = rng.laplace(size=(6, 500))
    signal[2] = 0

    with caplog.at_level(logging.DEBUG, "streamica"):
        result = resolve_result(streamica.separate(signal, rate=100, skip=["absent"]))

    codes = [warning.code for warning in result.metadata.warnings]
    assert codes == [WarningCode.UNMATCHED_SKIP_PATTERN]
    assert [record.code for record in caplog.records if record.levelno > logging.INFO] == codes
    assert "Channel '2' is omitted as flat." in caplog.text
