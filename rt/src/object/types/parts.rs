//! The types that a type was made of.

use std::sync::Arc;

use rmpi_datatype::Datatype;

use super::{Recipe, Type};
use crate::Result;

impl Type {
    fn constructor(&self) -> Option<&Recipe> {
        self.recipe.as_ref().map(|(recipe, _)| recipe).filter(|recipe| !recipe.types().is_empty())
    }

    /// Its signature, as so many of each type that its constructor was given. A basic type has no parts.
    pub(crate) fn parts(&self) -> Vec<(usize, &Arc<Type>)> {
        match self.constructor() {
            Some(Recipe::Struct { blocks, types, .. }) => blocks.iter().copied().zip(types).collect(),
            Some(recipe) => recipe.types().iter().map(|old| (self.size / old.size.max(1), old)).collect(),
            None => Vec::new(),
        }
    }

    /// The layout that its constructors make if each basic type is as `basic` says.
    pub(crate) fn rebuild(
        self: &Arc<Type>,
        basic: &impl Fn(&Arc<Type>) -> Result<Datatype>,
    ) -> Result<Datatype> {
        let Some(recipe) = self.constructor() else { return basic(self) };
        let parts = recipe.types().iter().map(|old| old.rebuild(basic)).collect::<Result<Vec<_>>>()?;
        recipe.datatype(|index, _| &parts[index])
    }
}
