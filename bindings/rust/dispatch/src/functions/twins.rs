//! Rebuilds the caller's datatypes in the C library.

use rmpi_datatype::Datatype;
use rmpi_rt::Result;

use crate::table::functions;
use crate::{Element, Shared};

functions!(
    pub(crate) fn layout(bytes: &[u8]) -> Result<Shared<Datatype>> {
        let layout = Datatype::from_bytes(bytes)?;
        layout.try_commit()?;
        Ok(Shared::new(layout))
    }

    /// Returns its address.
    pub(crate) fn element(name: Option<&'static str>, layout: Datatype) -> Result<usize> {
        let element = name.map_or_else(|| Element::derived(layout), |name| Ok(Element::named(name)))?;
        Ok(Box::into_raw(Box::new(element)).expose_provenance())
    }
);
