//! Error codes: the numbers by which C knows an error, its class and its message.
//!
//! A code of ours is its class, plus the place of its message in a ring of the most recent ones. The user's
//! own classes and codes lie above `MPI_ERR_LASTCODE`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rmpi_rt::{Class, Error, Result, ensure, error};

use crate::abi::{self, MPI_ERR_LASTCODE};

const CLASS_BITS: u32 = 7;
/// The messages kept: as many as fit below the standard ABI's `MPI_ERR_LASTCODE`.
const RING: usize = 127;

/// The value of the attribute `MPI_LASTUSEDCODE`, which programs read through a pointer.
pub static LAST_USED: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);

struct Added {
    class: i32,
    text: Option<Vec<u8>>,
}

struct Codes {
    /// The code and message of recent errors.
    recent: Vec<(i32, String)>,
    raised: usize,
    added: BTreeMap<i32, Added>,
}

fn codes() -> MutexGuard<'static, Codes> {
    static CODES: Mutex<Codes> = Mutex::new(Codes { recent: Vec::new(), raised: 0, added: BTreeMap::new() });
    CODES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The number of `class` in this ABI.
pub fn number(class: Class) -> i32 {
    abi::CLASS_VALUES
        .iter()
        .find(|row| row.0 == class.name())
        .map_or(abi::MPI_ERR_UNKNOWN, |row| row.1 as i32)
}

/// The code that stands for `error`, which happened in `function`.
#[cold]
pub fn encode(function: &str, error: &Error) -> i32 {
    if let Some(code) = error.user_code() {
        return code;
    }
    let (class, detail) = (error.class(), error.to_string());
    let message = match detail.starts_with(class.text()) {
        true => format!("{function}: {detail}"),
        false => format!("{function}: {}: {detail}", class.text()),
    };
    let mut codes = codes();
    let place = codes.raised % RING;
    // Programs compare with these two directly.
    let bare = matches!(class, Class::InStatus | Class::Pending);
    let code = number(class) | if bare { 0 } else { (place as i32 + 1) << CLASS_BITS };
    codes.raised += 1;
    codes.recent.resize(RING, Default::default());
    codes.recent[place] = (code, message);
    code
}

/// The class of `code`, if that is one of the standard's.
pub fn standard_class(code: i32) -> Option<Class> {
    let class = class(code).ok()?;
    Class::ALL.iter().copied().find(|candidate| number(*candidate) == class)
}

/// The name of one of the tool interface's return codes, each of which is its own class.
fn tool_error(code: i32) -> Option<&'static str> {
    abi::TOOL_ERROR_VALUES.iter().find(|row| row.1 as i32 == code).map(|row| row.0)
}

/// `MPI_Error_class`.
pub fn class(code: i32) -> Result<i32> {
    let class = code & ((1 << CLASS_BITS) - 1);
    let ours = (0..=RING as i32).contains(&(code >> CLASS_BITS))
        && abi::CLASS_VALUES.iter().any(|row| row.1 == class as u32);
    match code {
        abi::MPI_SUCCESS | MPI_ERR_LASTCODE => Ok(code),
        _ if tool_error(code).is_some() => Ok(code),
        _ if ours => Ok(class),
        _ => codes()
            .added
            .get(&code)
            .map(|added| added.class)
            .ok_or_else(|| error!(Arg, "{code} is no error code")),
    }
}

/// `MPI_Error_string`.
pub fn text(code: i32) -> Result<Vec<u8>> {
    class(code)?;
    if let Some(name) = tool_error(code) {
        return Ok(name.into());
    }
    let class = standard_class(code);
    let codes = codes();
    if let Some(added) = codes.added.get(&code) {
        return Ok(added.text.clone().unwrap_or_default());
    }
    // A code without a place of its own may be in the ring several times: the newest is meant.
    let newest_first = (1..=RING).filter_map(|age| codes.recent.get((codes.raised + RING - age) % RING));
    let recent = newest_first.filter(|_| code != abi::MPI_SUCCESS).find(|entry| entry.0 == code);
    let general =
        if code == abi::MPI_SUCCESS { "no error" } else { class.map_or("the last error code", Class::text) };
    Ok(recent.map_or(general, |entry| &entry.1).into())
}

/// Adds a code of `class`, or with `None` a class.
pub fn add(class: Option<i32>) -> Result<i32> {
    if let Some(class) = class {
        ensure!(class != abi::MPI_SUCCESS && self::class(class)? == class, Arg, "{class} is no error class");
    }
    let mut codes = codes();
    let last = codes.added.last_key_value().map_or(MPI_ERR_LASTCODE, |(code, _)| *code);
    let code = last.checked_add(1).ok_or_else(|| error!(NoMem, "every error code is in use"))?;
    codes.added.insert(code, Added { class: class.unwrap_or(code), text: None });
    codes.publish();
    Ok(code)
}

/// Removes one of the user's classes or codes, which nothing may still depend on.
pub fn remove(code: i32, is_class: bool) -> Result<()> {
    let mut codes = codes();
    let added = codes.added(code)?;
    let noun = if is_class { "class" } else { "code" };
    ensure!((added.class == code) == is_class, Arg, "{code} was not added as an error {noun}");
    ensure!(added.text.is_none(), Arg, "error {noun} {code} still has a string. Remove that first");
    let member = codes.added.iter().find(|(other, added)| added.class == code && **other != code);
    if let Some((member, _)) = member {
        return Err(error!(Arg, "error class {code} still has the code {member}. Remove that first"));
    }
    codes.added.remove(&code);
    codes.publish();
    Ok(())
}

/// Sets the string of one of the user's classes or codes, or with `None` removes it.
pub fn set_text(code: i32, text: Option<&[u8]>) -> Result<()> {
    let (length, limit) = (text.map_or(0, <[u8]>::len), abi::MPI_MAX_ERROR_STRING as usize - 1);
    ensure!(length <= limit, Arg, "the string has {length} bytes, and the limit is {limit}");
    let mut codes = codes();
    let added = codes.added(code)?;
    ensure!(text.is_some() || added.text.is_some(), Arg, "error code {code} has no string");
    added.text = text.map(Vec::from);
    Ok(())
}

impl Codes {
    fn added(&mut self, code: i32) -> Result<&mut Added> {
        self.added
            .get_mut(&code)
            .ok_or_else(|| error!(Arg, "{code} is no error class or code that the program added"))
    }

    fn publish(&self) {
        let last_class = self.added.iter().rev().find(|(code, added)| added.class == **code);
        LAST_USED.store(last_class.map_or(MPI_ERR_LASTCODE, |(code, _)| *code), Relaxed);
    }
}
