"""The decorators of compiled loops, and an exp and a log that such loops can vectorise.

The C library's exp and log take one number at a time. These are polynomials on the bits of a
float32, good to a few units in the last place, which the compiler turns into SIMD code.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from streamica.ica.kernels.cache import serialize_compilation, use_cache_directory

f32 = np.float32

# Everything that speeds up arithmetic, except the promise that no NaN or infinity occurs.
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"},
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
    # A kernel that is called by symbol runs whichever copy was loaded first, and the copies round
    # differently: a process that compiles would then disagree with one that loads the cache.
    "forceinline": True,
}


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function, cache it on disk, and run it without the GIL."""
    with use_cache_directory(function.__module__) as cache:
        dispatcher = numba.njit(cache=cache, **_OPTIONS)(function)
    is_cached = cache and not numba.config.DISABLE_JIT
    return cast(Function, serialize_compilation(dispatcher) if is_cached else dispatcher)


def compile_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function for kernels alone, which is quicker. A call from Python would crash."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a function into each calling kernel, so that it can take a function as an argument."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


@compile_internal
def exp2(x: Any) -> Any:
    """Return 2**x, with x clipped to ±60 so that a product of two stays a normal float32."""
    x = min(max(x, f32(-60)), f32(60))
    integer_part = np.floor(x + f32(0.5))
    y = (x - integer_part) * f32(0.6931471805599453)
    tail = f32(1 / 6) + y * (f32(1 / 24) + y * (f32(1 / 120) + y * f32(1 / 720)))
    power = np.int32((np.int32(integer_part) + 127) << 23).view(np.float32)
    return power * (f32(1) + y * (f32(1) + y * (f32(1 / 2) + y * tail)))


@compile_internal
def log2(x: Any) -> Any:
    """Return log2(x) of a positive float32, by ln m = 2 artanh((m − 1)/(m + 1)) near m = 1."""
    bits = f32(x).view(np.int32)
    exponent = np.int32(bits - 0x3F3504F3) >> 23  # The constant is √½.
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    y = (mantissa - f32(1)) / (mantissa + f32(1))
    z = y * y
    series = f32(1) + z * (f32(1 / 3) + z * (f32(1 / 5) + z * f32(1 / 7)))
    return f32(np.int32(exponent)) + f32(2.8853900817779268) * y * series
