//! Has the loader give a program rmpi where it asks for another MPI library.
//!
//! The work is done by `redirect.so`, an auditor of glibc's loader whose source is in `launcher/redirect`. This
//! module only names it in `LD_AUDIT`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The variable that turns the redirection off.
pub const SWITCH: &str = "RMPI_REDIRECT";
/// The loader's list of auditors.
pub const AUDITORS: &str = "LD_AUDIT";

const FOLDER: &str = "rmpi";
const FILE: &str = "redirect.so";
/// The loader replaces this with the name of the process's processor. A 32-bit process thus finds an empty
/// auditor, where it would warn of a 64-bit one.
const PLATFORM: &str = "$PLATFORM";
/// The loader ignores an auditor with a longer path.
const MAX_PATH: usize = 254;
/// What the loader would not take literally.
const SPECIAL: [&str; 5] = [":", "${", "$LIB", "$ORIGIN", PLATFORM];

/// Our entry for `LD_AUDIT`, or why there can be none.
pub fn auditor() -> Result<PathBuf, String> {
    let launcher = env::current_exe().map_err(|error| format!("rmpirun cannot find its install: {error}"))?;
    let folder = launcher.ancestors().nth(2).unwrap_or(&launcher).join("lib").join(FOLDER);
    if !folder.join(FILE).is_file() {
        return Err(format!("this install lacks {}", folder.join(FILE).display()));
    }
    if let Some(special) = SPECIAL.iter().find(|special| folder.to_string_lossy().contains(*special)) {
        return Err(format!("the path of this install has a `{special}`, which {AUDITORS} cannot hold"));
    }
    let path = folder.join(if folder.join("i686").is_dir() { PLATFORM } else { "" }).join(FILE);
    if path.as_os_str().len() > MAX_PATH {
        return Err(format!("{} has over {MAX_PATH} bytes, which {AUDITORS} cannot hold", path.display()));
    }
    Ok(path)
}

/// Whether this value of [`SWITCH`] leaves the redirection on.
pub fn is_on(switch: Option<&OsStr>) -> Result<bool, String> {
    let value = switch.unwrap_or_default().to_string_lossy();
    match &*value.trim().to_lowercase() {
        "" | "1" | "yes" | "on" | "true" => Ok(true),
        "0" | "no" | "off" | "false" => Ok(false),
        _ => Err(format!("{SWITCH} is {value:?}, but must be 0 or 1")),
    }
}

/// Whether an entry of `LD_AUDIT` comes from any install of rmpi, as it does in a spawned job.
fn is_ours(entry: &Path) -> bool {
    entry.ends_with(FILE) && entry.ancestors().take(3).any(|folder| folder.ends_with(FOLDER))
}

/// What `LD_AUDIT` is to be in place of `inherited`, unless it is to stay unset. The user's own auditors come first.
///
/// An install that cannot redirect still runs rmpi's own programs, so that is no error.
pub fn auditors(switch: Option<&OsStr>, inherited: Option<&OsStr>) -> Result<Option<OsString>, String> {
    let entries = inherited.into_iter().flat_map(env::split_paths);
    let mut list = Vec::from_iter(entries.filter(|entry| !is_ours(entry) && !entry.as_os_str().is_empty()));
    if is_on(switch)? {
        list.extend(auditor());
    }
    let joined = env::join_paths(&list).map_err(|error| format!("{AUDITORS}: {error}"))?;
    Ok(Some(joined).filter(|joined| inherited.is_some() || !joined.as_bytes().is_empty()))
}
