"""Solves Poisson's equation for a known solution. The argument is cg, hypre or mumps."""

import sys

import numpy as np
from loaded import check_library
from petsc4py import PETSc

SIDE = 48
METHODS = {"cg": ("cg", "jacobi"), "hypre": ("cg", "hypre"), "mumps": ("preonly", "lu")}

check_library()
assert PETSc.COMM_WORLD.size > 1
matrix = PETSc.Mat().createAIJ(SIDE * SIDE, nnz=(5, 4))
rows = range(*matrix.getOwnershipRange())
for row in rows:
    x, y = divmod(row, SIDE)
    matrix[row, row] = 4
    for i, j in (x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1):
        if 0 <= i < SIDE and 0 <= j < SIDE:
            matrix[row, i * SIDE + j] = -1
matrix.assemble()

exact = np.sin(np.array(rows))
solution, right_side = matrix.createVecs()
solution.array[:] = exact
matrix.mult(solution, right_side)
solution.zeroEntries()

method, preconditioner = METHODS[sys.argv[1]]
solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType(method)
solver.getPC().setType(preconditioner)
if preconditioner == "lu":
    solver.getPC().setFactorSolverType("mumps")
solver.setTolerances(rtol=1e-12)
solver.solve(right_side, solution)
assert solver.getConvergedReason() > 0, solver.getConvergedReason()
assert np.abs(solution.array - exact).max() < 1e-8
PETSc.Sys.Print(f"answer: {PETSc.COMM_WORLD.size} ranks found a solution with the norm {solution.norm():.7f}")
