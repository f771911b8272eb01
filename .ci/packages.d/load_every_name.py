"""Loads each library in the folder of an ABI, and checks that they all lead to one MPI."""

import ctypes
import sys
from pathlib import Path

addresses = {
    path.name: ctypes.cast(ctypes.CDLL(str(path)).PMPI_Init, ctypes.c_void_p).value
    for path in Path(sys.argv[1]).glob("*.so*")
}
assert len(addresses) > 1 and len(set(addresses.values())) == 1, addresses
