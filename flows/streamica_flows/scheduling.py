"""Scheduled runs of an archive."""

import re
import threading
from contextlib import suppress
from contextvars import copy_context
from pathlib import PurePath
from typing import Any

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from streamica.errors import InvalidOptionError
from streamica_flows.archive import separate_archive
from streamica_flows.crash_detection import mark_crashed
from streamica_storage.files.locations import strip_credentials
from streamica_storage.recording.fingerprint import compute_digest

SCHEDULE_SLUG = "streamica-serve"
CRASH_POLL_INTERVAL_SECONDS = 30.0


def parse_schedule(cron: str, timezone: str | None) -> CronSchedule:
    """The default time zone is this machine's."""
    from tzlocal import get_localzone_name

    zone = timezone or get_localzone_name() or "UTC"
    try:
        return CronSchedule(cron=cron, timezone=zone)
    except ValidationError as error:
        if error.errors()[0]["loc"][0] == "timezone":
            raise InvalidOptionError(
                f"{zone!r} is not a time zone. Give one like Europe/Paris."
            ) from None
        raise InvalidOptionError(
            f"{cron!r} is not a valid schedule. "
            "Give the minute, hour, day, month and weekday in quotes: "
            '"0 2 * * *" is every night at two.'
        ) from None


def require_no_credentials(*locations: str) -> None:
    for location in locations:
        if (display_name := strip_credentials(location)) != location:
            raise InvalidOptionError(
                f"{display_name} was given with a credential, which a schedule would store "
                "and show. "
                "Leave it out of the URL, and put it in the environment."
            )


def serve_archive(schedule: CronSchedule, **parameters: Any) -> None:
    """Register `separate_archive`, and start its runs until a signal comes."""
    # Named after its output, a deployment is replaced by the next one that writes there.
    slug = re.sub(r"[^\w.-]+", "-", PurePath(parameters["input_dir"]).name)
    name = f"{slug}-{compute_digest(parameters['output_dir'])[:6]}"
    existing = _find_deployment(name)
    stop_event = threading.Event()
    mark_crashed(orphaned=existing.id if existing else None)
    threading.Thread(
        target=copy_context().run, args=(_poll_crashed_runs, stop_event), daemon=True
    ).start()
    try:
        separate_archive.serve(
            name=name,
            schedules=_merge_schedules(schedule, existing),
            parameters=parameters,
            global_limit=ConcurrencyLimitConfig(
                limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
            ),
            entrypoint_type=EntrypointType.MODULE_PATH,
            print_starting_message=False,
        )
    finally:
        stop_event.set()


def _find_deployment(name: str) -> DeploymentResponse | None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        return client.read_deployment_by_name(f"{separate_archive.name}/{name}")
    return None


def _merge_schedules(schedule: CronSchedule, existing: DeploymentResponse | None) -> list[Any]:
    """Replace the command's previous schedule, and keep those that were added in the UI."""
    others = [
        DeploymentScheduleCreate(
            schedule=entry.schedule,
            active=entry.active,
            parameters=entry.parameters,
            slug=entry.slug or f"added-{entry.id.hex[:6]}",
        )
        for entry in (existing.schedules if existing else [])
        if entry.slug != SCHEDULE_SLUG
        and (entry.slug or entry.parameters or entry.schedule != schedule)
    ]
    return [DeploymentScheduleCreate(schedule=schedule, active=True, slug=SCHEDULE_SLUG), *others]


def _poll_crashed_runs(stop_event: threading.Event) -> None:
    """A run may outlive a killed `serve`, and then die with no parent to report it."""
    while not stop_event.wait(CRASH_POLL_INTERVAL_SECONDS):
        with suppress(httpx.HTTPError):
            mark_crashed()


def get_ui_address() -> str:
    return strip_credentials(str(get_current_settings().ui_url))
