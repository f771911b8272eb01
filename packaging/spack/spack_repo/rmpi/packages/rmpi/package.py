"""rmpi for Spack 1.0 and later. See docs/installing.md."""

from pathlib import Path
from types import ModuleType

from spack.package import (
    EnvironmentModifications,
    Executable,
    LibraryList,
    Prefix,
    Spec,
    depends_on,
    find_libraries,
    license,
    provides,
    requires,
    version,
    working_dir,
)
from spack_repo.builtin.build_systems.generic import Package


class Rmpi(Package):  # type: ignore[misc]  # mypy does not have Spack.
    """An implementation of the Message Passing Interface, written in Rust."""

    # The clone that holds this file.
    git = f"file://{Path(__file__).resolve().parents[6]}"

    license("MIT OR Apache-2.0")

    version("main", branch="main")

    provides("mpi@:5.0")

    depends_on("c", type="build")
    depends_on("fortran", type="build")
    depends_on("rust@1.89:", type="build")

    requires("platform=linux")
    requires("%fortran=gcc", msg="rmpi's Fortran interface needs gfortran")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        with working_dir(self.stage.source_path):
            script = Executable("scripts/install")
            script(prefix, extra_env={"CARGO_BUILD_JOBS": str(self.module.make_jobs)})

    @property
    def libs(self) -> LibraryList:
        """The libraries of the standard ABI. A dependent asks for Fortran's with spec["mpi:fortran"]."""
        wants_fortran = {"fortran", "f77", "f90"} & set(self.spec.last_query.extra_parameters)
        names = ["libmpifort_abi", "libmpi_abi"] if wants_fortran else ["libmpi_abi"]
        return find_libraries(names, root=self.prefix.lib)

    def setup_dependent_package(self, module: ModuleType, dependent_spec: Spec) -> None:
        self.spec.mpicc = self.prefix.bin.mpicc
        self.spec.mpicxx = self.prefix.bin.mpicxx
        self.spec.mpifc = self.prefix.bin.mpifort
        self.spec.mpif77 = self.prefix.bin.mpif77

    def setup_dependent_build_environment(self, env: EnvironmentModifications, dependent_spec: Spec) -> None:
        """Has the wrappers run the dependent's compilers. It has only those of the languages that it uses."""
        compilers = vars(dependent_spec.package.module)
        for variable, name in ("RMPI_CC", "spack_cc"), ("RMPI_CXX", "spack_cxx"), ("RMPI_FC", "spack_fc"):
            if compilers.get(name):
                env.set(variable, compilers[name])

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        for wrapper in "mpicc", "mpicxx", "mpif77", "mpif90":
            env.set(wrapper.upper(), self.prefix.bin.join(wrapper))
