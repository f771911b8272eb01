//! Which functions of the table Fortran has, and their lists of arguments.

use crate::abi::Abi;
use crate::argument::{self, Argument};
use crate::table::{Direction, Function, Scope, Shape};

/// A way of calling MPI from Fortran.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    /// `mpif.h` and `use mpi`.
    Classic,
    /// `use mpi_f08`.
    Modern,
}

/// The endings of the functions that only C has.
const C_ONLY: &[&str] = &["_toint", "_fromint", "_c2f", "_f2c", "_c2f08", "_f082c"];

/// The attribute functions of MPI 1, whose values are default integers.
const NARROW: &[&str] = &["Keyval_create", "Keyval_free", "Attr_put", "Attr_get", "Attr_delete"];

pub fn exists(function: &Function, binding: Binding, abi: Abi) -> bool {
    let name = function.name.as_str();
    let c_only = name.starts_with("T_") || C_ONLY.iter().any(|ending| name.ends_with(ending));
    let is_in_binding = if binding == Binding::Classic { !function.large } else { !is_from_mpi_1(function) };
    let is_in_abi = abi != Abi::OpenMpi || !function.is_hidden_in_openmpi();
    !c_only && is_in_binding && is_in_abi
}

/// Whether the function is one that takes addresses as default integers, and that `mpi_f08` never had.
pub fn is_from_mpi_1(function: &Function) -> bool {
    let name = function.name.as_str();
    NARROW.contains(&name)
        || !matches!(function.scope, Scope::Standard | Scope::Extension) && !name.starts_with("Status_")
}

/// One parameter of the C function. A parameter of the table may stand for up to three.
pub struct CParam {
    pub name: String,
    pub kind: String,
    pub detail: String,
    pub direction: Direction,
    pub shape: Shape,
}

impl CParam {
    pub fn is_input(&self) -> bool {
        matches!(self.direction, Direction::In | Direction::Lazy)
    }
}

/// What the translation of one parameter may look at.
pub struct Context<'a> {
    pub function: &'a Function,
    pub binding: Binding,
    pub abi: Abi,
    pub params: &'a [CParam],
}

impl Context<'_> {
    pub fn has(&self, kind: &str) -> bool {
        self.params.iter().any(|param| param.kind == kind)
    }

    pub fn is_modern(&self) -> bool {
        self.binding == Binding::Modern
    }

    pub fn has_descriptors(&self) -> bool {
        self.abi.has_descriptors(self.binding)
    }
}

/// One function as one binding has it.
pub struct Procedure<'a> {
    pub function: &'a Function,
    pub binding: Binding,
    pub abi: Abi,
    pub arguments: Vec<Argument>,
    /// The first argument that has an error handler, as its kind and its name.
    pub errhandler_source: Option<(String, String)>,
}

impl<'a> Procedure<'a> {
    pub fn new(function: &'a Function, binding: Binding, abi: Abi) -> Result<Self, String> {
        let params = params(function);
        let context = Context { function, binding, abi, params: &params };
        let arguments = (0..params.len()).map(|index| argument::translate(&context, index));
        let arguments = arguments.collect::<Result<_, _>>().map_err(|cause| {
            format!("MPI_{}: {cause}. Add a translation to bindings/fortran/src/argument.rs", function.name)
        })?;
        if !matches!(function.returns.as_deref(), None | Some("int" | "double" | "aint")) {
            return Err(format!("MPI_{}: Fortran has no type for its result", function.name));
        }
        let errhandler_source = params
            .iter()
            .find(|param| {
                param.is_input() && ["comm", "win", "file", "session"].contains(&param.kind.as_str())
            })
            .map(|param| (param.kind.clone(), param.name.clone()));
        Ok(Self { function, binding, abi, arguments, errhandler_source })
    }

    /// The C and Fortran types of the result, for a function that returns no error code.
    pub fn result(&self) -> Option<(&'static str, &'static str)> {
        match self.function.returns.as_deref() {
            Some("double") => Some(("double", "double precision")),
            Some("aint") => Some(("int64_t", "integer(MPI_ADDRESS_KIND)")),
            _ => None,
        }
    }

    pub fn has_ierror(&self) -> bool {
        // The standard gives `MPI_Pcontrol` none, but MPICH's `mpi_f08` does.
        let adds_one = self.abi == Abi::Mpich && self.binding == Binding::Modern;
        self.result().is_none() && (!self.function.variadic || adds_one)
    }

    /// The prefixes of its name and of its name for profiling tools.
    pub fn prefixes(&self) -> [String; 2] {
        let prefix = self.function.prefix();
        [prefix.into(), format!("P{prefix}")]
    }

    /// The specific name that the standard gives it, after the prefix.
    pub fn specific(&self) -> String {
        let has_buffer = self.arguments.iter().any(|argument| argument.is_choice);
        let suffix = match self.binding {
            Binding::Classic => "",
            Binding::Modern if has_buffer && self.abi.has_descriptors(self.binding) => "_f08ts",
            Binding::Modern => "_f08",
        };
        format!("{}{suffix}", self.function.name)
    }

    pub fn is_bind_c(&self) -> bool {
        self.arguments.iter().any(|argument| argument.needs_bind_c)
    }

    /// Whether `use mpi` has a second form of it, which returns a `c_ptr`.
    pub fn has_pointer_form(&self) -> bool {
        self.binding == Binding::Classic && self.arguments.iter().any(|argument| argument.name == "baseptr")
    }
}

fn params(function: &Function) -> Vec<CParam> {
    let mut params = Vec::new();
    for parameter in &function.parameters {
        let kinds: &[&str] = match parameter.kind.as_str() {
            "send" => &["send_buffer", "count", "datatype"],
            "recv" => &["recv_buffer", "count", "datatype"],
            "raw_string" => &["string"],
            "raw" if parameter.detail == "const char *@" => &["string"],
            "hints" => &["info"],
            kind => &[kind, "resultlen"],
        };
        params.extend(parameter.names.iter().zip(kinds).map(|(name, &kind)| CParam {
            name: name.clone(),
            kind: kind.into(),
            detail: parameter.detail.clone(),
            direction: parameter.direction,
            shape: parameter.shape.clone(),
        }));
    }
    params
}
