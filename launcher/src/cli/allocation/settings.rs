//! The settings of other MPIs that say how hosts are reached: Hydra's variables, and Open MPI's MCA parameters.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::cli::spelling::{mca, split_assignment};
use crate::host::locate;
use crate::plan::Environment;

pub struct Settings<'a> {
    /// The words of `--mca`, as `NAME=VALUE`.
    pub mca: &'a [OsString],
    pub environment: &'a Environment,
}

impl<'a> Settings<'a> {
    /// The first of these variables that is set.
    pub fn variable(&self, names: &[&str]) -> Option<&'a OsStr> {
        names.iter().find_map(|name| self.environment.get(name))
    }

    /// An MCA parameter with these synonyms, from the command line or else the environment.
    pub fn parameter(&self, names: &[&str]) -> Option<&'a OsStr> {
        let mut given = self.mca.iter().map(|word| split_assignment(word));
        let given =
            given.rfind(|(name, _)| names.iter().any(|known| name == known)).and_then(|(_, value)| value);
        let mut variables =
            names.iter().flat_map(|name| mca::PREFIXES.map(|prefix| format!("{prefix}{name}")));
        given.or_else(|| variables.find_map(|name| self.environment.get(name)))
    }

    /// The file of `program` on the `PATH`. Unlike a rank's program, it is not looked for in the working directory.
    pub fn find_program(&self, program: &OsStr) -> Option<PathBuf> {
        let path = self.environment.get("PATH").map(OsStr::to_owned);
        locate(program, path.as_ref(), Path::new("/")).ok()
    }
}

/// Splits `text` as a shell would. An error calls it `what`.
pub fn words(text: &OsStr, what: &str) -> Result<Vec<OsString>, String> {
    let words = shlex::bytes::split(text.as_bytes()).filter(|words| !words.is_empty());
    let words = words.ok_or_else(|| format!("{what} {text:?} is empty or has an open quote"))?;
    Ok(words.into_iter().map(OsString::from_vec).collect())
}
