# The compilers and the glibc that recipe.yaml builds with.
c_compiler: [gcc]
c_compiler_version: ["14"]
fortran_compiler: [gfortran]
fortran_compiler_version: ["14"]
rust_compiler: [rust]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
