//! Reads the function table, `api/CHAPTER.api`. `api/README.md` describes its rows.

/// How a function uses a parameter.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    In,
    /// An input that is significant only sometimes, and so is checked only when the function asks for it.
    Lazy,
    /// An output that the function returns.
    Out,
    /// An output that the function writes itself, or leaves alone.
    MaybeOut,
    InOut,
}

#[derive(Clone, PartialEq)]
pub enum Shape {
    Scalar,
    /// An array, with the parameter that holds its length if there is one.
    Array(Option<String>),
}

/// One Rust value, made from one or more C parameters.
#[derive(Clone)]
pub struct Parameter {
    pub names: Vec<String>,
    pub direction: Direction,
    pub shape: Shape,
    pub kind: String,
    /// What stands in parentheses after the kind.
    pub detail: String,
    /// Whether a null handle is allowed.
    pub optional: bool,
}

/// The ABIs, in the order of the columns of `constants.txt`.
#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    Standard,
    Mpich,
    OpenMpi,
}

/// Where a function exists.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Standard,
    /// In every ABI, though the standard one does not list it.
    Extra,
    Mpich,
    /// In every ABI, with the prefix `MPIX_`. It is declared in `mpi-ext.h`.
    Extension,
}

/// One C function. A row describes up to six.
#[derive(Clone)]
pub struct Function {
    /// The name after its [prefix](Self::prefix).
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub variadic: bool,
    /// The kind returned in place of an error code.
    pub returns: Option<String>,
    pub body: String,
    pub large: bool,
    /// The `Form` to pass, for a row that has more than a blocking form.
    pub form: Option<&'static str>,
    pub scope: Scope,
}

impl Function {
    /// How its name starts.
    pub fn prefix(&self) -> &'static str {
        if self.scope == Scope::Extension { "MPIX_" } else { "MPI_" }
    }

    /// Whether Open MPI's ABI leaves it out. Open MPI lacks it, and has version 3.1 of MPI. A program that probes for
    /// it, as mpi4py does, would find a library at odds with that version and with its header.
    pub fn is_hidden_in_openmpi(&self) -> bool {
        self.large || self.name.starts_with("Abi_")
    }

    /// Whether Open MPI 4.1 has it as an extension, with the prefix `MPIX_`. Those are the persistent collectives.
    pub fn is_openmpi_extension(&self) -> bool {
        self.form.is_some_and(|form| form.starts_with("Persistent"))
    }
}

/// The functions of one chapter's file.
pub fn parse(text: &str) -> Result<Vec<Function>, String> {
    let mut rows: Vec<String> = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#')) {
        match rows.last_mut() {
            Some(row) if line.starts_with(' ') => *row += &format!(" {}", line.trim()),
            _ => rows.push(line.into()),
        }
    }
    let parsed = rows.iter().map(|row| parse_row(row).map_err(|cause| format!("{cause} in: {row}")));
    Ok(parsed.collect::<Result<Vec<_>, _>>()?.concat())
}

fn parse_row(row: &str) -> Result<Vec<Function>, String> {
    let (signature, body) = row.split_once(" = ").ok_or("no ` = `")?;
    let (head, rest) = signature.split_once('(').ok_or("no `(`")?;
    let (list, tail) = rest.rsplit_once(')').ok_or("no `)`")?;
    let mut words = head.split('+').map(str::trim);
    let name = words.next().unwrap_or_default();
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty() && *item != "...");
    let mut base = Function {
        name: name.into(),
        parameters: items.map(parse_parameter).collect::<Result<_, _>>()?,
        variadic: list.ends_with("..."),
        returns: tail.trim().strip_prefix("->").map(|kind| kind.trim().into()),
        body: body.trim().into(),
        large: name.ends_with("_c"),
        form: None,
        scope: Scope::Standard,
    };
    let (mut with_large, mut variants) = (false, Vec::new());
    for flag in words {
        match flag {
            "c" => with_large = true,
            "i" => variants.push((format!("I{}", name.to_lowercase()), "Immediate", vec!["out request"])),
            "init" => variants.push((
                format!("{name}_init"),
                "Persistent(info)",
                vec!["info: hints", "out request"],
            )),
            "extra" => base.scope = Scope::Extra,
            "mpix" => base.scope = Scope::Extension,
            "mpich" => base.scope = Scope::Mpich,
            _ => return Err(format!("unknown flag +{flag}")),
        }
    }
    base.form = (!variants.is_empty()).then_some("Blocking");
    let mut functions = vec![base.clone()];
    for (name, form, added) in variants {
        let mut function = Function { name, form: Some(form), ..base.clone() };
        for item in added {
            function.parameters.push(parse_parameter(item)?);
        }
        functions.push(function);
    }
    if with_large {
        let large = |f: &Function| Function { name: format!("{}_c", f.name), large: true, ..f.clone() };
        functions = functions.iter().flat_map(|function| [function.clone(), large(function)]).collect();
    }
    Ok(functions)
}

fn parse_parameter(item: &str) -> Result<Parameter, String> {
    let (names, description) = item.split_once(':').map_or(("", item), |(names, rest)| (names, rest.trim()));
    let (direction, kind) = match description.split_once(' ') {
        Some(("lazy", kind)) => (Direction::Lazy, kind),
        Some(("out", kind)) => (Direction::Out, kind),
        Some(("out?", kind)) => (Direction::MaybeOut, kind),
        Some(("inout", kind)) => (Direction::InOut, kind),
        _ => (Direction::In, description),
    };
    let (shape, kind) = match kind.strip_prefix('[') {
        Some(inner) => {
            let inner = inner.strip_suffix(']').ok_or("no `]`")?;
            let (kind, length) =
                inner.split_once(';').map_or((inner, None), |(kind, n)| (kind, Some(n.trim())));
            (Shape::Array(length.map(Into::into)), kind)
        }
        None => (Shape::Scalar, kind),
    };
    let (kind, detail) = kind.strip_suffix(')').and_then(|kind| kind.split_once('(')).unwrap_or((kind, ""));
    let (kind, optional) = kind.strip_suffix('?').map_or((kind, false), |kind| (kind, true));
    let names = if names.is_empty() { kind } else { names }.split_whitespace().map(Into::into).collect();
    Ok(Parameter { names, direction, shape, kind: kind.into(), detail: detail.into(), optional })
}
