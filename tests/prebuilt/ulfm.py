"""Every method of fault tolerance in mpi4py, around the death of rank 1 and then of rank 3. Needs 4 ranks.

With the argument `wheel` it leaves out Ishrink, for which PyPI's wheel does not call MPIX_Comm_ishrink.
"""

import os
import signal
import sys
from collections.abc import Callable

from mpi4py import MPI


def die_if(condition: bool) -> None:
    if condition:
        os.kill(os.getpid(), signal.SIGKILL)


def error_of(call: Callable[[], object]) -> int:
    try:
        call()
    except MPI.Exception as error:
        return int(error.Get_error_class())
    return int(MPI.SUCCESS)


def main() -> None:
    world = MPI.COMM_WORLD
    rank = world.Get_rank()
    assert "rmpi" in MPI.Get_library_version()
    die_if(rank == 1)
    assert error_of(lambda: world.recv(source=1)) == MPI.ERR_PROC_FAILED
    assert world.Get_failed().Translate_ranks(None, world.Get_group()) == [1]
    assert error_of(lambda: world.Agree(1)) == MPI.ERR_PROC_FAILED
    assert world.Ack_failed() == 1 and not world.Is_revoked()
    assert world.Agree(15 - (1 << rank)) == 2
    flag = memoryview(bytearray(4)).cast("i")
    flag[0] = 6 + rank // 2
    world.Iagree(flag).Wait()
    assert flag[0] == 6

    if rank == 0:
        world.Revoke()
    assert error_of(lambda: world.recv(source=0)) == MPI.ERR_REVOKED
    assert world.Is_revoked()
    rest = world.Shrink()
    assert rest.Get_size() == 3
    die_if(rank == 3)
    last, request = (rest.Shrink(), MPI.Request()) if "wheel" in sys.argv else rest.Ishrink()
    request.Wait()
    assert last.allgather(rank) == [0, 2]
    print("survived")


main()
