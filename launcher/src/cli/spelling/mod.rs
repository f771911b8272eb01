//! Rewrites the spellings of other launchers for clap, and splits the command line into its programs.
//!
//! A name is looked up among rmpirun's own options first, and then in the table of [`peers`].

mod files;
pub mod mca;
pub mod peers;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::{Arg, Command};

use self::peers::Treatment;
use super::options::program_options;
use crate::plan::Environment;

/// Options that take a name and a value, as two words or joined by `=`.
const PAIRS: [&str; 5] = ["env", "genv", "mca", "prepend_env", "append_env"];
/// Options of a program that add to its defaults. The others replace them.
const ADDITIVE: [&str; 5] = ["-x", "--env", "--unset-env", "--prepend-env", "--append-env"];

/// A program and the options before it, each as one word.
#[derive(Default)]
pub struct Segment {
    pub options: Vec<OsString>,
    pub argv: Vec<OsString>,
}

#[derive(Default)]
pub struct CommandLine {
    /// The options of the whole job, wherever they stood.
    pub options: Vec<OsString>,
    pub segments: Vec<Segment>,
    /// Whether the programs are the lines of an app file.
    pub is_from_file: bool,
    /// The options of other launchers that have no effect.
    pub ignored: Vec<String>,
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

/// The items of a list with commas.
pub fn items(list: &OsStr) -> impl Iterator<Item = &OsStr> {
    list.as_bytes().split(|byte| *byte == b',').filter(|item| !item.is_empty()).map(OsStr::from_bytes)
}

/// One option and its values as a single word, so that a value may look like anything.
fn respell(
    option: &Arg,
    attached: Option<&OsStr>,
    rest: &mut VecDeque<OsString>,
) -> Result<OsString, String> {
    let name = match (option.get_long(), option.get_short()) {
        (Some(long), _) => format!("--{long}"),
        (None, short) => format!("-{}", short.unwrap_or_default()),
    };
    let mut word = OsString::from(&name);
    let mut value = attached.map(OsStr::to_owned);
    // A value that may be left out is never the next word.
    if value.is_none() && option.get_action().takes_values() && !option.is_require_equals_set() {
        value = Some(rest.pop_front().ok_or_else(|| format!("{name} needs a value"))?);
    }
    let Some(value) = value else { return Ok(word) };
    word.extend([OsStr::new("="), &value]);
    if PAIRS.contains(&option.get_id().as_str()) && split_assignment(&value).1.is_none() {
        word.extend([
            "=".into(),
            rest.pop_front().ok_or_else(|| format!("{name} needs a name and a value"))?,
        ]);
    }
    Ok(word)
}

/// The values of the option `name` among respelled `options`.
fn values<'a>(options: &'a [OsString], name: &str) -> Vec<&'a OsStr> {
    let pairs = options.iter().map(|word| split_assignment(word));
    pairs.filter(|(known, _)| *known == name).filter_map(|(_, value)| value).collect()
}

/// The definitions of all options.
pub struct Grammar<'a> {
    pub job: &'a Command,
}

impl Grammar<'_> {
    /// Reads a command line, with the files and the variables that stand for further options.
    pub fn read(&self, arguments: Vec<OsString>, environment: &Environment) -> Result<CommandLine, String> {
        let mut line = CommandLine::default();
        let mut segments = self.split(arguments, &mut line)?;
        if let Some(path) = values(&line.options, "--app").pop().map(OsStr::to_owned) {
            line.segments = self.read_app_file(path.as_ref(), &mut segments, &mut line)?;
            line.is_from_file = true;
        }

        // Those that the user has typed come last, and so win.
        let (mut tuned, mut tuned_defaults) = (CommandLine::default(), vec![]);
        for path in values(&line.options, "--tune").into_iter().flat_map(items) {
            let take = |words| self.read_options(words, &mut tuned).map(|own| tuned_defaults.extend(own));
            if !files::read_tune_file(path.as_ref(), take)? {
                line.ignored.push(format!("-tune {}", path.display()));
            }
        }
        line.options.splice(..0, tuned.options);
        let implied = mca::options(&values(&line.options, "--mca"), environment, &mut tuned.ignored)?;
        let mut parameters = CommandLine::default();
        let defaults = self.read_options(implied, &mut parameters)?.into_iter().chain(tuned_defaults);
        line.options.splice(..0, parameters.options);
        line.ignored.extend(tuned.ignored);

        let inherit = |own: &mut Vec<OsString>, defaults: &[OsString]| {
            let is_replaced = |default: &OsString| {
                let name = split_assignment(default).0;
                !ADDITIVE.iter().any(|additive| name == *additive)
                    && own.iter().any(|option| split_assignment(option).0 == name)
            };
            let kept = Vec::from_iter(defaults.iter().filter(|default| !is_replaced(default)).cloned());
            own.splice(..0, kept);
        };
        inherit(&mut segments[0].options, &Vec::from_iter(defaults));
        if line.is_from_file {
            line.segments.iter_mut().for_each(|segment| inherit(&mut segment.options, &segments[0].options));
        } else {
            line.segments = segments;
        }
        Ok(line)
    }

    /// Returns the file's programs. Its lines that have none add to the options that were `typed`, which hold for all.
    fn read_app_file(
        &self,
        path: &Path,
        typed: &mut [Segment],
        line: &mut CommandLine,
    ) -> Result<Vec<Segment>, String> {
        if let Some(program) = typed.iter().find_map(|segment| segment.argv.first()) {
            return Err(format!("the programs are in {}, so {program:?} cannot be one too", path.display()));
        }
        let (mut programs, mut defaults, mut file) = (vec![], vec![], CommandLine::default());
        files::read_app_file(path, |words| {
            for segment in self.split(words, &mut file)? {
                if !segment.argv.is_empty() {
                    programs.push(segment);
                } else if values(&segment.options, "--np").is_empty() {
                    defaults.extend(segment.options);
                } else {
                    return Err("the line has a number of ranks, but no program".into());
                }
            }
            match values(&file.options, "--app").is_empty() {
                true => Ok(()),
                false => Err("an app file cannot name another".into()),
            }
        })?;
        typed[0].options.splice(..0, defaults);
        line.options.splice(..0, file.options);
        line.ignored.extend(file.ignored);
        if programs.is_empty() { Err(format!("{} names no program", path.display())) } else { Ok(programs) }
    }

    /// Reads `words` that must all be options, and returns those that are a program's own.
    fn read_options(&self, words: Vec<OsString>, line: &mut CommandLine) -> Result<Vec<OsString>, String> {
        let segments = self.split(words, line)?;
        match segments.iter().find_map(|segment| segment.argv.first()) {
            Some(word) => Err(format!("expected an option or NAME = VALUE, not {word:?}")),
            None => Ok(segments.into_iter().flat_map(|segment| segment.options).collect()),
        }
    }

    /// Splits `words` at each `:`. The options of the whole job go to `line`.
    fn split(&self, words: Vec<OsString>, line: &mut CommandLine) -> Result<Vec<Segment>, String> {
        let (mut segments, mut segment, mut words) = (vec![], Segment::default(), VecDeque::from(words));
        while let Some(word) = words.pop_front() {
            if word == ":" {
                segments.push(std::mem::take(&mut segment));
            } else if !segment.argv.is_empty() || !word.as_bytes().starts_with(b"-") {
                segment.argv.push(word);
            } else if word == "--" {
                segment.argv.extend(words.drain(..));
            } else {
                self.read_option(&word, &mut words, &mut segment, line)?;
            }
        }
        segments.push(segment);
        Ok(segments)
    }

    /// Takes the option `word` with its values, or puts what it stands for at the front of `rest`.
    fn read_option(
        &self,
        word: &OsStr,
        rest: &mut VecDeque<OsString>,
        segment: &mut Segment,
        line: &mut CommandLine,
    ) -> Result<(), String> {
        let (spelling, attached) = split_assignment(word);
        let name = spelling.as_bytes().strip_prefix(b"--").unwrap_or(&spelling.as_bytes()[1..]);
        let next = attached.or(rest.front().map(|next| &**next)).unwrap_or_default();
        let (values, treatment) =
            if let Some(treatment) = peers::find_ambiguous(spelling.as_bytes(), next.as_bytes()) {
                (0, treatment)
            } else if let Some(option) = find(self.job, name) {
                // `-h` prints less than `--help`.
                let word = if word == "-h" { word.into() } else { respell(option, attached, rest)? };
                if let Some(list) = word.to_str().and_then(|word| word.strip_prefix("--runtime-options=")) {
                    peers::runtime_options(list)
                        .into_iter()
                        .rev()
                        .for_each(|option| rest.push_front(option.into()));
                } else if program_options(self.job).any(|own| own.get_id() == option.get_id()) {
                    segment.options.push(word);
                } else {
                    line.options.push(word);
                }
                return Ok(());
            } else if let Some(row) = str::from_utf8(name).ok().and_then(peers::find) {
                row
            } else {
                match name {
                    // A short option with its value attached, as in -n4.
                    [b'n' | b'N', digits @ ..] if digits.iter().all(u8::is_ascii_digit) => {
                        rest.push_front(OsStr::from_bytes(digits).into());
                        rest.push_front(format!("-{}", name[0] as char).into());
                    }
                    // clap names an unknown long option whole, and suggests a near one.
                    _ => line.options.push([OsStr::new("--"), OsStr::from_bytes(name)].into_iter().collect()),
                }
                return Ok(());
            };
        let spelling = spelling.display();
        match treatment {
            Treatment::As(option) => {
                let attached = attached.into_iter().flat_map(|value| ["=".as_ref(), value]);
                rest.push_front([OsStr::new(option)].into_iter().chain(attached).collect());
            }
            Treatment::Refused(advice) => return Err(format!("rmpi has nothing like {spelling}. {advice}")),
            Treatment::Default | Treatment::Ignored => {
                for _ in usize::from(attached.is_some())..values {
                    rest.pop_front().ok_or_else(|| format!("{spelling} needs a value"))?;
                }
                line.ignored.extend(matches!(treatment, Treatment::Ignored).then(|| spelling.to_string()));
            }
        }
        Ok(())
    }
}
