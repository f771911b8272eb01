//! The types that a type was made of.

use std::sync::Arc;

use rmpi_datatype::Datatype;

use super::{Constructor, Type};
use crate::Result;

impl Type {
    fn derived_from(&self) -> Option<&Constructor> {
        self.constructor
            .as_ref()
            .map(|(constructor, _)| constructor)
            .filter(|constructor| !constructor.types().is_empty())
    }

    /// Its signature, as so many of each type that its constructor was given. A basic type has no parts.
    pub(crate) fn parts(&self) -> Vec<(usize, &Arc<Type>)> {
        match self.derived_from() {
            Some(Constructor::Struct { blocks, types, .. }) => blocks.iter().copied().zip(types).collect(),
            Some(constructor) => {
                constructor.types().iter().map(|old| (self.size / old.size.max(1), old)).collect()
            }
            None => Vec::new(),
        }
    }

    /// The layout that its constructors make if each basic type is as `basic` says.
    pub(crate) fn rebuild(
        self: &Arc<Type>,
        basic: &impl Fn(&Arc<Type>) -> Result<Datatype>,
    ) -> Result<Datatype> {
        let Some(constructor) = self.derived_from() else { return basic(self) };
        let parts = constructor.types().iter().map(|old| old.rebuild(basic)).collect::<Result<Vec<_>>>()?;
        constructor.datatype(|index, _| &parts[index])
    }
}
