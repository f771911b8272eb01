"""All ranks write one HDF5 file, and each reads it back alone. The argument is a folder to write in."""

import sys
from pathlib import Path

import h5py
import numpy as np
from loaded import check_library
from mpi4py import MPI

check_library()
world = MPI.COMM_WORLD
path = Path(sys.argv[1], "parallel.h5")
whole = np.arange(240 * 240, dtype=float).reshape(240, 240)
rows = slice(240 * world.rank // world.size, 240 * (world.rank + 1) // world.size)
columns = slice(world.rank, None, world.size)

with h5py.File(path, "w", driver="mpio", comm=world) as file:
    file.create_dataset("independent", whole.shape, float)[rows] = whole[rows]
    for name, chunks, compression in [
        ("collective", None, None),
        ("chunked", (50, 50), None),
        ("compressed", (50, 50), "gzip"),
    ]:
        dataset = file.create_dataset(name, whole.shape, float, chunks=chunks, compression=compression)
        with dataset.collective:
            dataset[:, columns] = whole[:, columns]

with h5py.File(path, "r", driver="mpio", comm=world) as file:
    for dataset in file.values():
        with dataset.collective:
            assert np.array_equal(dataset[rows], whole[rows]), dataset.name

with h5py.File(path, "r") as file:
    assert len(file) == 4
    for dataset in file.values():
        assert np.array_equal(dataset[:], whole), dataset.name
        if world.rank == 0:
            print(f"answer: {world.size} ranks wrote {dataset.name}, with the sum {dataset[:].sum()}")
