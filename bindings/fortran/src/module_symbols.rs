//! Writes the symbols that programs import from the modules of MPICH and Open MPI, other than the procedures of MPI.
//!
//! They are written in C, with the macros of `native/modules.h`, so the libraries need neither gfortran nor
//! libgfortran.

use std::fmt::Write;

use crate::abi::Abi;
use crate::constants::{Constant, HANDLES};

/// What the modules of one ABI are called, and what they call their contents.
struct Modules {
    /// The modules that define the types of handles and of the status.
    types: &'static [Types],
    /// The module that holds gfortran's type information for `c_ptr` and `c_funptr`.
    c_pointers: &'static str,
    /// The module with the predefined handles of `mpi_f08`.
    handles: &'static str,
}

struct Types {
    module: &'static str,
    /// The functions behind `==` and `/=`, with `@` for the kind of handle. Some compare a handle with an integer,
    /// which has the same layout.
    equal: &'static [&'static str],
    unequal: &'static [&'static str],
}

const MPICH: Modules = Modules {
    types: &[
        Types {
            module: "mpi_f08_types",
            equal: &["mpi_@_eq", "mpi_@_f08_eq_f", "mpi_@_f_eq_f08"],
            unequal: &["mpi_@_neq", "mpi_@_f08_neq_f", "mpi_@_f_neq_f08"],
        },
        Types { module: "mpi_constants", equal: &["@eq"], unequal: &["@neq"] },
    ],
    c_pointers: "mpi_c_interface_types",
    handles: "mpi_f08_compile_constants",
};

const OPEN_MPI: Modules = Modules {
    // Those of 4.1, and those of 5.0.
    types: &[
        Types { module: "mpi_f08_types", equal: &["ompi_@_op_eq"], unequal: &["ompi_@_op_ne"] },
        Types { module: "mpi_types", equal: &["ompi_@_op_eq"], unequal: &["ompi_@_op_ne"] },
    ],
    c_pointers: "mpi_f08_types",
    handles: "mpi_f08_types",
};

/// The types that have a form of `MPI_Sizeof`: the size, the name in `mpi_f08`, and the names in MPICH's `mpi`.
const SIZES: &[(usize, &str, &[&str])] = &[
    (1, "character", &["ch", "ch1"]),
    (4, "logical", &["l", "l4"]),
    (1, "int8", &["i1"]),
    (2, "int16", &["i2"]),
    (4, "int32", &["i", "i4"]),
    (8, "int64", &["i8"]),
    (4, "real32", &["r", "r4"]),
    (8, "real64", &["d", "r8"]),
    (16, "real128", &[]),
    (8, "complex32", &["cx", "cx8"]),
    (16, "complex64", &["cx16"]),
    (32, "complex128", &[]),
];

/// The highest rank of an array in gfortran.
const MAX_RANK: usize = 15;

/// The C source for one ABI. rmpi's own modules are compiled from Fortran, so that of the standard ABI is empty.
pub fn definitions(abi: Abi, constants: &[Constant]) -> String {
    let modules = match abi {
        Abi::Standard => return String::new(),
        Abi::Mpich => MPICH,
        Abi::OpenMpi => OPEN_MPI,
    };
    let mut code = String::from("#include \"modules.h\"\n\n");
    for types in modules.types {
        code += &derived_types(types);
    }
    for name in ["C_ptr", "C_funptr"] {
        writeln!(code, "DERIVED_TYPE({}, __iso_c_binding_{name}, 0, sizeof(void *));", modules.c_pointers)
            .unwrap();
    }
    for Constant { name, value, .. } in constants.iter().filter(|constant| constant.is_handle()) {
        for symbol in handle_symbols(abi, modules.handles, &name.to_lowercase()) {
            writeln!(code, "const int {symbol} = (int){value};").unwrap();
        }
    }
    for &(bytes, name, short_names) in SIZES {
        writeln!(code, "SIZEOF({name}, {bytes})").unwrap();
        for symbol in sizeof_symbols(abi, name, short_names) {
            writeln!(code, "ALIAS({symbol}, sizeof_{name});").unwrap();
        }
    }
    code
}

fn derived_types(&Types { module, equal, unequal }: &Types) -> String {
    let describe = |kind: &str, bytes| {
        let name = format!("{module}_Mpi_{kind}");
        format!("DERIVED_TYPE({module}, {name}, {}, {bytes});\n", type_hash(&name))
    };
    let mut code = describe("status", "STATUS_BYTES");
    for kind in HANDLES.iter().map(|kind| kind.to_lowercase()) {
        code += &describe(&kind, "sizeof(int)");
        for (names, function) in [(equal, "are_equal"), (unequal, "are_unequal")] {
            for name in names {
                writeln!(code, "ALIAS(__{module}_MOD_{}, {function});", name.replace('@', &kind)).unwrap();
            }
        }
    }
    code
}

/// The number that gfortran gives a derived type: the sdbm hash of its name, cut to eight digits.
fn type_hash(name: &str) -> u32 {
    name.bytes().fold(0_u32, |hash, byte| hash.wrapping_mul(65599).wrapping_add(byte.into())) % 100_000_000
}

fn handle_symbols(abi: Abi, module: &str, name: &str) -> Vec<String> {
    let mut symbols = vec![format!("__{module}_MOD_{name}")];
    if abi == Abi::OpenMpi {
        // Before Open MPI 4.1, the handles were variables with these names.
        symbols.push(format!("ompi_f08_{}", name.trim_end_matches("_t")));
        if name == "mpi_cxx_float_complex" {
            symbols.extend(handle_symbols(abi, module, "mpi_cxx_complex"));
        }
    }
    symbols
}

fn sizeof_symbols(abi: Abi, name: &str, short_names: &[&str]) -> Vec<String> {
    if abi == Abi::OpenMpi {
        let shapes = (1..=MAX_RANK).map(|rank| format!("r{rank}")).chain(["scalar".into()]);
        let both = |shape| ["mpi", "pmpi"].map(|prefix| format!("{prefix}_sizeof_{name}_{shape}_"));
        return shapes.flat_map(both).collect();
    }
    let mark = if name.ends_with(|last: char| last.is_ascii_digit()) { "x" } else { "" };
    // A `v` marks the form for a vector.
    let both = |name| ["", "v"].map(|shape| format!("__mpi_sizeofs_MOD_mpi_sizeof_{name}{shape}"));
    short_names
        .iter()
        .flat_map(both)
        .chain([format!("__mpi_f08_types_MOD_mpi_sizeof_{mark}{name}")])
        .collect()
}
