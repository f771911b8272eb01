//! Error codes: the numbers by which C and Fortran know an error, its class and its message.
//!
//! A code of rmpi's is its class, plus the index of its message in a ring of the most recent ones. The user's
//! own classes and codes lie above `MPI_ERR_LASTCODE`. Where that leaves no room for an index, as in Open MPI's ABI,
//! a code is its bare class, and its message is that of the newest error of the class.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::base::error::SUCCESS;
use crate::{Class, Error, Result, ensure, error};

const CLASS_BITS: u32 = 7;
/// The messages kept: as many as fit below the standard ABI's `MPI_ERR_LASTCODE`.
const RING: usize = 127;

/// The numbers that an ABI gives to errors.
pub struct ErrorNumbers {
    /// The name and value of each `MPI_ERR_` class. All are below 128.
    pub classes: &'static [(&'static str, u32)],
    /// The name and value of each `MPI_T_ERR_` code.
    pub tool_errors: &'static [(&'static str, u32)],
    /// `MPI_ERR_LASTCODE`.
    pub last_code: i32,
    /// `MPI_MAX_ERROR_STRING`.
    pub max_string: usize,
}

/// A class or code that the user has added. A class is its own `class`.
struct UserCode {
    class: i32,
    text: Option<Vec<u8>>,
}

struct State {
    /// The code and message of recent errors.
    recent: Vec<(i32, String)>,
    /// How many errors have been encoded.
    raised: usize,
    added: BTreeMap<i32, UserCode>,
}

impl State {
    fn user_code(&mut self, code: i32) -> Result<&mut UserCode> {
        self.added
            .get_mut(&code)
            .ok_or_else(|| error!(Arg, "{code} is no error class or code that the program added"))
    }
}

/// The error codes of one ABI.
pub struct ErrorCodes {
    numbers: ErrorNumbers,
    last_used: AtomicI32,
    state: Mutex<State>,
}

impl ErrorCodes {
    /// The predefined codes alone.
    pub const fn new(numbers: ErrorNumbers) -> Self {
        let state = Mutex::new(State { recent: Vec::new(), raised: 0, added: BTreeMap::new() });
        Self { last_used: AtomicI32::new(numbers.last_code), numbers, state }
    }

    /// The value of the attribute `MPI_LASTUSEDCODE`, which programs read through a pointer.
    pub fn last_used(&self) -> &AtomicI32 {
        &self.last_used
    }

    /// The ABI's number for `class`.
    pub fn number(&self, class: Class) -> i32 {
        let find = |class: Class| self.numbers.classes.iter().find(|row| row.0 == class.name());
        find(class).or_else(|| find(Class::Unknown)).expect("every ABI has MPI_ERR_UNKNOWN").1 as i32
    }

    /// The ABI's number for the `MPI_T_ERR_` code with this name.
    pub(crate) fn tool_number(&self, name: &str) -> i32 {
        let row = self.numbers.tool_errors.iter().find(|row| row.0 == name);
        row.expect("every ABI has the standard's MPI_T codes").1 as i32
    }

    /// The code that stands for `error`, which happened in `function`.
    #[cold]
    pub fn encode(&self, function: &str, error: &Error) -> i32 {
        if let Some(code) = error.user_code() {
            return code;
        }
        let (class, detail) = (error.class(), error.to_string());
        let message = match detail.starts_with(class.text()) {
            true => format!("{function}: {detail}"),
            false => format!("{function}: {}: {detail}", class.text()),
        };
        let mut state = self.state();
        let index = state.raised % RING;
        // Programs compare a code with these classes without calling `MPI_Error_class`.
        let is_bare =
            matches!(class, Class::InStatus | Class::Pending) || class.is_extension() || !self.has_indices();
        let code = self.number(class) | if is_bare { 0 } else { (index as i32 + 1) << CLASS_BITS };
        state.raised += 1;
        state.recent.resize(RING, Default::default());
        state.recent[index] = (code, message);
        code
    }

    /// The class of `code`, if that is one of the standard's.
    pub fn standard_class(&self, code: i32) -> Option<Class> {
        let class = self.class(code).ok()?;
        Class::ALL.iter().copied().find(|candidate| self.number(*candidate) == class)
    }

    /// The name of one of the tool interface's return codes, each of which is its own class.
    fn tool_error(&self, code: i32) -> Option<&'static str> {
        self.numbers.tool_errors.iter().find(|row| row.1 as i32 == code).map(|row| row.0)
    }

    /// `MPI_Error_class`.
    pub fn class(&self, code: i32) -> Result<i32> {
        if code == SUCCESS || code == self.numbers.last_code || self.tool_error(code).is_some() {
            return Ok(code);
        }
        let class = code & ((1 << CLASS_BITS) - 1);
        let last_index = if self.has_indices() { RING as i32 } else { 0 };
        if (0..=last_index).contains(&(code >> CLASS_BITS))
            && self.numbers.classes.iter().any(|row| row.1 == class as u32)
        {
            return Ok(class);
        }
        let class = self.state().added.get(&code).map(|added| added.class);
        class.ok_or_else(|| error!(Arg, "{code} is no error code"))
    }

    /// `MPI_Error_string`.
    pub fn text(&self, code: i32) -> Result<Vec<u8>> {
        let class = self.class(code)?;
        if code == SUCCESS {
            return Ok("no error".into());
        }
        if let Some(name) = self.tool_error(code) {
            return Ok(name.into());
        }
        // An ABI may have classes beyond the standard's.
        let name = self.numbers.classes.iter().find(|row| row.1 as i32 == class).map(|row| row.0);
        let general = self.standard_class(code).map(Class::text).or(name).unwrap_or("the last error code");
        let state = self.state();
        if let Some(added) = state.added.get(&code) {
            return Ok(added.text.clone().unwrap_or_default());
        }
        // A code that is a bare class may be in the ring several times. The newest is meant.
        let mut newest_first =
            (1..=RING).filter_map(|age| state.recent.get((state.raised + RING - age) % RING));
        Ok(newest_first.find(|entry| entry.0 == code).map_or(general, |entry| &entry.1).into())
    }

    /// Adds a code of `class`, or with `None` a class.
    pub fn add(&self, class: Option<i32>) -> Result<i32> {
        if let Some(class) = class {
            ensure!(class != SUCCESS && self.class(class)? == class, Arg, "{class} is no error class");
        }
        let mut state = self.state();
        let last = state.added.last_key_value().map_or(self.numbers.last_code, |(code, _)| *code);
        let code = last.checked_add(1).ok_or_else(|| error!(NoMem, "every error code is in use"))?;
        state.added.insert(code, UserCode { class: class.unwrap_or(code), text: None });
        self.update_last_used(&state);
        Ok(code)
    }

    /// Removes one of the user's classes or codes. It must have no string, and a class no codes.
    pub fn remove(&self, code: i32, is_class: bool) -> Result<()> {
        let mut state = self.state();
        let added = state.user_code(code)?;
        let noun = if is_class { "class" } else { "code" };
        ensure!((added.class == code) == is_class, Arg, "{code} was not added as an error {noun}");
        ensure!(added.text.is_none(), Arg, "error {noun} {code} still has a string. Remove that first");
        let member = state.added.iter().find(|(other, added)| added.class == code && **other != code);
        if let Some((member, _)) = member {
            return Err(error!(Arg, "error class {code} still has the code {member}. Remove that first"));
        }
        state.added.remove(&code);
        self.update_last_used(&state);
        Ok(())
    }

    /// Sets the string of one of the user's classes or codes, or with `None` removes it.
    pub fn set_text(&self, code: i32, text: Option<&[u8]>) -> Result<()> {
        let (length, limit) = (text.map_or(0, <[u8]>::len), self.numbers.max_string - 1);
        ensure!(length <= limit, Arg, "the string has {length} bytes, and the limit is {limit}");
        let mut state = self.state();
        let added = state.user_code(code)?;
        ensure!(text.is_some() || added.text.is_some(), Arg, "error code {code} has no string");
        added.text = text.map(Vec::from);
        Ok(())
    }

    /// Whether the codes up to `MPI_ERR_LASTCODE` have room for the index of a message.
    fn has_indices(&self) -> bool {
        self.numbers.last_code >> CLASS_BITS >= RING as i32
    }

    fn update_last_used(&self, state: &State) {
        let last_class = state.added.iter().rev().find(|(code, added)| added.class == **code);
        self.last_used.store(last_class.map_or(self.numbers.last_code, |(code, _)| *code), Relaxed);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    const LAST: i32 = 0x3fff;

    /// The codes of an invented ABI, whose numbers are those of no real one.
    pub(crate) const fn codes() -> ErrorCodes {
        ErrorCodes::new(ErrorNumbers {
            classes: &[("MPI_ERR_UNKNOWN", 90), ("MPI_ERR_RANK", 91), ("MPI_ERR_IN_STATUS", 92)],
            tool_errors: &[("MPI_T_ERR_INVALID", 100)],
            last_code: LAST,
            max_string: 8,
        })
    }

    #[test]
    fn a_code_keeps_its_class_for_ever_and_its_message_for_one_turn_of_the_ring() {
        let codes = codes();
        let code = codes.encode("MPI_Send", &error!(Rank, "dest is 9"));
        for _ in 0..RING {
            assert_eq!(codes.text(code).unwrap(), b"MPI_Send: invalid rank: dest is 9");
            assert_eq!(codes.encode("MPI_Waitall", &error!(InStatus, "one failed")), 92);
        }
        assert_eq!(codes.text(code).unwrap(), b"invalid rank");
        assert_eq!((codes.class(code).unwrap(), codes.standard_class(code)), (91, Some(Class::Rank)));
    }

    #[test]
    fn with_no_room_for_an_index_a_code_is_its_class_and_the_users_codes_stay_apart() {
        let classes = &[("MPI_ERR_UNKNOWN", 1), ("MPI_ERR_RANK", 2), ("MPI_ERR_OF_ITS_OWN", 3)];
        let codes = ErrorCodes::new(ErrorNumbers { classes, tool_errors: &[], last_code: 4, max_string: 8 });
        for dest in [8, 9] {
            assert_eq!(codes.encode("MPI_Send", &error!(Rank, "dest is {dest}")), 2);
        }
        assert_eq!(codes.text(2).unwrap(), b"MPI_Send: invalid rank: dest is 9");
        assert_eq!(codes.text(3).unwrap(), b"MPI_ERR_OF_ITS_OWN");
        for _ in 0..300 {
            let class = codes.add(None).unwrap();
            assert_eq!(codes.class(class).unwrap(), class);
        }
    }

    #[test]
    fn codes_that_rmpi_did_not_make_pass_unchanged_or_are_refused() {
        let codes = codes();
        assert_eq!(codes.encode("MPI_Wait", &Error::from_callback(-7, "query function")), -7);
        assert_eq!(codes.text(100).unwrap(), b"MPI_T_ERR_INVALID");
        assert!([-7, 1, LAST + 1].iter().all(|&junk| codes.class(junk).is_err()));
    }

    #[test]
    fn a_user_class_is_removed_only_after_its_codes_and_they_after_their_strings() {
        let codes = codes();
        let class = codes.add(None).unwrap();
        let code = codes.add(Some(class)).unwrap();
        assert_eq!((codes.class(code).unwrap(), codes.last_used().load(Relaxed)), (class, class));
        assert!(codes.add(Some(code)).is_err() && codes.set_text(code, Some(b"12345678")).is_err());
        codes.set_text(code, Some(b"1234567")).unwrap();
        assert!(codes.remove(class, true).is_err() && codes.remove(code, false).is_err());
        codes.set_text(code, None).unwrap();
        assert!(codes.remove(code, true).is_err());
        codes.remove(code, false).and_then(|()| codes.remove(class, true)).unwrap();
        assert_eq!(codes.last_used().load(Relaxed), LAST);
    }
}
