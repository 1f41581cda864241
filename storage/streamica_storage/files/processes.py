"""Whether a process of this machine is still running."""


def is_process_dead(pid: int, seconds_after_boot: float | None = None) -> bool:
    """Process IDs are reused, so one with another start time, if that is given, is dead too."""
    import psutil

    try:
        if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            return True
        return seconds_after_boot is not None and get_start_time(pid) != seconds_after_boot
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def get_start_time(pid: int) -> float:
    """Return the seconds from boot to a process's start, which do not depend on the clock."""
    import psutil

    return round(float(psutil.Process(pid).create_time() - psutil.boot_time()), 1)
