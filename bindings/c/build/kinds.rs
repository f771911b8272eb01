//! What each kind of parameter looks like in C, and the Rust expression that translates it.

use crate::table::{Direction::*, Parameter, Shape};

/// The kinds whose objects live in a handle table. Each needs a `handles!` in `src/objects.rs`.
const HANDLES: &[&str] = &["comm", "datatype", "errhandler", "group", "info", "op", "session", "win"];

/// Each integer kind: its type in `src/kind/integer.rs`, its C type, and its C type in large-count forms.
const INTEGERS: &[(&str, &str, &str, &str)] = &[
    ("int", "Int", "int", "int"),
    ("logical", "Logical", "int", "int"),
    ("safety", "Int", "MPI_T_cb_safety", "MPI_T_cb_safety"),
    ("rank", "RankKind", "int", "int"),
    ("tag", "TagKind", "int", "int"),
    ("length", "Length", "int", "int"),
    ("index", "Length", "int", "int"),
    ("count", "Count", "int", "MPI_Count"),
    ("size", "Size", "int", "MPI_Count"),
    ("stride", "Signed", "int", "MPI_Count"),
    ("displacement", "Signed", "int", "MPI_Aint"),
    ("bytes", "Signed", "MPI_Aint", "MPI_Count"),
    ("aint", "Signed", "MPI_Aint", "MPI_Aint"),
    ("large", "Signed", "MPI_Count", "MPI_Count"),
    ("offset", "Signed", "MPI_Offset", "MPI_Offset"),
];

/// A kind that fits in one C value.
pub struct Element {
    pub c: String,
    /// The Rust type that implements `Kind` for it.
    pub marker: String,
}

pub fn element(kind: &str, large: bool) -> Result<Element, String> {
    let capitalised = kind[..1].to_uppercase() + &kind[1..];
    let (c, marker) = if let Some(&(_, marker, small, big)) = INTEGERS.iter().find(|row| row.0 == kind) {
        let c = if large { big } else { small };
        (c.into(), format!("k::{marker}<k::{c}>"))
    } else if HANDLES.contains(&kind) {
        (format!("MPI_{capitalised}"), format!("k::Ref<crate::objects::{capitalised}>"))
    } else {
        let (c, marker) = match kind {
            "request" => ("MPI_Request", "k::RequestKind"),
            "message" => ("MPI_Message", "k::MessageKind"),
            "file" => ("MPI_File", "k::FileKind"),
            "hints" => ("MPI_Info", "k::Hints"),
            "double" => ("double", "k::Double"),
            _ => return Err(format!("unknown kind or use of `{kind}`")),
        };
        (c.into(), marker.into())
    };
    Ok(Element { c, marker })
}

/// One parameter, ready to be written out.
#[derive(Default)]
pub struct Translation {
    /// Each C parameter's declaration, and its Rust type.
    pub signature: Vec<(String, String)>,
    /// The expression that makes the Rust value, or for a returned output the `Out` that takes it.
    pub value: String,
    /// Whether the function gets a reference to the value.
    pub by_reference: bool,
}

const POINTER: &str = "k::Pointer";

pub fn translate(parameter: &Parameter, large: bool) -> Result<Translation, String> {
    let Parameter { names, direction, shape, kind, detail, optional } = parameter;
    let name = &names[0];
    let pointer = |c: &str, value: String| Translation {
        signature: vec![(format!("{c}{name}"), POINTER.into())],
        value,
        by_reference: false,
    };
    let borrowed = |translation| Translation { by_reference: true, ..translation };
    let by_value = |name: &str, element: &Element| {
        (format!("{} {name}", element.c), format!("k::Raw<{}>", element.marker))
    };
    let named = format!("{name}, {name:?}");
    let buffer = if kind.starts_with("send") { "const void *" } else { "void *" };
    Ok(match (kind.as_str(), *direction, shape) {
        ("send_buffer" | "recv_buffer", In, Shape::Scalar) => {
            pointer(buffer, format!("k::Address::new({named})"))
        }
        ("send" | "recv", In | Lazy, Shape::Scalar) => {
            let [_, count, datatype] = &names[..] else {
                return Err(format!("`{kind}` needs the names of a buffer, a count and a datatype"));
            };
            let (count_kind, datatype_kind) = (element("count", large)?, element("datatype", large)?);
            let data = format!("k::Data::new({named}, {count}.into(), {count:?}, {datatype}, {datatype:?})");
            let mut translation = pointer(buffer, if *direction == In { data + ".buffer()?" } else { data });
            translation.signature.extend([by_value(count, &count_kind), by_value(datatype, &datatype_kind)]);
            translation
        }
        ("string", In, Shape::Scalar) => borrowed(pointer("const char *", format!("k::string({named})?"))),
        ("raw_string", In, Shape::Scalar) => pointer("const char *", format!("k::raw_string({named})?")),
        ("string", MaybeOut, Shape::Scalar) => pointer("char *", format!("k::Text::new({named})")),
        ("string", Out, Shape::Scalar) => {
            let length = names.get(1).map_or("None".into(), |length| format!("Some(({length}, {length:?}))"));
            let value = format!("k::Text::new({named}).sized(crate::abi::{detail}, {length})?");
            let mut translation = pointer("char *", value);
            translation
                .signature
                .extend(names.get(1).map(|length| (format!("int *{length}"), POINTER.into())));
            translation
        }
        ("address", In, Shape::Scalar) => pointer("void *", name.clone()),
        ("address", Out | MaybeOut, Shape::Scalar) => {
            pointer("void *", format!("k::InOut::new::<k::AddressKind>({named})?"))
        }
        ("status", In, Shape::Scalar) => {
            pointer("const MPI_Status *", format!("k::Statuses::needed({named})?"))
        }
        ("status", InOut, Shape::Scalar) => pointer("MPI_Status *", format!("k::Statuses::needed({named})?")),
        ("status", Out | MaybeOut, Shape::Scalar) => {
            pointer("MPI_Status *", format!("k::Statuses::new({named})?"))
        }
        ("status", Out, Shape::Array(_)) => pointer("MPI_Status *", format!("k::Statuses::array({name})")),
        ("request", In | InOut, Shape::Array(Some(length))) => {
            let c = if *direction == In { "const MPI_Request *" } else { "MPI_Request *" };
            pointer(c, format!("k::Requests::new({named}, {length})?"))
        }
        ("request", InOut, Shape::Scalar) => {
            pointer("MPI_Request *", format!("k::Requests::new({named}, 1)?"))
        }
        ("message", InOut, Shape::Scalar) => {
            pointer("MPI_Message *", format!("k::InOutMessage::new({named})?"))
        }
        ("file", InOut, Shape::Scalar) => pointer("MPI_File *", format!("k::InOutFile::new({named})?")),
        ("callback", In, Shape::Scalar) => Translation {
            signature: vec![(
                format!("MPI_{detail} *{name}"),
                format!("Option<crate::callbacks::MPI_{detail}>"),
            )],
            value: name.clone(),
            by_reference: false,
        },
        ("raw", _, Shape::Scalar) => Translation {
            signature: vec![(detail.replace('@', name), POINTER.into())],
            value: name.clone(),
            by_reference: false,
        },
        _ => {
            let mut element = element(kind, large)?;
            if *optional {
                element.marker =
                    element.marker.replace("k::Ref<", "k::OptionalRef<").replace("FileKind", "OptionalFile");
            }
            let Element { c, marker } = &element;
            let scalar =
                |value| Translation { signature: vec![by_value(name, &element)], value, by_reference: false };
            // With `[]`, compilers warn about sentinels such as MPI_UNWEIGHTED, which point to no array.
            let array = |qualifier: &str, value| pointer(&format!("{qualifier}{c} *"), value);
            let output = |value| array("", value);
            match (direction, shape) {
                (In, Shape::Scalar) => scalar(format!("<{marker} as k::Read>::read({named})?")),
                (Lazy, Shape::Scalar) => scalar(format!("k::Lazy::new::<{marker}>({named})")),
                (Out, Shape::Scalar) => output(format!("k::Out::<{marker}>::new({named})?")),
                (InOut, Shape::Scalar) if HANDLES.contains(&kind.as_str()) => {
                    output(format!("<{marker}>::inout({named})?"))
                }
                (MaybeOut | InOut, Shape::Scalar) => output(format!("k::InOut::new::<{marker}>({named})?")),
                (In, Shape::Array(Some(length))) => {
                    borrowed(array("const ", format!("k::Array::new::<{marker}>({named}).read({length})?")))
                }
                (In | Lazy, Shape::Array(_)) => {
                    array("const ", format!("k::Array::new::<{marker}>({named})"))
                }
                (_, Shape::Array(length)) => {
                    let length = length.as_deref().unwrap_or("usize::MAX");
                    array("", format!("k::OutArray::new::<{marker}>({named}, {length})"))
                }
            }
        }
    })
}
