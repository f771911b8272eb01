//! Writes the constants, the handle types and the sentinels.

use crate::abi::Abi;
use crate::procedure::Binding;

/// The types of handle, after `MPI_`.
pub const HANDLES: &[&str] = &[
    "Comm",
    "Datatype",
    "Errhandler",
    "File",
    "Group",
    "Info",
    "Message",
    "Op",
    "Request",
    "Session",
    "Win",
];

/// The variables that mean something by their address, each in a common block that `native/sentinels.h` names:
/// the type, the name and the dimensions.
const SENTINELS: &[(&str, &str, &str)] = &[
    ("INTEGER", "BOTTOM", ""),
    ("INTEGER", "IN_PLACE", ""),
    ("INTEGER", "BUFFER_AUTOMATIC", ""),
    ("INTEGER", "UNWEIGHTED", "(1)"),
    ("INTEGER", "WEIGHTS_EMPTY", "(1)"),
    ("INTEGER", "ERRCODES_IGNORE", "(1)"),
    ("CHARACTER(LEN=1)", "ARGV_NULL", "(1)"),
    ("CHARACTER(LEN=1)", "ARGVS_NULL", "(1,1)"),
];

/// One row of `constants.txt`, in one ABI.
pub struct Constant<'a> {
    pub name: &'a str,
    c_type: &'a str,
    /// For a handle, its value in Fortran.
    pub value: i64,
}

impl Constant<'_> {
    pub fn is_handle(&self) -> bool {
        self.c_type.strip_prefix("MPI_").is_some_and(|name| HANDLES.contains(&name))
    }
}

pub fn parse(text: &str, abi: Abi) -> Result<Vec<Constant<'_>>, String> {
    let mut constants = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let [name, c_type, standard, mpich, open_mpi] = line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return Err(format!("a constant needs five fields: {line}"));
        };
        let field = [standard, mpich, open_mpi][abi as usize];
        let value = field.split_once('=').map_or(field, |(_, number)| number).trim_matches(['(', ')']);
        if value != "-" && !name.starts_with("MPI_T_") {
            let value = value.strip_prefix("0x").map_or(value.parse(), |hex| i64::from_str_radix(hex, 16));
            constants.push(Constant {
                name,
                c_type,
                value: value.map_err(|cause| format!("{cause}: {line}"))?,
            });
        }
    }
    Ok(constants)
}

/// The conversions of handles, and the constants, for the C code.
pub fn c(constants: &[Constant]) -> String {
    let conversions = HANDLES.iter().map(|&name| {
        let (kind, in_functions) = (name.to_lowercase(), name.replace("Datatype", "Type"));
        format!("HANDLE_KIND({kind}, {in_functions}, {})\n", c_handle_type(&kind))
    });
    let define = |constant @ Constant { name, c_type, value }: &Constant| {
        let cast = match () {
            () if constant.is_handle() => format!("{}_f2c", c_type["MPI_".len()..].to_lowercase()),
            () if c_type.ends_with('*') => "(void *)".into(),
            () => String::new(),
        };
        let narrowing = if constant.is_handle() { "(int)" } else { "" };
        format!("#define {name} ({cast}({narrowing}{value}))\n")
    };
    conversions.chain(constants.iter().map(define)).collect()
}

/// The type that `native/handles.h` has for a kind of handle.
pub fn c_handle_type(kind: &str) -> &'static str {
    if kind == "file" { "FileHandle" } else { "Handle" }
}

// The declarations below suit fixed and free form alike: they lie in columns 7 to 72.

fn parameter(fortran: &str, name: &str, value: impl std::fmt::Display) -> String {
    format!("      {fortran} {name}\n      PARAMETER ({name}={value})\n")
}

fn sentinel(&(fortran, name, dimensions): &(&str, &str, &str)) -> String {
    format!("      {fortran} MPI_{name}{dimensions}\n      COMMON /RMPI_{name}/ MPI_{name}\n")
}

/// What is the same in every binding.
pub fn shared(constants: &[Constant]) -> String {
    let mut code = parameter("INTEGER", "MPI_INTEGER_KIND", 4);
    for name in ["MPI_ADDRESS_KIND", "MPI_COUNT_KIND", "MPI_OFFSET_KIND"] {
        code += &parameter("INTEGER", name, 8);
    }
    // Removed in MPI 3.0, but old programs still compare with them. No datatype has these combiners.
    for (name, value) in [("HVECTOR", -1), ("HINDEXED", -2), ("STRUCT", -3)] {
        code += &parameter("INTEGER", &format!("MPI_COMBINER_{name}_INTEGER"), value);
    }
    for &Constant { name, c_type, value } in constants {
        code += &match (c_type, name.strip_prefix("MPI_F_")) {
            (_, Some("STATUS_SIZE")) => parameter("INTEGER", "MPI_STATUS_SIZE", value),
            (_, Some(field)) => parameter("INTEGER", &format!("MPI_{field}"), value + 1),
            // A Fortran string needs no room for a terminator.
            ("int", _) => parameter("INTEGER", name, value - i64::from(name.starts_with("MPI_MAX_"))),
            ("MPI_Offset", _) => parameter("INTEGER(KIND=MPI_OFFSET_KIND)", name, value),
            _ => continue,
        };
    }
    code + &SENTINELS.iter().map(sentinel).collect::<String>()
}

/// What differs between the bindings: handles, statuses and predefined callbacks.
pub fn own(constants: &[Constant], binding: Binding) -> String {
    let is_modern = binding == Binding::Modern;
    let mut code = String::new();
    for constant @ Constant { name, c_type, value } in constants {
        let callback = c_type.strip_suffix('*').filter(|name| name.contains("_function"));
        code += &match callback {
            Some("MPI_Copy_function" | "MPI_Delete_function") if is_modern => continue,
            Some(interface) if is_modern => format!("      PROCEDURE({interface}) :: {name}\n"),
            Some(_) if !name.ends_with("_C") => format!("      EXTERNAL {name}\n"),
            _ if !constant.is_handle() => continue,
            _ if is_modern => parameter(&format!("TYPE({c_type})"), name, format!("{c_type}({value})")),
            _ => parameter("INTEGER", name, value),
        };
    }
    for name in ["MPI_SUBARRAYS_SUPPORTED", "MPI_ASYNC_PROTECTS_NONBLOCKING"] {
        code += &parameter("LOGICAL", name, if is_modern { ".TRUE." } else { ".FALSE." });
    }
    let (fortran, one, many) = if is_modern {
        ("TYPE(MPI_Status)", "", "(1)")
    } else {
        ("INTEGER", "(MPI_STATUS_SIZE)", "(MPI_STATUS_SIZE,1)")
    };
    code + &sentinel(&(fortran, "STATUS_IGNORE", one)) + &sentinel(&(fortran, "STATUSES_IGNORE", many))
}

/// `mpif.h`.
pub fn include_file(constants: &[Constant]) -> String {
    let mut code = format!(
        "! The Fortran interface of rmpi.\n{}{}",
        shared(constants),
        own(constants, Binding::Classic)
    );
    let (real, address) = ("DOUBLE PRECISION", "INTEGER(KIND=MPI_ADDRESS_KIND)");
    for (fortran, name) in [(real, "WTIME"), (real, "WTICK"), (address, "AINT_ADD"), (address, "AINT_DIFF")] {
        code += &format!("      {fortran} MPI_{name}, PMPI_{name}\n      EXTERNAL MPI_{name}, PMPI_{name}\n");
    }
    code
}

/// `mpif-ext.h`. As in Open MPI, each constant has a second name without the `X`.
pub fn extensions(constants: &[Constant]) -> String {
    let both = |Constant { name, value, .. }: &Constant| {
        parameter("INTEGER", name, value) + &parameter("INTEGER", &name.replacen("MPIX_", "MPI_", 1), value)
    };
    String::from("! The extensions of rmpi: fault tolerance.\n")
        + &constants.iter().map(both).collect::<String>()
}

/// The types of `mpi_f08`'s handles, and their operators.
pub fn handle_types() -> String {
    let declare = |name| {
        format!(
            "type, bind(C) :: MPI_{name}\ninteger(c_int) :: MPI_VAL\nend type\nprivate :: {name}_eq, {name}_ne\n\
             interface operator(==)\nmodule procedure {name}_eq\nend interface\n\
             interface operator(/=)\nmodule procedure {name}_ne\nend interface\n"
        )
    };
    HANDLES.iter().map(declare).collect()
}

/// The functions behind those operators.
pub fn comparisons() -> String {
    let define = |name, (suffix, operator)| {
        format!(
            "elemental logical function {name}_{suffix}(a, b)\ntype(MPI_{name}), intent(in) :: a, b\n\
             {name}_{suffix} = a%MPI_VAL {operator} b%MPI_VAL\nend function\n"
        )
    };
    HANDLES.iter().flat_map(|name| [("eq", "=="), ("ne", "/=")].map(|it| define(name, it))).collect()
}
