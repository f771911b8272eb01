"""Makes sure that a program runs on the MPI that is meant, and on no other."""

import ctypes
import os
import re
from pathlib import Path

MAX_LIBRARY_VERSION_STRING = 8192


def check_library() -> None:
    """Call it after the imports, when every library is loaded. Without EXPECTED_LIBRARIES, it must not be rmpi."""
    maps = Path("/proc/self/maps").read_text()
    libraries = set(re.findall(r"/.*/libmpi(?:ch)?(?:fort|cxx|_\w+)?(?:-gfortran)?\.so\S*", maps))
    (c_library,) = (path for path in libraries if re.search(r"/libmpi(ch|_abi)?\.so", path))
    version = ctypes.create_string_buffer(MAX_LIBRARY_VERSION_STRING)
    ctypes.CDLL(c_library).MPI_Get_library_version(version, ctypes.byref(ctypes.c_int()))
    ours = os.environ.get("EXPECTED_LIBRARIES")
    assert version.value.startswith(b"rmpi") == bool(ours), version.value
    assert not ours or all(path.startswith(ours) for path in libraries), libraries
