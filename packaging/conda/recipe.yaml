# A recipe for rattler-build, which builds the checkout that holds it. See docs/installing.md.
context:
  # The first test below holds this to Cargo.toml.
  version: 0.1.0

package:
  name: rmpi
  version: ${{ version }}

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    - if: build_platform == target_platform
      then: scripts/install "$PREFIX"
      # conda-forge's Rust sets this variable.
      else: scripts/install --target "$CARGO_BUILD_TARGET" "$PREFIX"

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('fortran') }}
    - ${{ compiler('rust') }}
    - ${{ stdlib('c') }}
  ignore_run_exports:
    # Fortran programs bring their own runtime, and rmpi's libraries use none of it.
    from_package:
      - ${{ compiler('fortran') }}
  run_exports:
    - ${{ pin_subpackage('rmpi', upper_bound=None) }}
  run_constraints:
    # Other MPIs own bin/mpiexec and include/mpi.h too. Their `external` builds have no files.
    - mpich * external_*
    - openmpi * external_*
    - impi_rt <0.0a0
    - mvapich <0.0a0

tests:
  - files:
      source:
        - tests/cmake/sum.c
        - tests/cmake/sum.f90
    requirements:
      run:
        - gcc ${{ c_compiler_version }}.*
        - gfortran ${{ fortran_compiler_version }}.*
    script:
      - rmpi-info --version | grep -Fx 'rmpi-info ${{ version }}'
      - mpicc tests/cmake/sum.c -o c
      - mpiexec -n 3 --timeout 60 ./c | grep -x '3 ranks sum to 3'
      - mpifort tests/cmake/sum.f90 -o fortran
      - mpiexec -n 3 --timeout 60 ./fortran | grep -x '3 ranks sum to 3'

about:
  summary: An implementation of the Message Passing Interface
  license: MIT OR Apache-2.0
  license_file:
    - LICENSE-MIT
    - LICENSE-APACHE
