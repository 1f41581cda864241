"""Collection of all excerpts of a result, in one pass over a bounded part of its signals."""

from dataclasses import dataclass
from typing import Any

from streamica.report.excerpts.components import ComponentExcerpts, ExcerptFinder
from streamica.report.excerpts.erp import Erp, TrialCollector
from streamica.report.excerpts.preview import Preview, create_preview
from streamica.report.excerpts.signals import open_signals
from streamica.report.review import Review
from streamica_storage.results.result import Result


@dataclass(frozen=True)
class ReportExcerpts:
    """`stride` is the number of samples between two points of an excerpt."""

    component_excerpts: ComponentExcerpts
    erps: list[Erp]
    preview: Preview
    stride: int
    searched_fraction: float


def collect_excerpts(
    result: Result, review: Review, recording: Any = None
) -> ReportExcerpts | None:
    """Return None if neither the recording nor stored sources are available."""
    with open_signals(result, recording) as signals:
        if signals is None:
            return None
        finder = ExcerptFinder(signals)
        collector = TrialCollector(signals)
        for start, stop in signals.chunks:
            first = max(start - collector.margin, 0)
            sources = signals.read_sources(first, min(stop + collector.margin, signals.n_samples))
            finder.add_chunk(sources[:, start - first : stop - first], start)
            collector.add_chunk(sources, first, (start, stop))
        cleaning_preview = create_preview(signals, finder.excerpts, review)
        return ReportExcerpts(
            finder.excerpts,
            collector.compute_erps(),
            cleaning_preview,
            signals.stride,
            signals.searched_fraction,
        )
