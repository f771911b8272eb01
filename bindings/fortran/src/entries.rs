//! Writes the C functions that Fortran calls.
//!
//! They follow gfortran's conventions: every argument by reference, null for an absent one, and the lengths
//! of strings at the end.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use crate::procedure::Procedure;

/// Declares the `PMPI_` functions. These stand in for `mpi.h`, which describes only one of the ABIs.
pub fn prototypes(some: &[Procedure], others: &[Procedure]) -> String {
    let declare = |procedure: &Procedure| {
        let mut list: Vec<_> = procedure.arguments.iter().map(|argument| argument.c_type).collect();
        list.extend(procedure.function.variadic.then_some("..."));
        let returns = procedure.result().map_or("int", |types| types.0);
        format!("{returns} PMPI_{}({});\n", procedure.function.name, or_void(list.join(", ")))
    };
    let all: BTreeMap<_, _> = some.iter().chain(others).map(|it| (&it.function.name, declare(it))).collect();
    all.into_values().collect()
}

/// Defines every procedure under its `pmpi_` and `mpi_` names. Those with the same code share it.
pub fn definitions(classic: &[Procedure], modern: &[Procedure]) -> String {
    let mut code = String::from("#include \"binding.h\"\n\n");
    let mut defined = HashMap::new();
    for procedure in classic.iter().chain(modern) {
        let mut aliases = vec![procedure.symbol("MPI_"), procedure.symbol("PMPI_")];
        if procedure.has_pointer_form() {
            let name = procedure.specific().to_lowercase();
            aliases.extend([format!("mpi_{name}_cptr_"), format!("pmpi_{name}_cptr_")]);
        }
        let original = defined.entry(definition(procedure)).or_insert_with_key(|text| {
            let returns = procedure.result().map_or("void", |types| types.0);
            let original = aliases.remove(1);
            writeln!(code, "{returns} {original}{text}").unwrap();
            original
        });
        for alias in aliases {
            writeln!(code, "ALIAS({alias}, {original});").unwrap();
        }
    }
    code
}

/// The parameters and the body.
fn definition(procedure: &Procedure) -> String {
    let arguments = || procedure.arguments.iter();
    let declared = arguments().filter(|argument| !argument.fortran.is_empty());
    let mut list: Vec<_> = declared.map(|it| format!("{} *f_{}", it.pointee, it.name)).collect();
    list.extend(procedure.has_ierror().then(|| "int *ierror".into()));
    list.extend(arguments().filter_map(|it| Some(format!("{} *f_{}", it.pointee, it.alias?))));
    list.extend(arguments().filter(|it| it.is_text).map(|it| format!("size_t n_{}", it.name)));
    let list = or_void(list.join(", "));

    let name = &procedure.function.name;
    let values: Vec<_> = arguments().map(|argument| argument.value.as_str()).collect();
    let mut call = format!("PMPI_{name}({})", values.join(", "));
    if !procedure.has_ierror() {
        return format!(
            "({list}) {{ {}{call}; }}",
            if procedure.result().is_some() { "return " } else { "" }
        );
    }
    let line = |text: &str| if text.is_empty() { String::new() } else { format!("{text}\n") };
    let mut before: String = arguments().map(|argument| line(&argument.before)).collect();
    let mut after: String = arguments().map(|argument| line(&argument.after)).collect();
    if before.contains("&call") || call.contains("&call") {
        let (kind, object) = match &procedure.errhandler_source {
            Some((kind, name)) => (kind[..1].to_uppercase() + &kind[1..], format!("handle(f_{name})")),
            None => ("Comm".into(), "MPI_COMM_SELF".into()),
        };
        before = format!("Call call; call_begin(&call, \"MPI_{name}\");\n{before}");
        call =
            format!("call.error ? (PMPI_{kind}_call_errhandler({object}, call.error), call.error) : {call}");
        after += "call_end(&call);\n";
    }
    format!("({list}) {{\n{before}int code = {call};\n{after}if (ierror) *ierror = code;\n}}")
}

fn or_void(list: String) -> String {
    if list.is_empty() { "void".into() } else { list }
}
