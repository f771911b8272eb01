//! What only Open MPI's ABI needs: the variables whose addresses are its predefined handles, and its own choice of
//! names for the functions. `src/abi/address_handles.rs` uses the variables.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::constants;
use crate::table::Function;

/// Each kind of handle, and the size of its variables. An executable reserves that many bytes for its own copy of
/// one, and the loader warns if the library's is larger.
const KINDS: [(&str, usize); 11] = [
    ("MPI_Comm", 512),
    ("MPI_Datatype", 512),
    ("MPI_Errhandler", 1024),
    ("MPI_File", 1536),
    ("MPI_Group", 256),
    ("MPI_Info", 256),
    ("MPI_Message", 256),
    ("MPI_Op", 2048),
    ("MPI_Request", 256),
    ("MPI_Session", 512),
    ("MPI_Win", 512),
];

/// The low bits of rt's number for a predefined handle, which hold its value in Fortran.
const FORTRAN_BITS: u32 = 7;
/// How many numbers there are. Kinds count from 1, so that 0 is no handle.
const NUMBERS: usize = (KINDS.len() + 1).next_power_of_two() << FORTRAN_BITS;

/// The variable behind a predefined handle.
struct Variable<'a> {
    symbol: &'a str,
    size: usize,
    number: usize,
}

/// Reads a field of `constants.txt` that has the form `SYMBOL=N`, for a constant of the C type `c`.
fn variable<'a>(c: &str, field: &'a str) -> Option<Variable<'a>> {
    let (symbol, fortran) = field.split_once('=')?;
    let kind =
        KINDS.iter().position(|kind| kind.0 == c).unwrap_or_else(|| panic!("{c} is no kind of handle"));
    let fortran = fortran.parse::<usize>().ok().filter(|fortran| fortran >> FORTRAN_BITS == 0);
    let fortran = fortran.unwrap_or_else(|| panic!("{field} needs a number of {FORTRAN_BITS} bits"));
    Some(Variable { symbol, size: KINDS[kind].1, number: (kind + 1) << FORTRAN_BITS | fortran })
}

/// The value that Rust gets for a field in Open MPI's column: for a handle, rt's number.
pub fn value(c: &str, field: &str) -> String {
    variable(c, field).map_or(field.trim_matches(['(', ')']).into(), |variable| variable.number.to_string())
}

/// The Rust constants that describe the numbering.
pub fn numbering() -> String {
    format!("const FORTRAN_BITS: u32 = {FORTRAN_BITS};\nconst PREDEFINED_NUMBERS: usize = {NUMBERS};\n")
}

/// C that defines the variables and the list of their addresses. The loader fills the list, with the address of the
/// executable's copy where there is one.
pub fn variables(text: &str) -> String {
    let all = constants::rows(text).filter_map(|[_, c, _, _, field]| variable(c, field));
    // Synonyms share a variable.
    let by_number = BTreeMap::from_iter(all.map(|variable| (variable.number, variable)));
    let (mut code, mut addresses) = (String::new(), String::new());
    for Variable { symbol, size, number } in by_number.into_values() {
        writeln!(code, "_Alignas(16) char {symbol}[{size}] = {{0}};").unwrap();
        writeln!(addresses, "    [{number}] = {symbol},").unwrap();
    }
    code + &format!("void *const rmpi_predefined_addresses[{NUMBERS}] = {{\n{addresses}}};\n")
}

/// The prefixes under which a function is exported, besides `PMPI_`.
pub fn prefixes(function: &Function) -> &'static [&'static str] {
    if function.is_hidden_in_openmpi() {
        // The Fortran library still calls some by their PMPI_ names.
        &[]
    } else if function.is_openmpi_extension() {
        &["MPI_", "MPIX_", "PMPIX_"]
    } else {
        &["MPI_"]
    }
}
