//! Writes a function's C prototype and its Rust entry point.

use std::fmt::Write;

use crate::kinds::{self, Translation};
use crate::table::{Direction, Function, Parameter, Shape};

/// The kinds that have an error handler. The first such parameter supplies the handler for an error.
const WITH_ERRHANDLER: &[&str] = &["comm", "file", "session", "win"];

fn translations(function: &Function) -> Result<Vec<Translation>, String> {
    function.parameters.iter().map(|parameter| kinds::translate(parameter, function.large)).collect()
}

/// The C prototype, with `prefix` before the name.
pub fn prototype(function: &Function, prefix: &str) -> Result<String, String> {
    let signatures = translations(function)?.into_iter().flat_map(|translation| translation.signature);
    let mut list: Vec<_> = signatures.map(|(c, _)| c).collect();
    list.extend(function.variadic.then(|| "...".into()));
    let list = if list.is_empty() { "void".into() } else { list.join(", ") };
    let returns = kinds::element(function.returns.as_deref().unwrap_or("int"), false)?.c;
    Ok(format!("{returns} {prefix}{}({list});\n", function.name))
}

/// The `PMPI_` function, to be included in the chapter's module.
pub fn entry(function: &Function) -> Result<String, String> {
    let translations = translations(function)?;
    let names = function.parameters.iter().flat_map(|parameter| &parameter.names);
    let types = translations.iter().flat_map(|translation| &translation.signature);
    let list: Vec<_> = names.zip(types).map(|(name, (_, rust))| format!("{name}: {rust}")).collect();
    let (returns, body) = match &function.returns {
        Some(kind) => {
            let names: Vec<_> = function.parameters.iter().flat_map(|it| it.names.clone()).collect();
            let body = function.body.replace("(..)", &format!("({})", names.join(", ")));
            (format!("k::Raw<{}>", kinds::element(kind, false)?.marker), body)
        }
        None => ("i32".into(), checked_body(function, &translations)?),
    };
    let (prefix, name, list) = (function.prefix(), &function.name, list.join(", "));
    Ok(format!(
        "#[unsafe(no_mangle)]\nunsafe extern \"C-unwind\" fn P{prefix}{name}({list}) -> {returns} {{ unsafe {{\n{body}\n}} }}\n"
    ))
}

fn checked_body(function: &Function, translations: &[Translation]) -> Result<String, String> {
    let parameters = || function.parameters.iter().zip(translations);
    let is_length = |name: &String| {
        function
            .parameters
            .iter()
            .any(|parameter| matches!(&parameter.shape, Shape::Array(Some(n)) if n == name))
    };
    let is_returned =
        |parameter: &Parameter| parameter.direction == Direction::Out && parameter.shape == Shape::Scalar;
    let mut code = format!(
        "crate::entry::run(\"{}{}\", {}, move || {{\n",
        function.prefix(),
        function.name,
        errhandler_source(function)?
    );

    // The object with the error handler comes first, as the likeliest cause of other faults. Arrays need their lengths.
    let mut order: Vec<_> = parameters().collect();
    order.sort_by_key(|(parameter, _)| {
        (!WITH_ERRHANDLER.contains(&parameter.kind.as_str()), parameter.shape != Shape::Scalar)
    });
    let (mut checks, mut variables) = (String::new(), Vec::new());
    for (parameter, translation) in order {
        let variable = format!("{}{}", parameter.names[0], if is_returned(parameter) { "_out" } else { "" });
        writeln!(checks, "let mut {variable} = {};", translation.value).unwrap();
        if is_returned(parameter) && parameter.kind == "comm" {
            // Programs test a new communicator for null, even after an error.
            writeln!(checks, "{variable}.set(None)?;").unwrap();
        }
        variables.push(variable);
    }
    let (body, rejected) = function.body.split_once(" ?? ").unwrap_or((&function.body, ""));
    match rejected.split_once('(') {
        None => code += &checks,
        Some((name, arguments)) => {
            let list = variables.join(", ");
            let checked = format!("(|| -> rmpi_rt::Result<_> {{\n{checks}Ok(({list},)) }})()");
            let reject = format!("|cause| crate::rejected::{name}(cause, {arguments}");
            writeln!(code, "let ({list},) = {checked}.map_err({reject})?;").unwrap();
        }
    }

    // The parameters that +i and +init add reach the function inside its `Form`.
    let added = match function.form {
        None | Some("Blocking") => 0,
        Some("Immediate") => 1,
        Some(_) => 2,
    };
    let mut arguments: Vec<_> = parameters()
        .take(translations.len() - added)
        .filter(|(parameter, _)| !is_returned(parameter) && !is_length(&parameter.names[0]))
        .map(|(parameter, translation)| {
            format!("{}{}", if translation.by_reference { "&" } else { "" }, parameter.names[0])
        })
        .collect();
    if let Some(form) = function.form {
        writeln!(code, "let form = k::Form::{form};").unwrap();
        arguments.push("form".into());
    }
    let call = match body.strip_suffix("..)") {
        Some(start) => format!("self::{start}{})", arguments.join(", ")),
        None if body.chars().all(|c| c.is_alphanumeric() || "_:<>".contains(c)) => {
            format!("self::{body}({})", arguments.join(", "))
        }
        None => body.into(),
    };
    writeln!(code, "const LARGE: bool = {};\nlet result: rmpi_rt::Result<_> = {call};", function.large)
        .unwrap();

    let outputs: Vec<_> =
        function.parameters.iter().filter(|p| is_returned(p)).map(|p| p.names[0].as_str()).collect();
    let pattern =
        if function.form == Some("Blocking") { "_".into() } else { format!("({})", outputs.join(", ")) };
    writeln!(code, "let {pattern} = result?;").unwrap();
    for name in outputs {
        writeln!(code, "{name}_out.set({name})?;").unwrap();
    }
    Ok(code + "Ok(())\n})")
}

fn errhandler_source(function: &Function) -> Result<String, String> {
    let candidate = |parameter: &&Parameter| {
        WITH_ERRHANDLER.contains(&parameter.kind.as_str())
            && matches!(parameter.direction, Direction::In | Direction::InOut)
    };
    let parameter = function.parameters.iter().find(candidate);
    let is_io = ["File_", "Register_datarep"].iter().any(|start| function.name.starts_with(start));
    if is_io && parameter.is_none_or(|parameter| parameter.kind != "file") {
        return Ok("k::FileKind::errhandler_source(crate::abi::handle(crate::abi::MPI_FILE_NULL))".into());
    }
    let Some(parameter) = parameter else {
        // A constructor with no parent uses the handler that it is given for the new object.
        let given =
            function.parameters.iter().find(|it| it.kind == "errhandler" && it.direction == Direction::In);
        let makes_session = function.parameters.iter().any(|it| it.kind == "session");
        let null = if makes_session { "MPI_SESSION_NULL" } else { "MPI_COMM_NULL" };
        let source = |given: &Parameter| {
            format!("crate::entry::ErrhandlerArgument({}, crate::abi::{null})", given.names[0])
        };
        return Ok(given.map_or("()".into(), source));
    };
    let marker = kinds::element(&parameter.kind, false)?.marker;
    let constructor =
        if parameter.direction == Direction::In { "errhandler_source" } else { "errhandler_source_at" };
    Ok(format!("<{marker}>::{constructor}({})", parameter.names[0]))
}
