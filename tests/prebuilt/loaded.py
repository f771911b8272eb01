"""Makes sure that a program runs on rmpi, and on no other MPI."""

import ctypes
import os
import re
from pathlib import Path

MAX_LIBRARY_VERSION_STRING = 8192


def require_rmpi() -> None:
    """Call it after the imports, when every library is loaded."""
    version = ctypes.create_string_buffer(MAX_LIBRARY_VERSION_STRING)
    ctypes.CDLL(None).MPI_Get_library_version(version, ctypes.byref(ctypes.c_int()))
    assert version.value.startswith(b"rmpi"), version.value
    maps = Path("/proc/self/maps").read_text()
    libraries = re.findall(r"(/.*)/libmpi(?:ch)?(?:fort)?\.so", maps)
    assert set(libraries) == {os.environ["EXPECTED_MPI_FOLDER"]}, libraries
