"""Loads rmpi's C library and tests/rust/guest.rs as Python does, with symbols that no other library sees."""

import ctypes
import sys

order, library, rust = sys.argv[1:]
guest = ctypes.CDLL(rust)
if order == "rust-first":
    guest.guest_init()
mpi = ctypes.CDLL(library)
if order == "c-first":
    mpi.MPI_Init(None, None)
elif order == "loaded-first":
    guest.guest_init()
guest.guest_print_handle()
print("sum", guest.guest_sum(7), flush=True)
if order == "c-first":
    guest.guest_poll()
    mpi.MPI_Finalize()
    guest.guest_poll()
elif order == "rust-first":
    mpi.MPI_Init(None, None)
