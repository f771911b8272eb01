//! Writes the interface blocks of the modules.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::procedure::{Binding, Procedure};

/// The arguments of the datatype functions whose keywords have `array_of_` before their names in the table.
const ARRAYS: &[&str] = &[
    "blocklengths",
    "displacements",
    "types",
    "sizes",
    "subsizes",
    "starts",
    "gsizes",
    "distribs",
    "dargs",
    "psizes",
    "integers",
    "addresses",
    "large_counts",
    "datatypes",
];

/// The interfaces of `use mpi`.
pub fn classic(procedures: &[Procedure]) -> String {
    let mut code = String::new();
    for (procedure, prefix) in procedures.iter().flat_map(|it| it.prefixes().map(|prefix| (it, prefix))) {
        let name = format!("{prefix}{}", procedure.specific());
        let interface = body(procedure, &name);
        if procedure.has_pointer_form() {
            let second = body(procedure, &format!("{name}_cptr")).replace(
                "integer(MPI_ADDRESS_KIND), intent(out) :: baseptr",
                "type(c_ptr), intent(out) :: baseptr",
            );
            writeln!(code, "interface {name}\n{interface}{second}end interface").unwrap();
        } else {
            writeln!(code, "interface\n{interface}end interface").unwrap();
        }
    }
    code
}

/// The interfaces of `use mpi_f08`. A large-count form shares its generic name with the plain one.
pub fn modern(procedures: &[Procedure]) -> String {
    let mut generics = BTreeMap::<&str, Vec<&Procedure>>::new();
    for procedure in procedures {
        // Forms that differ only in a callback cannot be told apart, and keep their own names.
        let name = procedure.function.name.as_str();
        let has_callback =
            procedure.arguments.iter().any(|argument| argument.fortran.starts_with("procedure"));
        let forms =
            generics.entry(name.strip_suffix("_c").filter(|_| !has_callback).unwrap_or(name)).or_default();
        // Addresses and large counts are of one kind, so some large-count forms add nothing.
        let types = |it: &Procedure| it.arguments.iter().map(|argument| argument.pointee).collect::<Vec<_>>();
        if forms.iter().all(|form| types(form) != types(procedure)) {
            forms.push(procedure);
        }
    }
    let mut code = String::new();
    for (name, forms) in generics {
        for prefix in forms[0].prefixes() {
            let bodies: String =
                forms.iter().map(|it| body(it, &format!("{prefix}{}", it.specific()))).collect();
            writeln!(code, "interface {prefix}{name}\n{bodies}end interface").unwrap();
        }
    }
    code
}

fn body(procedure: &Procedure, name: &str) -> String {
    let is_modern = procedure.binding == Binding::Modern;
    let (mut names, mut lines) = (Vec::new(), String::new());
    for argument in procedure.arguments.iter().filter(|argument| !argument.fortran.is_empty()) {
        let keyword = keyword(&argument.name);
        if argument.is_choice && !is_modern {
            writeln!(lines, "!GCC$ ATTRIBUTES NO_ARG_CHECK :: {keyword}").unwrap();
        }
        writeln!(lines, "{} :: {keyword}{}", argument.fortran, argument.dimensions).unwrap();
        names.push(keyword);
    }
    if procedure.has_ierror() {
        writeln!(lines, "integer{}, intent(out) :: ierror", if is_modern { ", optional" } else { "" })
            .unwrap();
        names.push("ierror".into());
    }
    for argument in &procedure.arguments {
        if let Some(alias) = argument.alias {
            writeln!(lines, "{} :: {alias}{}", argument.fortran, argument.dimensions).unwrap();
            names.push(alias.into());
        }
    }
    let mut unit = "subroutine";
    if let Some((_, fortran)) = procedure.result() {
        unit = "function";
        writeln!(lines, "{fortran} :: {name}").unwrap();
    }
    let binding = if procedure.is_bind_c() { format!(" bind(C, name='{name}')") } else { String::new() };
    format!("{unit} {name}({}){binding}\nimport\nimplicit none\n{lines}end {unit}\n", names.join(", "))
}

fn keyword(name: &str) -> String {
    match name {
        "indx" => "index".into(),
        _ if ARRAYS.contains(&name) => format!("array_of_{name}"),
        _ => name.into(),
    }
}
