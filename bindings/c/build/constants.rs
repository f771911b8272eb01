//! Writes `api/constants.txt` as C macros and as Rust constants.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::openmpi;
use crate::table::Abi;

/// The types whose constants `mpi.h.in` declares as enumerators.
const ENUMS: [&str; 2] = ["MPI_T_cb_safety", "MPI_T_source_order"];

pub fn rows(text: &str) -> impl Iterator<Item = [&str; 5]> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields.try_into().unwrap_or_else(|_| panic!("a constant needs five fields: {line}"))
    })
}

/// The macros of the standard ABI whose names have this prefix.
pub fn header(text: &str, prefix: &str) -> String {
    let define = |[name, c, value, ..]: [&str; 5]| match c {
        _ if value == "-" || ENUMS.contains(&c) => String::new(),
        "int" if value.starts_with('-') => format!("#define {name} ({value})\n"),
        "int" => format!("#define {name} {value}\n"),
        _ => format!("#define {name} (({c}){value})\n"),
    };
    rows(text).filter(|[name, ..]| name.starts_with(prefix)).map(define).collect()
}

/// The constants of one ABI, and lists of its handles and error classes by name.
pub fn rust(text: &str, abi: Abi) -> String {
    let mut code = String::new();
    let mut lists = BTreeMap::<String, String>::new();
    for [name, c, standard, mpich, openmpi] in rows(text) {
        let value = match abi {
            Abi::Standard => standard.into(),
            Abi::Mpich => mpich.into(),
            Abi::OpenMpi => openmpi::value(c, openmpi),
        };
        let rust = match c {
            _ if value == "-" => continue,
            _ if c == "int" || ENUMS.contains(&c) => "i32",
            _ if c == "MPI_Offset" || c.ends_with('*') || c.starts_with("MPI_T_") => "isize",
            _ => "u32",
        };
        writeln!(code, "pub const {name}: {rust} = {value};").unwrap();
        let list = match rust {
            "u32" => c["MPI_".len()..].to_uppercase() + "_VALUES",
            _ if name.starts_with("MPI_ERR_") && name != "MPI_ERR_LASTCODE" => "CLASS_VALUES".into(),
            _ if name.starts_with("MPIX_ERR_") => "CLASS_VALUES".into(),
            _ if name.starts_with("MPI_T_ERR_") => "TOOL_ERROR_VALUES".into(),
            _ => continue,
        };
        write!(lists.entry(list).or_default(), "({name:?}, {value}), ").unwrap();
    }
    for (list, entries) in lists {
        writeln!(code, "pub const {list}: &[(&str, u32)] = &[{entries}];").unwrap();
    }
    code
}
