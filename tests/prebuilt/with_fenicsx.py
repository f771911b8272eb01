"""Solves Poisson's equation by finite elements on a partitioned mesh, for a solution that they hold exactly."""

import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem
from loaded import check_library
from mpi4py import MPI

check_library()
world = MPI.COMM_WORLD
square = mesh.create_unit_square(world, 24, 24)
space = fem.functionspace(square, ("Lagrange", 2))
exact = fem.Function(space)
exact.interpolate(lambda x: 1 + x[0] ** 2 + 2 * x[1] ** 2)
square.topology.create_connectivity(1, 2)
boundary = fem.locate_dofs_topological(space, 1, mesh.exterior_facet_indices(square.topology))

trial, test = ufl.TrialFunction(space), ufl.TestFunction(space)
problem = LinearProblem(
    ufl.dot(ufl.grad(trial), ufl.grad(test)) * ufl.dx,
    -6 * test * ufl.dx,
    bcs=[fem.dirichletbc(exact, boundary)],
    petsc_options_prefix="poisson_",
    petsc_options={"ksp_type": "preonly", "pc_type": "lu", "pc_factor_mat_solver_type": "mumps"},
)
solution = problem.solve()
assert np.abs(solution.x.array - exact.x.array).max() < 1e-9
integral = world.allreduce(fem.assemble_scalar(fem.form(solution * ufl.dx)))
if world.rank == 0:
    print(f"answer: {world.size} ranks found a solution with the integral {integral:.9f}")
