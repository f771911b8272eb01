//! Buffers of any type, and what becomes of an array section with gaps. `native/sections.c` does the work.

use crate::abi::Abi;
use crate::argument::{Argument, plain};
use crate::procedure::{CParam, Context};
use crate::table::{Direction, Shape};

/// The functions that need a buffer's address, or its first element, and no more.
const ADDRESS_ONLY: &[&str] = &["Get_address", "Fetch_and_op", "Compare_and_swap"];

/// The parameters that may be `MPI_PROC_NULL` to leave a buffer unused.
const PEERS: &[&str] = &["dest", "source", "target_rank"];

fn is_address_only(context: &Context) -> bool {
    let name = context.function.name.as_str();
    ADDRESS_ONLY.contains(&name) || name.ends_with("_end")
}

/// Whether the count and datatype that follow this buffer describe it whole, and nothing else. A section
/// then becomes a datatype.
pub fn is_described(context: &Context, index: usize) -> bool {
    let [buffer, count, datatype, ..] = &context.params[index..] else { return false };
    let is_reduction = context.has("op") && !context.has("win");
    context.has_descriptors()
        && context.function.form.is_none()
        && !is_reduction
        && buffer.kind.ends_with("_buffer")
        && (count.kind.as_str(), &count.shape, datatype.kind.as_str())
            == ("count", &Shape::Scalar, "datatype")
}

/// The C condition under which a call neither reads nor writes this buffer, so that any array will do.
fn unused_when(context: &Context, index: usize) -> Option<String> {
    let ranks = context.params[index..].iter().filter(|param| PEERS.contains(&param.name.as_str()));
    // One buffer serves both peers of `Sendrecv_replace`. Any other has the first rank that follows it.
    let peers = if context.function.name.contains("_replace") { 2 } else { 1 };
    let tests: Vec<_> =
        ranks.take(peers).map(|param| format!("*f_{} == MPI_PROC_NULL", param.name)).collect();
    let mut condition = tests.join(" && ");
    if context.has("op") && context.params[index].name == "origin_addr" {
        condition += " || op_f2c(*f_op) == MPI_NO_OP";
    }
    (!tests.is_empty()).then_some(condition)
}

pub fn choice(context: &Context, index: usize) -> Argument {
    let param = &context.params[index];
    let name = &param.name;
    let is_read_only = match context.function.name.as_str() {
        "Get_address" | "Win_detach" => false,
        "Free_mem" => true,
        _ => param.kind == "send_buffer",
    };
    let mut argument = Argument { is_choice: true, value: format!("c_{name}"), ..plain(param, "", "void") };
    // The C function refuses a null buffer even if it does not use it, so an unused one gets some other address.
    let define = |address: String| match unused_when(context, index) {
        Some(unused) => format!("void *c_{name} = {unused} ? &c_{name} : {address};"),
        None => format!("void *c_{name} = {address};"),
    };
    if !context.has_descriptors() {
        argument.fortran = "type(*), dimension(*)".into();
        argument.before = define(format!("buffer(f_{name})"));
        return argument;
    }

    // A copy is possible only if the end of the call, or of its request, says when to write it back.
    let function = context.function.name.trim_end_matches("_c");
    let is_lent = param.kind == "address"
        || context.has("win")
        || function.ends_with("_begin")
        || context.params.iter().any(|param| param.name == "partitions");
    let copying = match () {
        () if is_lent => "NO_COPY",
        () if is_read_only => "COPY_IN",
        () => "COPY_BOTH",
    };
    let outlasts_call = is_lent || context.has("request") || is_address_only(context);
    let intent = if is_read_only { ", intent(in)" } else { "" };
    argument.fortran =
        format!("type(*), dimension(..){intent}{}", if outlasts_call { ", asynchronous" } else { "" });
    // Only `bind(C)` keeps gfortran from passing a temporary copy of a section such as `points%x`.
    // MPICH's module does not use it.
    argument.needs_bind_c = outlasts_call && context.abi == Abi::Standard;
    let (descriptor, reader) =
        if argument.needs_bind_c { ("CDescriptor", "lay_out_c") } else { ("Descriptor", "lay_out") };
    argument.pointee = descriptor;
    let layout = format!("Layout l_{name}; {reader}(f_{name}, &l_{name});\n");
    let common = format!("&call, &l_{name}, \"{name}\", {copying}");
    argument.before = if is_address_only(context) {
        define(format!("buffer(f_{name}->base)"))
    } else if is_described(context, index) {
        let (count, datatype) = (&context.params[index + 1].name, &context.params[index + 2].name);
        format!(
            "{layout}int64_t c_{count} = *f_{count}; Handle c_{datatype} = datatype_f2c(*f_{datatype});\n"
        ) + &define(format!("described_section({common}, &c_{count}, &c_{datatype})"))
    } else {
        layout + &define(format!("section({common})"))
    };
    argument
}

/// The address that detaching a buffer returns. Only `mpi_f08` has a type to hold it.
pub fn detached(context: &Context, param: &CParam) -> Argument {
    let mut argument = plain(param, "type(c_ptr)", "void *");
    argument.before = "void *c_address = NULL;".into();
    argument.value = "&c_address".into();
    if context.is_modern() {
        argument.after = format!(
            "*f_{} = c_address == MPI_BUFFER_AUTOMATIC ? modern_sentinel(BUFFER_AUTOMATIC) : c_address;",
            param.name
        );
    } else {
        (argument.fortran, argument.is_choice) = ("type(*), dimension(*)".into(), true);
    }
    argument
}

/// Adds the steps that keep the copy of a section in step with its request, to an argument of `count` requests.
pub fn follow_requests(context: &Context, param: &CParam, count: &str, argument: &mut Argument) {
    let (function, name) = (context.function.name.as_str(), &param.name);
    if param.direction == Direction::Out {
        let has_buffer = context.has("send_buffer") || context.has("recv_buffer");
        if context.has_descriptors() && has_buffer || function == "Comm_ishrink" {
            let persistent = function.contains("_init");
            argument.after += &format!(
                "\nif (call.copies && code == MPI_SUCCESS) copies_keep(&call, *f_{name}, {persistent});"
            );
        }
    } else if function.starts_with("Start") {
        argument.before += &format!("\nif (copies_kept()) copies_start(f_{name}, {count});");
    } else if function == "Request_free" {
        argument.before += &format!("\nif (copies_kept()) copies_forget(&call, *f_{name});");
    } else if ["Wait", "Test", "Request_get_status"].iter().any(|start| function.starts_with(start)) {
        let now = if param.is_input() { "NULL" } else { &argument.value };
        argument.after =
            format!("if (copies_kept()) copies_complete(f_{name}, {now}, {count});\n{}", argument.after);
    }
}
