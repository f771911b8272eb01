//! Logging to standard error, which `RMPI_LOG` turns on.
//!
//! Code logs with [`log!`](crate::log!), under the path of its module. A [`Filter`] picks among those paths.

mod subscriber;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::sync::OnceLock;
use std::{env, io};

pub use tracing;
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Level};

use self::subscriber::Lines;

/// The environment variable that holds the [`Filter`].
pub const VARIABLE: &str = "RMPI_LOG";

/// The names that a user may list, each with the paths of the modules that it stands for. The first path is the one
/// that a longer name continues, as `coll::plan` does.
const MODULES: [(&str, &[&str]); 19] = [
    ("all", &["rmpi"]),
    ("launcher", &["rmpi_launcher", "rmpi_control::listener", "rmpi_control::network"]),
    ("control", &["rmpi_control"]),
    ("bootstrap", &["rmpi_control::bootstrap", "rmpi_control::network"]),
    ("transport", &["rmpi_transport", "rmpi_control::listener"]),
    ("shm", &["rmpi_transport::shm", "rmpi_transport::region", "rmpi_transport::remote_memory"]),
    ("tcp", &["rmpi_transport::tcp", "rmpi_control::listener"]),
    ("ofi", &["rmpi_transport::ofi"]),
    ("proto", &["rmpi_proto"]),
    ("rt", &["rmpi_rt"]),
    ("init", &["rmpi_rt::init"]),
    ("runtime", &["rmpi_rt::runtime"]),
    ("pt2pt", &["rmpi_rt::pt2pt", "rmpi_proto"]),
    ("coll", &["rmpi_rt::coll"]),
    ("comm", &["rmpi_rt::comm"]),
    ("rma", &["rmpi_rt::rma"]),
    ("io", &["rmpi_rt::io"]),
    ("dpm", &["rmpi_rt::dpm", "rmpi_control::dpm"]),
    ("tools", &["rmpi_rt::tools"]),
];

/// Other spellings of those names.
const ALIASES: [(&str, &str); 4] =
    [("rmpi", "all"), ("rmpirun", "launcher"), ("p2p", "pt2pt"), ("collectives", "coll")];

/// rmpi's own subscriber. It is not the global one, which belongs to the program.
static SUBSCRIBER: OnceLock<Dispatch> = OnceLock::new();

/// Runs `event` under rmpi's subscriber, if logging is on. [`log!`](crate::log!) calls this.
#[inline]
pub fn emit(event: impl FnOnce()) {
    if let Some(subscriber) = SUBSCRIBER.get() {
        tracing::dispatcher::with_default(subscriber, event);
    }
}

/// Logs a line at a level of `tracing`: `log!(debug, "connected to {address}")`. It is for cold paths. While
/// logging is off it costs one load, and its arguments are not evaluated.
#[macro_export]
macro_rules! log {
    ($level:ident, $($format:tt)+) => {
        $crate::log::emit(|| $crate::log::tracing::$level!($($format)+))
    };
}

/// What to log: a list of `LEVEL`, `MODULE` and `MODULE=LEVEL`.
#[derive(Debug)]
pub struct Filter {
    /// For the modules whose paths start with each key. The longest that fits counts.
    levels: BTreeMap<String, LevelFilter>,
}

fn level(word: &str) -> Option<LevelFilter> {
    Some(match word {
        "off" | "0" | "no" | "false" | "none" => LevelFilter::OFF,
        "error" => LevelFilter::ERROR,
        "warn" | "warning" => LevelFilter::WARN,
        "info" => LevelFilter::INFO,
        "debug" | "1" | "on" | "yes" | "true" => LevelFilter::DEBUG,
        "trace" => LevelFilter::TRACE,
        _ => return None,
    })
}

/// The paths that a name such as `tcp`, `transport::tcp` or `rmpi_transport` stands for.
fn paths(name: &str) -> Option<Vec<String>> {
    let (first, rest) = name.split_at(name.find("::").unwrap_or(name.len()));
    let first = ["rmpi_", "rmpi-"].iter().find_map(|prefix| first.strip_prefix(prefix)).unwrap_or(first);
    let first = ALIASES.iter().find(|(alias, _)| *alias == first).map_or(first, |(_, name)| name);
    let (_, paths) = MODULES.iter().find(|(known, _)| *known == first)?;
    let paths = if rest.is_empty() { paths } else { &paths[..1] };
    Some(paths.iter().map(|path| format!("{path}{rest}")).collect())
}

impl Filter {
    /// The filter in this process's environment.
    pub fn from_env() -> Result<Filter, String> {
        Filter::parse(&env::var_os(VARIABLE).unwrap_or_default())
    }

    /// Reads a value of `RMPI_LOG`. Letter case does not matter, and blanks may surround or replace the commas.
    pub fn parse(value: &OsStr) -> Result<Filter, String> {
        const LEVELS: &str = "off, error, warn, info, debug and trace";
        let invalid = |cause: String| format!("{VARIABLE} is {value:?}, but {cause}");
        let modules = || MODULES.map(|(name, _)| name).join(", ");
        let text = value.to_string_lossy().to_lowercase();
        let text = Vec::from_iter(text.split('=').map(str::trim)).join("=");
        let mut levels = BTreeMap::new();
        for item in text.split(|letter: char| letter == ',' || letter.is_whitespace()) {
            let (name, word) = match item.split_once('=') {
                Some(pair) => pair,
                None if item.is_empty() => continue,
                None if level(item).is_some() => ("all", item),
                None if paths(item).is_some() => (item, "debug"),
                None => {
                    let known = format!("The levels are {LEVELS}. The modules are {}", modules());
                    return Err(invalid(format!("{item:?} is neither a level nor a module. {known}")));
                }
            };
            let paths = paths(name)
                .ok_or_else(|| invalid(format!("{name:?} is no module. The modules are {}", modules())))?;
            let level = level(word)
                .ok_or_else(|| invalid(format!("{word:?} is no level. The levels are {LEVELS}")))?;
            levels.extend(paths.into_iter().map(|path| (path, level)));
        }
        Ok(Filter { levels })
    }

    fn passes(&self, module: &str, level: Level) -> bool {
        // Of two paths that both fit, the longer sorts later.
        let closest = self.levels.iter().rfind(|(path, _)| module.starts_with(*path));
        closest.is_some_and(|(_, most)| level <= *most)
    }

    /// The most verbose level of any module.
    fn max_level(&self) -> LevelFilter {
        self.levels.values().copied().max().unwrap_or(LevelFilter::OFF)
    }

    /// Starts to log, unless the filter lets nothing through or logging has started. Each line names `process`, and
    /// is passed to `sink` whole, with its newline.
    pub fn start(self, process: &str, sink: fn(&[u8])) {
        if self.max_level() != LevelFilter::OFF {
            SUBSCRIBER.get_or_init(|| self.subscriber(process, sink));
        }
    }

    fn subscriber(self, process: &str, sink: fn(&[u8])) -> Dispatch {
        Dispatch::new(Lines { filter: self, process: process.into(), sink })
    }
}

/// The usual sink: one `write` on standard error, so that the lines of threads and processes do not mix. It takes
/// no lock, and drops a line that cannot be written.
pub fn to_stderr(line: &[u8]) {
    while nix::unistd::write(io::stderr(), line) == Err(nix::Error::EINTR) {}
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// The modules, of a few, whose debug lines pass.
    fn enabled(value: &str) -> String {
        let filter = Filter::parse(value.as_ref()).unwrap();
        let modules = ["transport::tcp::connect", "transport::shm", "rt::coll::plan", "launcher::host"];
        let passes = |module: &&str| filter.passes(&format!("rmpi_{module}"), Level::DEBUG);
        let second = |module: &'static str| module.split("::").nth(1).unwrap();
        Vec::from_iter(modules.into_iter().filter(passes).map(second)).join(" ")
    }

    #[test]
    fn a_filter_may_be_spelled_in_many_ways() {
        for (values, expected) in [
            (&["debug", " DEBUG ", "trace", "1", "all", "rmpi=debug", "off,debug"][..], "tcp shm coll host"),
            (&["", " , ", "off", "0", "info", "tcp=warn"], ""),
            (&["tcp", "TCP = Debug", "transport::tcp", "rmpi_transport::tcp=trace", "info,tcp,"], "tcp"),
            (&["transport=debug,coll=debug", "transport , coll", "shm tcp rt::coll"], "tcp shm coll"),
            (&["debug,transport=off", "transport=info, debug", "rmpirun,coll::plan"], "coll host"),
        ] {
            values.iter().for_each(|value| assert_eq!(enabled(value), expected, "{value:?}"));
        }
    }

    #[test]
    fn a_bad_value_is_explained() {
        for (value, cause) in [
            ("debgu", r#""debgu" is neither a level nor a module"#),
            ("tcp,col=debug", r#""col" is no module"#),
            ("=debug", r#""" is no module"#),
            ("tcp=loud", r#""loud" is no level"#),
            ("tcp=", r#""" is no level"#),
        ] {
            let error = Filter::parse(value.as_ref()).unwrap_err();
            assert!(error.starts_with(&format!("RMPI_LOG is {value:?}, but {cause}")), "{error}");
        }
    }

    #[test]
    fn a_line_is_one_write_and_the_programs_subscriber_gets_only_its_own() {
        static WRITES: Mutex<Vec<String>> = Mutex::new(Vec::new());
        let record = |line: &[u8]| WRITES.lock().unwrap().push(String::from_utf8_lossy(line).into());
        let filter = |value: &str| Filter::parse(value.as_ref()).unwrap();
        filter("off").start("rank 2", record);
        assert!(SUBSCRIBER.get().is_none());

        filter("control=info").start("rank 3", record);
        tracing::dispatcher::set_global_default(filter("debug").subscriber("program", record)).unwrap();
        log!(info, "{} and {}", 1, "\x1b[2");
        log!(debug, "below the level");
        tracing::debug!("its own");
        let writes = WRITES.lock().unwrap();
        let untimed = Vec::from_iter(writes.iter().map(|line| line.split_once("Z ").unwrap().1));
        let untimed = Vec::from_iter(untimed.into_iter().filter(|line| line.contains("log::tests")));
        let expected = [
            "INFO [rank 3] control::log::tests: 1 and \\u{1b}[2\n",
            "DEBUG [program] control::log::tests: its own\n",
        ];
        assert_eq!(untimed, expected);
    }
}
