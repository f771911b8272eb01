//! Rewrites the spellings of other launchers for clap, and splits the command line into its programs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, Command};

/// Options that take a name and a value, as two words or joined by `=`.
const PAIRS: [&str; 3] = ["env", "genv", "mca"];

#[derive(Default)]
pub struct Segment {
    /// Its own options, each as one word. Those of the whole job are all in the first segment.
    pub options: Vec<OsString>,
    pub argv: Vec<OsString>,
}

fn find<'a>(command: &'a Command, name: &[u8]) -> Option<&'a Arg> {
    command.get_arguments().find(|option| {
        let longs = option.get_long().into_iter().chain(option.get_all_aliases().unwrap_or_default());
        let shorts = option.get_short().into_iter().chain(option.get_all_short_aliases().unwrap_or_default());
        longs.map(str::as_bytes).any(|long| long == name)
            || shorts.map(|short| [short as u8]).any(|short| short == name)
    })
}

/// Splits `NAME=VALUE` at the first `=`.
pub fn split_assignment(word: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut parts = word.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}

/// One option and its values as a single word, so that a value may look like anything.
fn respell(
    option: &Arg,
    attached: Option<&OsStr>,
    rest: &mut impl Iterator<Item = OsString>,
) -> Result<OsString, String> {
    let name = match (option.get_long(), option.get_short()) {
        (Some(long), _) => format!("--{long}"),
        (None, short) => format!("-{}", short.unwrap_or_default()),
    };
    let mut word = OsString::from(&name);
    let mut value = attached.map(OsStr::to_owned);
    if value.is_none() && option.get_action().takes_values() {
        value = Some(rest.next().ok_or_else(|| format!("{name} needs a value"))?);
    }
    let Some(value) = value else { return Ok(word) };
    word.extend([OsStr::new("="), &value]);
    if PAIRS.contains(&option.get_id().as_str()) && split_assignment(&value).1.is_none() {
        word.extend(["=".into(), rest.next().ok_or_else(|| format!("{name} needs a name and a value"))?]);
    }
    Ok(word)
}

/// Splits `arguments` at each `:`. `job` defines all options, and `program` those of each program.
pub fn split(arguments: Vec<OsString>, job: &Command, program: &Command) -> Result<Vec<Segment>, String> {
    let (mut segments, mut words) = (vec![Segment::default()], arguments.into_iter());
    while let Some(word) = words.next() {
        let last = segments.len() - 1;
        let (name, attached) = split_assignment(&word);
        let name = name.as_bytes().strip_prefix(b"-").map(|name| name.strip_prefix(b"-").unwrap_or(name));
        match name {
            _ if word == ":" => segments.push(Segment::default()),
            _ if !segments[last].argv.is_empty() => segments[last].argv.push(word),
            _ if word == "--" => segments[last].argv.extend(&mut words),
            None => segments[last].argv.push(word),
            Some(name) => match find(job, name) {
                Some(option) => {
                    let owner = if find(program, name).is_some() { last } else { 0 };
                    segments[owner].options.push(respell(option, attached, &mut words)?);
                }
                // A short option with its value attached, as in -n4.
                None if name.len() > 1
                    && b"nN".contains(&name[0])
                    && name[1..].iter().all(u8::is_ascii_digit) =>
                {
                    let owner = if find(program, &name[..1]).is_some() { last } else { 0 };
                    segments[owner].options.push(word);
                }
                // clap names an unknown long option whole, and suggests a near one.
                None => segments[0]
                    .options
                    .push([OsStr::new("--"), OsStr::from_bytes(name)].into_iter().collect()),
            },
        }
    }
    Ok(segments)
}
