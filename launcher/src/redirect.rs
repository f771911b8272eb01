//! Has the loader give a program rmpi where it asks for another MPI library.
//!
//! The work is done by `redirect.so`, an auditor of glibc's loader whose source is in `launcher/redirect`. This
//! module names it in `LD_AUDIT`, for ranks and for `--exec`. Under `--check` it also names `heap.so`, from
//! `launcher/heap`, in `LD_PRELOAD`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use rmpi_control::agent_protocol::Failure;
use rmpi_control::variables::{CHECK, CheckMode, check_mode};

use crate::plan::Variables;
use crate::{USAGE, host};

/// As the first argument, it makes rmpirun [`exec`] the rest.
pub const EXEC_FLAGS: [&str; 2] = ["--exec", "-exec"];
pub const EXEC_USAGE: &str = "--exec takes no other option, as in: rmpirun --exec ./prog args";
/// The variable that turns the redirection off.
pub const SWITCH: &str = "RMPI_REDIRECT";
/// The loader's list of auditors.
const AUDITORS: &str = "LD_AUDIT";
const PRELOADS: &str = "LD_PRELOAD";
const ASAN: &str = "ASAN_OPTIONS";
const VALGRIND: &str = "VALGRIND_OPTS";

const FOLDER: &str = "rmpi";
const FILE: &str = "redirect.so";
const HEAP_FILE: &str = "heap.so";
/// The loader replaces this with the name of the process's processor. A 32-bit process thus finds an empty
/// auditor, where it would warn of a 64-bit one.
const PLATFORM: &str = "$PLATFORM";
/// The loader ignores an auditor with a longer path.
const MAX_PATH: usize = 254;
/// What the loader would not take literally.
const SPECIAL: [&str; 5] = [":", "${", "$LIB", "$ORIGIN", PLATFORM];

/// The `lib` folder of this install.
fn lib() -> Result<PathBuf, String> {
    let launcher = env::current_exe().map_err(|error| format!("rmpirun cannot find its install: {error}"))?;
    Ok(launcher.ancestors().nth(2).unwrap_or(&launcher).join("lib"))
}

/// Our entry for `LD_AUDIT`, or why there can be none.
fn auditor() -> Result<PathBuf, String> {
    let folder = lib()?.join(FOLDER);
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
fn is_on(switch: Option<&OsStr>) -> Result<bool, String> {
    let value = switch.unwrap_or_default().to_string_lossy();
    match &*value.trim().to_lowercase() {
        "" | "1" | "yes" | "on" | "true" => Ok(true),
        "0" | "no" | "off" | "false" => Ok(false),
        _ => Err(format!("{SWITCH} is {value:?}, but must be 0 or 1")),
    }
}

/// Whether an entry of one of the loader's lists is this `file` of any install of rmpi, as it is in a spawned job.
fn is_ours(entry: &Path, file: &str) -> bool {
    entry.ends_with(file) && entry.ancestors().take(3).any(|folder| folder.ends_with(FOLDER))
}

/// An option that keeps Valgrind from reporting glibc's own mistakes in an audited process.
fn valgrind_option(auditor_folder: &Path) -> OsString {
    let suppressions = auditor_folder.join("valgrind.supp");
    // Valgrind splits its options at spaces, and knows no quoting.
    if suppressions.as_os_str().as_bytes().iter().any(u8::is_ascii_whitespace) {
        return "--run-libc-freeres=no".into();
    }
    OsString::from_iter(["--suppressions=".as_ref(), suppressions.as_os_str()])
}

/// The variables that let `--check` see the program's calls of `malloc`. `heap.so` comes first, and passes them on.
///
/// There are none if the install lacks it, or has a space in its path, at which the loader would split it.
fn heap_variables(inherited: impl Fn(&str) -> Option<OsString>) -> Option<Variables> {
    let is_checking = check_mode(inherited(CHECK).as_deref()).is_ok_and(|mode| mode != CheckMode::Off);
    let ours = is_checking.then(auditor)?.ok()?.with_file_name(HEAP_FILE).into_os_string();
    let theirs = inherited(PRELOADS).unwrap_or_default();
    let is_there = env::split_paths(&theirs).any(|entry| is_ours(&entry, HEAP_FILE));
    if is_there || ours.as_bytes().contains(&b' ') || !lib().ok()?.join(FOLDER).join(HEAP_FILE).is_file() {
        return None;
    }
    let before = |name: &str, mut first: OsString| {
        first.extend(inherited(name).into_iter().flat_map(|rest| [":".into(), rest]));
        (name.into(), first)
    };
    // AddressSanitizer would refuse to start behind another library.
    Some(vec![before(PRELOADS, ours), before(ASAN, "verify_asan_link_order=0".into())])
}

/// The variables to set for a program that would inherit these values. The user's own auditors come first.
///
/// An install that cannot redirect still runs rmpi's own programs, so that is no error.
pub fn variables(inherited: impl Fn(&str) -> Option<OsString>) -> Result<Variables, String> {
    let (old, mut variables) = (inherited(AUDITORS), Variables::new());
    let entries = old.iter().flat_map(env::split_paths);
    let mut list =
        Vec::from_iter(entries.filter(|entry| !is_ours(entry, FILE) && !entry.as_os_str().is_empty()));
    if let (true, Ok(auditor)) = (is_on(inherited(SWITCH).as_deref())?, auditor()) {
        list.push(auditor);
        let (ours, theirs) = (valgrind_option(&lib()?.join(FOLDER)), inherited(VALGRIND).unwrap_or_default());
        if !theirs.as_bytes().starts_with(ours.as_bytes()) {
            variables.push((VALGRIND.into(), [ours, theirs].join(" ".as_ref())));
        }
    }
    if old.is_some() || !list.is_empty() {
        variables.push((AUDITORS.into(), env::join_paths(list).map_err(|error| error.to_string())?));
    }
    variables.extend(heap_variables(inherited).unwrap_or_default());
    Ok(variables)
}

/// Whether a program that has this value of [`SWITCH`] gets rmpi where it asks for Open MPI.
pub fn offers_openmpi(switch: Option<&OsStr>) -> bool {
    is_on(switch) == Ok(true) && auditor().is_ok() && lib().is_ok_and(|lib| lib.join("openmpi-abi").is_dir())
}

/// Why a program got another MPI and not the library in our `folder`, and what to do.
pub fn why_not(switch: Option<&OsStr>, folder: &str) -> String {
    if is_on(switch) == Ok(false) {
        format!(
            "--no-redirect or {SWITCH} has turned the redirection off: remove it, or use that MPI's launcher."
        )
    } else if let Err(cause) = auditor() {
        format!("rmpirun cannot redirect it, since {cause}. Install rmpi again.")
    } else if lib().is_ok_and(|lib| !lib.join(folder).is_dir()) {
        format!("This install lacks lib/{folder}: install rmpi again, without --no-{folder}.")
    } else {
        format!(
            "rmpirun cannot redirect a library that is linked statically, renamed or of another ABI, nor a program \
             that has lost {AUDITORS}. Rebuild it with rmpi's mpicc, or use that MPI's launcher."
        )
    }
}

/// Replaces this process with the command `argv`, redirected as a rank would be. It returns only on failure.
pub fn exec(argv: &[OsString]) -> Failure {
    if argv.first().is_some_and(|word| word != "--" && word.as_bytes().starts_with(b"-")) {
        return Failure::new(USAGE, EXEC_USAGE);
    }
    let argv = argv.strip_prefix(&["--".into()]).unwrap_or(argv);
    let Some((name, arguments)) = argv.split_first() else {
        return Failure::new(USAGE, "--exec needs a program. See rmpirun --help.");
    };
    let variables = match (auditor(), variables(|name| env::var_os(name))) {
        (Err(cause), _) => return Failure::new(1, format!("--exec cannot redirect, since {cause}")),
        (_, Err(cause)) => return Failure::new(USAGE, cause),
        (_, Ok(variables)) => variables,
    };
    let error = match host::locate(name, env::var_os("PATH").as_ref(), Path::new(".")) {
        Ok(path) => Command::new(path).arg0(name).args(arguments).envs(variables).exec(),
        Err(error) => error,
    };
    let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    Failure::new(code, format!("cannot start {}: {error}", name.display()))
}
