"""Estimation of the time that an archive run still needs."""

from collections import Counter
from collections.abc import Iterable

from streamica.archive.jobs import Job

# A fit costs about as much as reading this many bytes, however short the recording.
FIXED_COST_BYTES = 2**25


class EtaEstimator:
    """Extrapolates from finished jobs by size, separately for those that use all workers."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._remaining_cost = Counter[bool]()
        self._timed_cost = Counter[bool]()
        self._seconds = {False: 0.0, True: 0.0}
        for job in jobs:
            self._remaining_cost[job.uses_all_workers] += _estimate_cost(job)
        self._total_cost = self._remaining_cost.total()

    @property
    def done_fraction(self) -> float:
        return 1 - self._remaining_cost.total() / self._total_cost if self._total_cost else 1

    def record_job(self, job: Job, seconds: float | None, *, n_concurrent: int = 1) -> None:
        """A job without `seconds`, such as a failed one, does not enter the estimate."""
        self._remaining_cost[job.uses_all_workers] -= _estimate_cost(job)
        if seconds is not None:
            self._timed_cost[job.uses_all_workers] += _estimate_cost(job)
            self._seconds[job.uses_all_workers] += seconds / n_concurrent

    def estimate_seconds_left(self) -> float | None:
        """Return None until a job has been timed."""
        seconds_per_cost = {
            uses_all_workers: self._seconds[uses_all_workers] / cost
            for uses_all_workers, cost in self._timed_cost.items()
        }
        if not seconds_per_cost:
            return None
        return sum(
            seconds_per_cost.get(uses_all_workers, max(seconds_per_cost.values())) * remaining_cost
            for uses_all_workers, remaining_cost in self._remaining_cost.items()
        )


def _estimate_cost(job: Job) -> int:
    return job.size + FIXED_COST_BYTES
