//! What each kind of parameter looks like in Fortran, and the C code that translates it.
//!
//! In that code `f_NAME` points to the Fortran argument, and `c_NAME` is its translation.

use crate::abi::Abi;
use crate::buffers;
use crate::constants::{HANDLES, c_handle_type};
use crate::procedure::{CParam, Context, is_from_mpi_1};
use crate::table::{Direction, Shape};

/// One parameter, ready to be written out.
#[derive(Default)]
pub struct Argument {
    pub name: String,
    /// A second keyword for it. Both are then optional, and the second comes after `ierror`.
    pub alias: Option<&'static str>,
    /// The Fortran type with its attributes, or nothing if Fortran lacks the parameter.
    pub fortran: String,
    pub dimensions: &'static str,
    /// What `f_NAME` points to.
    pub pointee: &'static str,
    /// Whether it is a buffer of any type.
    pub is_choice: bool,
    /// Whether its procedure must be `bind(C)`.
    pub needs_bind_c: bool,
    /// Whether the compiler passes its length, `n_NAME`, after the other arguments.
    pub is_text: bool,
    /// The type of the C function's parameter, and the value passed for it.
    pub c_type: &'static str,
    pub value: String,
    /// The statements before and after the C function's call.
    pub before: String,
    pub after: String,
}

/// A Fortran type, and the same in C.
type Integer = (&'static str, &'static str);
const DEFAULT: Integer = ("integer", "int");
const LOGICAL: Integer = ("logical", "int");
const ADDRESS: Integer = ("integer(MPI_ADDRESS_KIND)", "int64_t");
const COUNT: Integer = ("integer(MPI_COUNT_KIND)", "int64_t");
const OFFSET: Integer = ("integer(MPI_OFFSET_KIND)", "int64_t");

/// The type of an integer kind, and its type in large-count forms.
fn integer_types(kind: &str) -> Option<(Integer, Integer)> {
    Some(match kind {
        "int" | "rank" | "tag" | "length" | "index" => (DEFAULT, DEFAULT),
        "logical" => (LOGICAL, LOGICAL),
        "count" | "size" | "stride" => (DEFAULT, COUNT),
        "displacement" => (DEFAULT, ADDRESS),
        "bytes" => (ADDRESS, COUNT),
        "aint" => (ADDRESS, ADDRESS),
        "large" => (COUNT, COUNT),
        "offset" => (OFFSET, OFFSET),
        _ => return None,
    })
}

/// An argument whose address the C function takes as it is.
pub fn plain(param: &CParam, fortran: &str, pointee: &'static str) -> Argument {
    let (intent, dimensions) = match (param.direction, &param.shape) {
        (Direction::In | Direction::Lazy, Shape::Scalar) => (", intent(in)", ""),
        (Direction::In | Direction::Lazy, _) => (", intent(in)", "(*)"),
        (Direction::Out, Shape::Scalar) => (", intent(out)", ""),
        (Direction::InOut, Shape::Scalar) => (", intent(inout)", ""),
        (_, Shape::Scalar) => ("", ""),
        _ => ("", "(*)"),
    };
    Argument {
        name: param.name.clone(),
        fortran: format!("{fortran}{intent}"),
        dimensions,
        pointee,
        c_type: "void *",
        value: format!("f_{}", param.name),
        ..Argument::default()
    }
}

pub fn translate(context: &Context, index: usize) -> Result<Argument, String> {
    let param = &context.params[index];
    if let Some(argument) = by_name(context, param) {
        return Ok(argument);
    }
    let name = &param.name;
    let mut argument = match param.kind.as_str() {
        "send_buffer" | "recv_buffer" => buffers::choice(context, index),
        "address" if param.is_input() => buffers::choice(context, index),
        "string" => text(context, index)?,
        "resultlen" => {
            let after = format!("fit(f_{name}, n_{});", context.params[index - 1].name);
            Argument { after, ..plain(param, "integer", "int") }
        }
        "status" => {
            let is_array = param.shape != Shape::Scalar;
            Argument { value: format!("status(f_{name})"), ..status(param, context.is_modern(), is_array) }
        }
        "callback" => callback(context, param)?,
        kind if HANDLES.iter().any(|handle| handle.eq_ignore_ascii_case(kind)) => handle(context, param)?,
        kind => {
            let (small, large) = integer_types(kind)
                .ok_or_else(|| format!("Fortran has no translation for `{name}`, of the kind `{kind}`"))?;
            integer(context, index, if context.function.large { large } else { small })?
        }
    };
    if (1..=2).any(|back| index >= back && buffers::is_described(context, index - back)) {
        argument.value = format!("c_{name}");
    }
    Ok(argument)
}

/// The parameters whose kind in the table says too little.
fn by_name(context: &Context, param: &CParam) -> Option<Argument> {
    let name = param.name.as_str();
    let narrow = is_from_mpi_1(context.function);
    let is_partitioned = context.params.iter().any(|param| param.name == "partitions");
    let (fortran, c) = if narrow { DEFAULT } else { ADDRESS };
    let typed = |fortran: &str, dimensions| Argument {
        fortran: fortran.into(),
        dimensions,
        ..plain(param, "", "int")
    };
    let input_of = |function: &str, fortran: &str| {
        format!("{fortran}{}", if context.function.name == function { ", intent(in)" } else { "" })
    };
    let at_root = |value: String, dimensions| Argument {
        value: format!("is_root(f_comm, *f_root) ? {value} : NULL"),
        is_text: true,
        pointee: "char",
        ..typed("character(len=*), intent(in)", dimensions)
    };
    Some(match name {
        "argc" | "argv" if !context.has("comm") => {
            let c_type = if param.kind == "int" { "int" } else { "void *" };
            Argument { c_type, value: "0".into(), ..Argument::default() }
        }
        "argv" => at_root("words(&call, f_argv, n_argv, 1)".into(), "(*)"),
        "array_of_argv" => at_root(format!("word_lists(&call, f_{name}, n_{name}, *f_count)"), "(count, *)"),
        "array_of_commands" => at_root(format!("texts(&call, f_{name}, n_{name}, *f_count, 1)"), "(*)"),
        "array_of_errcodes" => Argument { value: format!("errcodes(f_{name})"), ..typed("integer", "(*)") },
        "weights" | "sourceweights" | "destweights" => {
            Argument { value: format!("weights(f_{name})"), ..plain(param, "integer", "int") }
        }
        "dims" if param.kind == "raw" => typed("integer, intent(inout)", "(*)"),
        "ranges" => typed("integer, intent(in)", "(3, *)"),
        "logical_true" | "logical_false" => typed(&input_of("Abi_set_fortran_booleans", "logical"), ""),
        "f_status" => typed(&input_of("Status_f2f08", "integer"), "(MPI_STATUS_SIZE)"),
        "f08_status" => typed(&input_of("Status_f082f", "type(MPI_Status)"), ""),
        // C takes the handle's address, but does not change it.
        "request" if context.function.name == "Cancel" => Argument {
            before: "Handle c_request = request_f2c(*f_request);".into(),
            value: "&c_request".into(),
            ..typed(
                if context.is_modern() { "type(MPI_Request), intent(in)" } else { "integer, intent(in)" },
                "",
            )
        },
        // Programs may also call it `error`. A generic name cannot offer both keywords, because it would refuse an
        // element of an array in place of a status.
        "err" if context.abi == Abi::Standard => {
            let before = "if (!f_err) f_err = f_error;\n\
                          if (!f_err) refuse(&call, MPI_ERR_ARG, \"err\", \"is missing\");";
            let (c_type, value) = if param.is_input() { ("int", "*f_err") } else { ("void *", "f_err") };
            let argument = plain(param, "integer, optional", "int");
            Argument { alias: Some("error"), before: before.into(), c_type, value: value.into(), ..argument }
        }
        // Open MPI 5.0 leaves it out of `mpi_f08`.
        "info" if context.abi == Abi::OpenMpi && context.is_modern() && is_partitioned => {
            Argument { c_type: "Handle", value: "MPI_INFO_NULL".into(), ..Argument::default() }
        }
        // C also sets it when a lost rank has failed the request, so the table does not call it a plain output.
        "flag" if context.function.name == "Test" => typed("logical, intent(out)", ""),
        // The nonblocking calls of fault tolerance write these when their request completes.
        "flag" if context.function.name == "Comm_iagree" => typed("integer, intent(inout), asynchronous", ""),
        "newcomm" if context.function.name == "Comm_ishrink" => Argument {
            before: "Handle *c_newcomm = deferred_comm(&call, f_newcomm);".into(),
            value: "c_newcomm".into(),
            ..typed(
                if context.is_modern() { "type(MPI_Comm), asynchronous" } else { "integer, asynchronous" },
                "",
            )
        },
        "baseptr" => plain(param, if context.is_modern() { "type(c_ptr)" } else { ADDRESS.0 }, "int64_t"),
        "buffer_addr" => buffers::detached(context, param),
        "attribute_val" if param.is_input() => {
            let after = "if (code != MPI_SUCCESS) attribute_free(c_value);".into();
            let before = "void *c_value = attribute_new(*f_attribute_val);".into();
            Argument { before, value: "c_value".into(), after, ..plain(param, fortran, c) }
        }
        "attribute_val" => {
            let key = &context.params[1].name;
            let after = format!(
                "if (code == MPI_SUCCESS && *f_flag) *f_{name} = attribute_read(keyval(*f_{key}), c_value);"
            );
            Argument {
                before: "void *c_value;".into(),
                value: "&c_value".into(),
                after,
                ..plain(param, fortran, c)
            }
        }
        _ if name.ends_with("keyval") && context.has("logical") => {
            Argument { c_type: "int", value: format!("keyval(*f_{name})"), ..plain(param, "integer", "int") }
        }
        "extra_state" => {
            let callbacks = context.params.iter().filter(|param| param.kind == "callback");
            let list: Vec<_> = callbacks.map(|param| format!("f_{}", param.name)).collect();
            let list = list.join(", ");
            let value = if context.has("request") {
                format!("request_callbacks((Callbacks){{.functions = {{{list}}}, .place = f_{name}}})")
            } else {
                let fields =
                    format!(".state = *f_{name}, .to_fortran = {}_c2f, .narrow = {narrow}", owner(context));
                format!("interned_callbacks((Callbacks){{.functions = {{{list}}}, {fields}}})")
            };
            // A generalized request's callbacks may change it.
            let attribute = if context.has("request") { "" } else { ", intent(in)" };
            Argument { value, fortran: format!("{fortran}{attribute}"), ..plain(param, "", c) }
        }
        _ => return None,
    })
}

fn integer(context: &Context, index: usize, (fortran, c): Integer) -> Result<Argument, String> {
    let param = &context.params[index];
    let name = &param.name;
    let is_scalar = param.shape == Shape::Scalar;
    let narrowed = c != "int" && is_from_mpi_1(context.function);
    let mut argument = if narrowed { plain(param, "integer", "int") } else { plain(param, fortran, c) };
    let sizes_text = context.params.get(index + 1).is_some_and(is_sized_text);
    if is_scalar && param.is_input() {
        argument.c_type = c;
        argument.value = format!("{}_{name}", if sizes_text { "c" } else { "*f" });
    } else if sizes_text {
        argument.value = format!("&c_{name}");
    } else if narrowed && is_scalar {
        argument.before = format!("int64_t c_{name} = 0;");
        argument.value = format!("&c_{name}");
        argument.after = format!("*f_{name} = (int)c_{name};");
    } else if narrowed {
        argument.value = format!("widen(&call, f_{name}, {})", length(context, param)?);
    } else if param.kind == "index" {
        let (unset, count) = if is_scalar { (name.as_str(), "1") } else { ("outcount", "*f_outcount") };
        argument.before = format!("*f_{unset} = MPI_UNDEFINED;");
        argument.after = format!("count_from_one(f_{name}, {count});");
    }
    Ok(argument)
}

/// The number of elements of an array that needs translating.
fn length(context: &Context, param: &CParam) -> Result<String, String> {
    let function = context.function.name.to_lowercase();
    let has_count = context.params.iter().any(|param| param.name == "count");
    Ok(match (&param.shape, param.name.as_str()) {
        (_, "array_of_info") => "is_root(f_comm, *f_root) ? *f_count : 0".into(),
        (Shape::Array(Some(length)), _) => format!("*f_{length}"),
        (_, "sendtypes") if function.contains("neighbor") => "neighbors(f_comm, true)".into(),
        (_, "recvtypes") if function.contains("neighbor") => "neighbors(f_comm, false)".into(),
        (_, "sendtypes") => "c_sendbuf == MPI_IN_PLACE ? 0 : peers(f_comm)".into(),
        (_, "recvtypes") => "peers(f_comm)".into(),
        _ if has_count => "*f_count".into(),
        (_, name) => return Err(format!("the length of `{name}` is unknown")),
    })
}

fn handle(context: &Context, param: &CParam) -> Result<Argument, String> {
    let CParam { name, kind, .. } = param;
    let fortran = if context.is_modern() { format!("type(MPI_{kind})") } else { "integer".into() };
    let mut argument = plain(param, &fortran, "int");
    let c = c_handle_type(kind);
    let count = if param.shape == Shape::Scalar { "1".into() } else { length(context, param)? };
    if param.shape != Shape::Scalar {
        argument.before = format!("Handle *c_{name} = handles(&call, f_{name}, {count}, {kind}_f2c);");
        argument.value = format!("c_{name}");
        if !param.is_input() {
            argument.after = format!("store_handles(f_{name}, c_{name}, {count}, {kind}_c2f);");
        }
    } else if param.is_input() {
        argument.c_type = c;
        argument.value = format!("{kind}_f2c(*f_{name})");
    } else {
        argument.before = format!("{c} c_{name} = {kind}_f2c(*f_{name});");
        argument.value = format!("&c_{name}");
        argument.after = format!("*f_{name} = {kind}_c2f(c_{name});");
    }
    if context.is_modern() && name == "newcomm" && context.has("request") {
        argument.fortran += ", asynchronous";
    }
    if kind == "request" {
        buffers::follow_requests(context, param, &count, &mut argument);
    }
    Ok(argument)
}

fn status(param: &CParam, is_modern: bool, is_array: bool) -> Argument {
    let (fortran, dimensions) = match (is_modern, is_array) {
        (true, true) => ("type(MPI_Status)", "(*)"),
        (true, false) => ("type(MPI_Status)", ""),
        (false, true) => ("integer", "(MPI_STATUS_SIZE, *)"),
        (false, false) => ("integer", "(MPI_STATUS_SIZE)"),
    };
    // An output keeps its MPI_ERROR, so it cannot have `intent(out)`.
    let fortran = format!("{fortran}{}", if param.is_input() { ", intent(in)" } else { "" });
    Argument { fortran, dimensions, ..plain(param, "", "int") }
}

/// Whether this is an output string whose capacity is the parameter before it.
fn is_sized_text(param: &CParam) -> bool {
    param.kind == "string" && !param.is_input() && param.detail.is_empty()
}

fn text(context: &Context, index: usize) -> Result<Argument, String> {
    let param = &context.params[index];
    let name = &param.name;
    let mut argument = Argument { is_text: true, ..plain(param, "character(len=*)", "char") };
    if param.shape != Shape::Scalar {
        return Err(format!("Fortran has no translation for `{name}`, an array of strings"));
    }
    if param.is_input() {
        let function = &context.function.name;
        let keeps_indent = function.ends_with("_set_name") || function == "Add_error_string";
        argument.value = format!("text(&call, f_{name}, n_{name}, {keeps_indent})");
        return Ok(argument);
    }
    let mut capacity = param.detail.clone();
    if is_sized_text(param) {
        let size = &context.params[index - 1];
        let length = &size.name;
        capacity = format!("n_{name} + 1");
        argument.before = format!("int c_{length} = *f_{length}; fit(&c_{length}, n_{name});\n");
        if !size.is_input() {
            // C counts the terminator, and Fortran does not.
            argument.before += &format!("c_{length} += c_{length} > 0;\n");
            let found = if context.has("logical") { " && *f_flag" } else { "" };
            argument.after = format!("if (code == MPI_SUCCESS{found}) *f_{length} = c_{length} - 1;\n");
        }
    }
    argument.before += &format!("char *c_{name} = text_room(&call, {capacity});");
    argument.value = format!("c_{name}");
    argument.after += &format!("store_text(f_{name}, n_{name}, c_{name}, {capacity});");
    Ok(argument)
}

/// The kind of object that a new key or error handler is for.
fn owner(context: &Context) -> &'static str {
    match context.function.name.split('_').next() {
        Some("Type") => "datatype",
        Some("Win") => "win",
        Some("File") => "file",
        Some("Session") => "session",
        _ => "comm",
    }
}

fn callback(context: &Context, param: &CParam) -> Result<Argument, String> {
    let CParam { name, detail, .. } = param;
    let lower = detail.to_lowercase();
    let (is_operator, is_handler) = (lower.starts_with("user_function"), lower.ends_with("handler_function"));
    let mut before = String::new();
    let value = match name.as_str() {
        // These two take every argument by reference in C too, so only a handle may need converting.
        _ if (is_operator || is_handler) && context.abi == Abi::OpenMpi => {
            let convert = if is_handler { format!("{}_c2f", owner(context)) } else { "NULL".into() };
            before = format!("void *c_{name} = trampoline(&call, \"{name}\", f_{name}, {convert});");
            format!("c_{name}")
        }
        _ if is_operator || is_handler => format!("f_{name}"),
        _ if lower.contains("copy") => "on_copy".into(),
        _ if lower.contains("delete") => "on_delete".into(),
        "query_fn" | "free_fn" | "cancel_fn" | "dtype_file_extent_fn" => {
            format!("on_{}", &name[..name.len() - 3])
        }
        "read_conversion_fn" | "write_conversion_fn" => {
            let size = if context.function.large { "_c" } else { "" };
            format!("converts(f_{name}) ? on_{}{size} : NULL", &name[..name.len() - 3])
        }
        _ => return Err(format!("Fortran has no translation for `{name}`, a callback of type MPI_{detail}")),
    };
    let fortran = if context.is_modern() { format!("procedure(MPI_{detail})") } else { "external".into() };
    Ok(Argument { fortran, before, value, ..plain(param, "", "void") })
}
