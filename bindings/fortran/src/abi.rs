//! The ABIs, and the names that the linker knows a procedure by in each.

use crate::procedure::{Binding, Procedure};
pub use crate::table::Abi;

impl Abi {
    pub fn parse(name: &str) -> Option<Self> {
        match name {
            "standard" => Some(Self::Standard),
            "mpich" => Some(Self::Mpich),
            "openmpi" => Some(Self::OpenMpi),
            _ => None,
        }
    }

    /// Whether a binding passes a buffer as an array descriptor, and not as an address.
    pub fn has_descriptors(self, binding: Binding) -> bool {
        binding == Binding::Modern && self != Self::OpenMpi
    }
}

/// The symbols of a procedure, under one of its prefixes.
pub fn symbols(procedure: &Procedure, prefix: &str) -> Vec<String> {
    let prefix = prefix.trim_end_matches('_');
    let (function, specific) = (procedure.function, procedure.specific());
    if procedure.is_bind_c() {
        return vec![format!("{prefix}_{specific}")];
    }
    let (prefix, specific) = (prefix.to_lowercase(), specific.to_lowercase());
    let mut symbols = vec![format!("{prefix}_{specific}_")];
    if procedure.has_pointer_form() {
        symbols.push(format!("{prefix}_{specific}_cptr_"));
    }
    match (procedure.abi, procedure.binding) {
        (Abi::Mpich, Binding::Modern) if ["Status_f2f08", "Status_f082f"].contains(&&*function.name) => {
            symbols = vec![format!("__mpi_f08_types_MOD_{prefix}_{}", function.name.to_lowercase())];
        }
        (Abi::Mpich, Binding::Modern) => {
            let prefix = if prefix.starts_with('p') { format!("{prefix}r") } else { prefix };
            symbols = vec![format!("{prefix}_{specific}_")];
            // The names in MPICH 4.0.
            if function.large {
                symbols.push(format!("{prefix}_{}_large_", specific.replace("_c_f08", "_f08")));
            } else if let Some(rest) = specific.strip_prefix("remove_error_") {
                symbols.push(format!("{prefix}_delete_error_{rest}_"));
            }
        }
        (Abi::OpenMpi, _) if function.is_openmpi_extension() => {
            symbols.push(format!("{prefix}x_{specific}_"));
        }
        _ => {}
    }
    symbols
}
