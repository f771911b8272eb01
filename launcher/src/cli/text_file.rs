//! Reading the text files that options name, however they were saved.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_FILE: u64 = 32 << 20;

/// The bytes of a file, which messages call a `kind`.
pub fn read(path: &Path, kind: &str) -> Result<Vec<u8>, String> {
    let (name, mut bytes) = (path.display(), vec![]);
    let read = File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot read the {kind} {name}: {error}"))? as u64 {
        ..=MAX_FILE => Ok(bytes),
        _ => Err(format!("the {kind} {name} is larger than {} MiB", MAX_FILE >> 20)),
    }
}

/// Has `parse` read each line of the file `name`. An error gains the name and the line's number.
pub fn each_whole_line(
    name: &str,
    bytes: &[u8],
    mut parse: impl FnMut(&str) -> Result<(), String>,
) -> Result<(), String> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let mut lines = text.lines().flat_map(|line| line.split('\r')).zip(1..);
    lines.try_for_each(|(line, number)| parse(line).map_err(|cause| format!("{name}:{number}: {cause}")))
}

/// The same for a file in which every `#` starts a comment, which `parse` does not get.
pub fn each_line(
    name: &str,
    bytes: &[u8],
    mut parse: impl FnMut(&str) -> Result<(), String>,
) -> Result<(), String> {
    each_whole_line(name, bytes, |line| parse(without_comment(line)))
}

pub fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default()
}
