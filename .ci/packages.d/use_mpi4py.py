"""Checks that mpi4py runs on rmpi. The arguments are the number of ranks, and the folder of rmpi's library."""

import re
import sys
from pathlib import Path

from mpi4py import MPI

ranks, folder = int(sys.argv[1]), sys.argv[2]
world = MPI.COMM_WORLD
assert MPI.Get_library_version().startswith("rmpi"), MPI.Get_library_version()
assert world.allgather(world.rank) == list(range(ranks)), world.size
loaded = set(re.findall(r"(/.*)/libmpi\.so\.\d", Path("/proc/self/maps").read_text()))
assert loaded == {folder}, loaded

child = "from mpi4py import MPI; p = MPI.Comm.Get_parent(); p.gather(p.rank); p.Disconnect()"
children = MPI.COMM_SELF.Spawn(sys.executable, ["-c", child], 2)
assert children.gather(None, root=MPI.ROOT) == [0, 1]
children.Disconnect()
