//! Files that hold parts of a command line: those of `--app` and `-configfile`, and those of `--tune`.

use std::ffi::OsString;
use std::path::Path;

use crate::cli::text_file::{each_whole_line, read, without_comment};

/// The words of a line. As in a shell, only a `#` that starts a word outside quotes starts a comment.
fn split(line: &str) -> Result<Vec<OsString>, String> {
    let words = shlex::split(line).ok_or("a quote is not closed")?;
    if words.iter().any(|word| word.contains([char::REPLACEMENT_CHARACTER, '\0'])) {
        return Err("this is not text. Save the file as UTF-8".into());
    }
    Ok(words.into_iter().map(Into::into).collect())
}

fn is_comment(line: &str) -> bool {
    line.starts_with('#') || line.starts_with("//")
}

/// Calls `take` with the words of each line of an app file. A line that ends with `\` goes on in the next.
pub fn read_app_file(
    path: &Path,
    mut take: impl FnMut(Vec<OsString>) -> Result<(), String>,
) -> Result<(), String> {
    let (name, mut text) = (path.display().to_string(), String::new());
    each_whole_line(&name, &read(path, "app file")?, |line| {
        if is_comment(line.trim_start()) {
            return Ok(());
        }
        if let Some(start) = line.trim_end().strip_suffix('\\') {
            text += start;
            return Ok(());
        }
        take(split((std::mem::take(&mut text) + line).trim())?)
    })?;
    split(&text).and_then(take).map_err(|cause| format!("{name}: {cause}"))
}

/// Calls `take` with the options on each line of one of Open MPI's tune files. A line may be `NAME = VALUE` too.
/// Returns false if `path` holds tuning data of Intel MPI's, which has the same option.
pub fn read_tune_file(
    path: &Path,
    mut take: impl FnMut(Vec<OsString>) -> Result<(), String>,
) -> Result<bool, String> {
    if path.is_dir() || path.extension().is_some_and(|ending| ending == "dat" || ending == "json") {
        return Ok(false);
    }
    // Open MPI ships files with these names.
    if ["ft-mpi", "ft-enable-mpi"].iter().any(|name| path == Path::new(name)) && !path.exists() {
        return take(vec!["--with-ft=ulfm".into()]).map(|()| true);
    }
    each_whole_line(&path.display().to_string(), &read(path, "tune file")?, |line| {
        let line = line.trim();
        match without_comment(line).split_once('=') {
            _ if is_comment(line) => Ok(()),
            Some((name, value)) if !line.starts_with('-') => {
                take(["--mca", name.trim(), value.trim().trim_matches('"')].map(Into::into).into())
            }
            _ => take(split(line)?),
        }
    })?;
    Ok(true)
}
