//! What the tool interface says about its variables, events and categories. None of it needs a handle.

use super::{CATEGORIES, CVARS, Cvar, EVENTS, Metadata, PVARS, Pvar, ToolError, ToolResult};

/// The name and description of each source of events.
pub const SOURCES: &[[&str; 2]] = &[["monotonic", "The clock of MPI_Wtime, in nanoseconds."]];

/// The element at an index that a tool has passed.
pub fn at<T>(list: &[T], index: i32) -> ToolResult<&T> {
    list.get(index as usize).ok_or(ToolError::InvalidIndex)
}

/// One of the lists that a tool can enumerate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum List {
    /// [`CATEGORIES`].
    Categories,
    /// The control variables.
    Cvars,
    /// The performance variables.
    Pvars,
    /// [`EVENTS`].
    Events,
}

impl List {
    fn entries(self) -> Vec<&'static Metadata> {
        match self {
            Self::Categories => CATEGORIES.iter().collect(),
            Self::Cvars => CVARS.iter().map(|row| &row.0).collect(),
            Self::Pvars => PVARS.iter().map(|row| &row.0).collect(),
            Self::Events => EVENTS.iter().map(|event| &event.metadata).collect(),
        }
    }

    /// Its length.
    pub fn count(self) -> i32 {
        self.entries().len() as i32
    }

    /// The index of the element with this name.
    pub fn find(self, name: &[u8]) -> ToolResult<i32> {
        let index = self.entries().iter().position(|metadata| metadata.name.as_bytes() == name);
        index.map(|index| index as i32).ok_or(ToolError::InvalidName)
    }

    /// The indices of its elements that are in `category`. No category holds another.
    pub fn in_category(self, category: i32) -> ToolResult<Vec<i32>> {
        at(CATEGORIES, category)?;
        let is_member =
            |metadata: &Metadata| self != Self::Categories && metadata.category == category as usize;
        Ok((0..).zip(self.entries()).filter(|row| is_member(row.1)).map(|row| row.0).collect())
    }
}

/// Who a variable is meant for: the `MPI_T_VERBOSITY_` levels that rmpi uses.
#[allow(missing_docs, reason = "these are the standard's constants")]
#[derive(Clone, Copy)]
pub enum Verbosity {
    UserBasic,
    TunerBasic,
}

/// Who may change a control variable: the `MPI_T_SCOPE_` values that rmpi uses.
#[allow(missing_docs, reason = "these are the standard's constants")]
#[derive(Clone, Copy)]
pub enum Scope {
    Constant,
    Readonly,
    Local,
}

/// What `MPI_T_cvar_get_info` reports.
pub struct CvarInfo {
    /// Its name and description.
    pub metadata: &'static Metadata,
    /// Who it is meant for.
    pub verbosity: Verbosity,
    /// Who may change it.
    pub scope: Scope,
    /// The handle of its enumeration, if it is an `int` that has one. Otherwise it is an `unsigned long long`.
    pub enumeration: Option<usize>,
}

/// The handle of the first control variable's enumeration. Those of the others follow, then those of the events.
const FIRST_ENUM: usize = 0x100;

/// `MPI_T_cvar_get_info`.
pub fn cvar_info(index: i32) -> ToolResult<CvarInfo> {
    let (metadata, cvar) = at(CVARS, index)?;
    let (verbosity, scope, enumeration) = match cvar {
        Cvar::Choice(..) | Cvar::Detected(_) => {
            (Verbosity::UserBasic, Scope::Readonly, Some(FIRST_ENUM + index as usize))
        }
        Cvar::Constant(_) => (Verbosity::TunerBasic, Scope::Constant, None),
        Cvar::Adjustable(..) => (Verbosity::TunerBasic, Scope::Local, None),
    };
    Ok(CvarInfo { metadata, verbosity, scope, enumeration })
}

/// The `MPI_T_PVAR_CLASS_` values that rmpi uses.
#[allow(missing_docs, reason = "these are the standard's constants")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PvarClass {
    Level,
    Counter,
    Aggregate,
}

/// What `MPI_T_pvar_get_info` reports. Every performance variable is an `unsigned long long`.
pub struct PvarInfo {
    /// Its name and description.
    pub metadata: &'static Metadata,
    /// Who it is meant for.
    pub verbosity: Verbosity,
    /// What it measures.
    pub class: PvarClass,
    /// Whether it cannot be written or reset.
    pub readonly: bool,
    /// Whether it cannot be started or stopped.
    pub continuous: bool,
    /// Whether it can be read and reset in one step.
    pub atomic: bool,
}

/// `MPI_T_pvar_get_info`.
pub fn pvar_info(index: i32) -> ToolResult<PvarInfo> {
    let (metadata, pvar) = at(PVARS, index)?;
    let class = match pvar {
        Pvar::Level(_) => PvarClass::Level,
        Pvar::Counter(_) => PvarClass::Counter,
        Pvar::Aggregate(_) => PvarClass::Aggregate,
    };
    let (verbosity, is_level) = (Verbosity::UserBasic, class == PvarClass::Level);
    Ok(PvarInfo { metadata, verbosity, class, readonly: is_level, continuous: is_level, atomic: !is_level })
}

/// `MPI_T_pvar_get_index`. `class` is `None` for one that rmpi does not use.
pub fn find_pvar(name: &[u8], class: Option<PvarClass>) -> ToolResult<i32> {
    let index = List::Pvars.find(name)?;
    if Some(pvar_info(index)?.class) == class { Ok(index) } else { Err(ToolError::InvalidName) }
}

/// What `MPI_T_event_get_info` reports. The elements of every event are adjacent `MPI_Count`s.
pub struct EventInfo {
    /// Its name and description.
    pub metadata: &'static Metadata,
    /// Who it is meant for.
    pub verbosity: Verbosity,
    /// The number of its elements.
    pub elements: usize,
    /// The handle of the enumeration that names its elements.
    pub enumeration: usize,
}

/// `MPI_T_event_get_info`.
pub fn event_info(index: i32) -> ToolResult<EventInfo> {
    let event = at(EVENTS, index)?;
    let enumeration = FIRST_ENUM + CVARS.len() + index as usize;
    Ok(EventInfo {
        metadata: &event.metadata,
        verbosity: Verbosity::UserBasic,
        elements: event.elements.len(),
        enumeration,
    })
}

/// The name and the items of an enumeration. An item's value is its index.
pub fn enumeration(handle: usize) -> ToolResult<(&'static str, &'static [&'static str])> {
    let index = handle.wrapping_sub(FIRST_ENUM);
    let found = match CVARS.get(index) {
        Some((metadata, Cvar::Choice(words, _))) => Some((metadata.name, *words)),
        Some((metadata, Cvar::Detected(word))) => Some((metadata.name, word.as_slice())),
        Some(_) => None,
        None => EVENTS.get(index - CVARS.len()).map(|event| (event.metadata.name, &event.elements[..])),
    };
    found.ok_or(ToolError::InvalidHandle)
}
