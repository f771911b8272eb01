//! Writes the C functions that Fortran calls.
//!
//! They follow gfortran's conventions: every argument by reference, null for an absent one, and the lengths
//! of strings at the end.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use crate::abi;
use crate::procedure::Procedure;

/// Declares the C functions. These stand in for `mpi.h`, which describes only one of the ABIs.
pub fn prototypes(some: &[Procedure], others: &[Procedure]) -> String {
    let declare = |procedure: &Procedure| {
        let mut list: Vec<_> = procedure.arguments.iter().map(|argument| argument.c_type).collect();
        list.extend(procedure.function.variadic.then_some("..."));
        let returns = procedure.result().map_or("int", |types| types.0);
        let (name, list) = (&procedure.function.name, or_void(list.join(", ")));
        let prefix = procedure.function.prefix();
        format!("{returns} {prefix}{name}({list}), P{prefix}{name}({list});\n")
    };
    let all: BTreeMap<_, _> = some.iter().chain(others).map(|it| (&it.function.name, declare(it))).collect();
    all.into_values().collect()
}

/// Defines every procedure. Its `mpi_` name calls C's `MPI_` function, so a profiling tool in C sees the call. Its
/// `pmpi_` name calls the `PMPI_` one, so a tool with wrappers in both languages sees it once.
pub fn definitions(classic: &[Procedure], modern: &[Procedure]) -> String {
    let mut code = String::from("#include \"binding.h\"\n\n");
    // For each translation, its first symbol under each prefix. The bindings share those that have the same code.
    let mut defined = HashMap::new();
    for procedure in classic.iter().chain(modern) {
        let (name, parameters) = (&procedure.function.name, parameters(procedure));
        let returns = procedure.result().map_or("void", |types| types.0);
        let mut list: Vec<_> = parameters.iter().map(|(c_type, name)| format!("{c_type}{name}")).collect();
        let public_list = or_void(list.join(", "));
        let prefixes = procedure.prefixes();
        list.push(format!("__typeof__({}{name}) *function", prefixes[1]));
        let translation = format!("({}) {{\n{}}}", list.join(", "), body(procedure));

        let symbols = prefixes.each_ref().map(|prefix| abi::symbols(procedure, prefix));
        let originals = defined.entry(translation).or_insert_with_key(|translation| {
            // By this prefix, rt's reports tell the library's stack frames from the program's.
            let shared = format!("mpi_{}_shared", procedure.specific().to_lowercase());
            writeln!(code, "static {returns} {shared}{translation}").unwrap();
            let passed: String = parameters.iter().map(|(_, name)| format!("{name}, ")).collect();
            for (prefix, symbols) in prefixes.iter().zip(&symbols) {
                let call = finish(procedure, &format!("{shared}({passed}{prefix}{name})"));
                writeln!(code, "{returns} {}({public_list}) {{ {call} }}", symbols[0]).unwrap();
            }
            symbols.each_ref().map(|symbols| symbols[0].clone())
        });
        for (original, symbols) in originals.iter().zip(&symbols) {
            for alias in symbols.iter().filter(|&symbol| symbol != original) {
                writeln!(code, "ALIAS({alias}, {original});").unwrap();
            }
        }
    }
    code
}

/// The C type and the name of each parameter.
fn parameters(procedure: &Procedure) -> Vec<(String, String)> {
    let arguments = || procedure.arguments.iter();
    let pointer = |pointee: &str, name: &str| (format!("{pointee} *"), format!("f_{name}"));
    let declared = arguments().filter(|argument| !argument.fortran.is_empty());
    let mut list: Vec<_> = declared.map(|it| pointer(it.pointee, &it.name)).collect();
    list.extend(procedure.has_ierror().then(|| pointer("int", "ierror")));
    list.extend(arguments().filter_map(|it| Some(pointer(it.pointee, it.alias?))));
    list.extend(arguments().filter(|it| it.is_text).map(|it| ("size_t ".into(), format!("n_{}", it.name))));
    list
}

/// The statement that makes a call, and returns its result if the procedure has one.
fn finish(procedure: &Procedure, call: &str) -> String {
    format!("{}{call};", if procedure.result().is_some() { "return " } else { "" })
}

/// The statements that translate the arguments and call `function`.
fn body(procedure: &Procedure) -> String {
    let arguments = || procedure.arguments.iter();
    let name = &procedure.function.name;
    let values: Vec<_> = arguments().map(|argument| argument.value.as_str()).collect();
    let mut call = format!("function({})", values.join(", "));
    if !procedure.has_ierror() {
        return finish(procedure, &call);
    }
    let line = |text: &str| if text.is_empty() { String::new() } else { format!("{text}\n") };
    let mut before: String = arguments().map(|argument| line(&argument.before)).collect();
    let mut after: String = arguments().map(|argument| line(&argument.after)).collect();
    if before.contains("&call") || call.contains("&call") {
        let (kind, object) = match &procedure.errhandler_source {
            Some((kind, name)) => (kind[..1].to_uppercase() + &kind[1..], format!("{kind}_f2c(*f_{name})")),
            None => ("Comm".into(), "MPI_COMM_SELF".into()),
        };
        let prefix = procedure.function.prefix();
        before = format!("Call call; call_begin(&call, \"{prefix}{name}\");\n{before}");
        call =
            format!("call.error ? (PMPI_{kind}_call_errhandler({object}, call.error), call.error) : {call}");
        after += "call_end(&call);\n";
    }
    format!("{before}int code = {call};\n{after}if (f_ierror) *f_ierror = code;\n")
}

fn or_void(list: String) -> String {
    if list.is_empty() { "void".into() } else { list }
}
