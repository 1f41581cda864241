"""A progress bar for a terminal or a notebook."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from streamica.pipeline.execution.runner import Progress

_BAR_FORMAT = "{desc:<9} {bar:30} {n_fmt}/{total_fmt}  {remaining} left"


@contextmanager
def open_progress_bar(progress: Progress | bool | None = None) -> Iterator[Progress | None]:
    """Yield the `progress` callback, or one that draws the current step on a terminal."""
    is_interactive = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
    if callable(progress) or not (is_interactive if progress is None else progress):
        yield progress if callable(progress) else None
        return
    from tqdm import tqdm

    with tqdm(desc="open", total=1, leave=False, bar_format=_BAR_FORMAT) as bar:

        def update_bar(step: str, done: int, total: int) -> None:
            if not done:
                bar.set_description_str(step, refresh=False)
                bar.reset(max(total, 1))
            bar.update(done - bar.n)

        yield update_bar
