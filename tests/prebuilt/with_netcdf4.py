"""All ranks write one netCDF file, and each reads it back alone. The argument is a folder to write in."""

import sys
from pathlib import Path

import numpy as np
from loaded import check_library
from mpi4py import MPI
from netCDF4 import Dataset

check_library()
world = MPI.COMM_WORLD
whole = np.arange(3 * 240, dtype=float).reshape(3, 240)
columns = slice(240 * world.rank // world.size, 240 * (world.rank + 1) // world.size)

# The first goes through HDF5, and the second through PnetCDF.
for file_format in "NETCDF4", "NETCDF3_64BIT_DATA":
    path = str(Path(sys.argv[1], f"{file_format}.nc"))
    with Dataset(path, "w", format=file_format, parallel=True, comm=world) as file:
        file.createDimension("time", None)
        file.createDimension("x", 240)
        variable = file.createVariable("height", float, ("time", "x"))
        variable.set_collective(True)
        for step, row in enumerate(whole):
            variable[step, columns] = row[columns]
    world.Barrier()
    with Dataset(path) as file:
        assert np.array_equal(file["height"][:], whole), file_format
        if world.rank == 0:
            print(f"answer: {world.size} ranks wrote {file_format}, with the sum {file['height'][:].sum()}")
