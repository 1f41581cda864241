"""A reader that removes line noise, bad channels, the ECG and then the selected components."""

from math import ceil

import numpy as np

from streamica.artifacts.removal import line_noise, power_limiter, spectral_gate
from streamica.artifacts.removal.channels import MAX_BRIDGED_GAP_SAMPLES, SegmentReader
from streamica.artifacts.removal.ecg_template import EcgTemplate, apply_bandpass
from streamica.artifacts.removal.low_frequency import LowFrequencyEstimator
from streamica.artifacts.removal.overlap_add import Interval, iter_frames
from streamica.artifacts.removal.plan import CleaningPlan
from streamica.decomposition.cache import LruCache
from streamica.ica.arrays import Floats
from streamica_storage.recording import Samples, choose_chunk_length, split_range

# Bounds on a frame, which is held whole.
ECG_FRAME_SECONDS_BOUNDS = (25.0, 240.0)
MAX_ECG_FRAME_ELEMENTS = 2**24


class Cleaner:
    """Samples outside the runs pass through: gaps, padding, and bursts that nothing explains."""

    def __init__(self, channels: SegmentReader, plan: CleaningPlan) -> None:
        self._channels = channels
        self._plan = plan
        self._decomposition = decomposition = channels.decomposition
        self._channel_indices = list(decomposition.channel_indices)
        self._sampling_rate = decomposition.result.sampling_rate or 0.0
        self._highpass = decomposition.result.metadata.highpass
        self._slow = None
        if self._highpass and len(plan.components):
            self._slow = LowFrequencyEstimator(
                channels,
                plan.components,
                len(plan.components) - plan.n_emg_components,
                self._sampling_rate / self._highpass,
                LruCache(16),
            )
        self._beats: LruCache[Interval, EcgTemplate | Floats] = LruCache(8)
        seconds = line_noise.MARGIN_SECONDS * bool(
            plan.line_noise
        ) + spectral_gate.MARGIN_SECONDS * bool(plan.gate)
        seconds += power_limiter.MARGIN_SECONDS * bool(plan.limiters)
        self._margin = ceil(seconds * self._sampling_rate) + MAX_BRIDGED_GAP_SAMPLES

    def read(self, start: int, stop: int) -> Samples:
        recording = self._decomposition.recording
        low = max(start - self._margin, 0)
        high = min(stop + self._margin, recording.n_samples)
        values = recording.read(low, high)
        cleaned = values[:, start - low : stop - low].copy()
        for segment in self._channels.find_segments(start, stop):
            first = max(low, segment[0])
            last = min(high, segment[1])
            inner = slice(max(start, first) - first, min(stop, last) - first)
            out = cleaned[:, max(first - start, 0) : last - start]
            self._clean_segment(values[:, first - low : last - low], segment, first, inner, out)
        if self._plan.interpolators:
            weights = np.array(list(self._plan.interpolators.values()), cleaned.dtype)
            cleaned[list(self._plan.interpolators)] = weights @ cleaned[self._channel_indices]
        return cleaned

    def _clean_segment(
        self, measured: Samples, segment: Interval, start: int, inner: slice, out: Samples
    ) -> None:
        """Clean `out`, the recording's channels over the `inner` part of `measured`."""
        plan = self._plan
        channels = self._channels
        centred = channels.remove_offsets(measured[self._channel_indices], start)
        if plan.line_noise and plan.removes_line_noise:
            signal = plan.line_noise.estimate_line_noise(centred, start - segment[0])
            np.subtract(centred, signal, out=signal)
        else:
            signal = centred.copy()
        baseline = signal.copy() if plan.limiters else signal
        for channel, samples, error in channels.interpolate_bad_channels(signal, segment, start):
            centred[channel, samples] -= error
            if plan.limiters and not plan.interpolates_bad_intervals:
                baseline[channel, samples] -= error
        signal = self._subtract_components(signal, baseline, segment, start)[:, inner]
        removed = np.subtract(centred[:, inner], signal, out=centred[:, inner])
        interval = start + inner.start, start + inner.stop
        for first, last, channel in self._decomposition.find_dead_intervals(*interval):
            removed[channel, first:last] = 0
        for channel_index, correction in zip(self._channel_indices, removed, strict=True):
            out[channel_index] -= correction
        offsets = channels.get_offsets(start)
        for first, last, channel in (
            channels.find_bad_intervals(*interval) if plan.interpolates_bad_intervals else ()
        ):
            out[self._channel_indices[channel], first:last] = (
                signal[channel, first:last] + offsets[channel]
            )

    def _subtract_components(
        self, signal: Floats, baseline: Floats, segment: Interval, start: int
    ) -> Floats:
        """Near the ends of `signal` the result is right only where they are those of the run.

        `baseline` is the signal whose power the output should not exceed.
        """
        plan = self._plan
        if len(plan.ecg_components):
            self._subtract_ecg(signal, segment, start)
        if len(plan.components):
            activations = self._extract_artifacts(signal, segment, start)
            fraction = self._decomposition.back_project(activations, plan.components, start)
            if plan.keep:
                return fraction
            signal -= fraction
            n_whole = len(activations) - (len(plan.gate.floors) if plan.gate else 0)
            if plan.limiters and n_whole:
                whole = plan.components[:n_whole]
                baseline -= self._decomposition.back_project(activations[:n_whole], whole, start)
        interpolated = self._channels.find_bad_intervals(start, start + signal.shape[1])
        for limiter in plan.limiters:
            limiter.limit(baseline, signal, interpolated, start - segment[0])
        return signal

    def _extract_artifacts(self, signal: Floats, segment: Interval, start: int) -> Floats:
        plan = self._plan
        since = start - segment[0]
        activations = self._decomposition.unmix(signal, start, plan.components)
        if plan.line_noise and not plan.removes_line_noise:
            activations -= plan.line_noise.estimate_line_noise(activations, since)
        drifting = slow = activations[:0]
        if self._slow:
            drifting, slow = self._slow.read(segment, start, start + signal.shape[1])
        activations[: len(drifting)] -= drifting
        if plan.gate:
            gated = activations[-len(plan.gate.floors) :]
            gated[:] = plan.gate.extract_artifacts(gated, since)
        activations[: len(slow)] += slow
        return activations

    def _subtract_ecg(self, signal: Floats, segment: Interval, start: int) -> None:
        length = np.clip(
            MAX_ECG_FRAME_ELEMENTS / len(signal),
            *(self._sampling_rate * np.array(ECG_FRAME_SECONDS_BOUNDS)),
        )
        for frame, (low, high), weights in iter_frames(
            segment, length, (start, start + signal.shape[1])
        ):
            ecg_model = self._beats.get_or_compute(
                frame, lambda frame: self._fit_ecg(segment, frame)
            )
            if isinstance(ecg_model, EcgTemplate):
                ecg = ecg_model.synthesize_ecg(low - frame[0], high - frame[0])
            else:
                activations = ecg_model[:, low - frame[0] : high - frame[0]]
                ecg = self._decomposition.back_project(activations, self._plan.ecg_components, low)
            ecg *= weights
            signal[:, low - start : high - start] -= ecg

    def _fit_ecg(self, segment: Interval, frame: Interval) -> EcgTemplate | Floats:
        """Where too few beats are found, the heart's components go whole."""
        signal = np.empty((len(self._channel_indices), frame[1] - frame[0]), np.float32)
        for start, stop in split_range(signal.shape[1], choose_chunk_length(len(signal))):
            signal[:, start:stop] = self._channels.read(segment, frame[0] + start, frame[0] + stop)
        activations = self._decomposition.unmix(signal, frame[0], self._plan.ecg_components)
        template = EcgTemplate.fit(signal, activations, self._sampling_rate)
        return template or apply_bandpass(activations, self._sampling_rate, self._highpass / 2)
