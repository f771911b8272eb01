//! Open MPI's MCA parameters, of which some are other names for options.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::split_assignment;
use crate::plan::Environment;

enum Meaning {
    /// This option, with the parameter's value.
    Value(&'static str),
    /// This option, if the parameter has this state.
    Switch(bool, &'static str),
    /// `-x` for each item.
    Exports,
    /// It is read where it is needed.
    Read,
    /// If it is on, the job is refused, with this advice.
    Refused(&'static str),
}

use Meaning::{Exports, Read, Refused, Switch, Value};

const DELIMITER: &str = "mca_base_env_list_delimiter";
/// How the variables that set parameters start.
pub const PREFIXES: [&str; 2] = ["OMPI_MCA_", "PRTE_MCA_"];

/// The parameters that mean something to rmpi, each with its synonyms.
const PARAMETERS: &[(&str, Meaning)] = &[
    ("mca_base_env_list", Exports),
    (DELIMITER, Read),
    ("rmaps_base_mapping_policy rmaps_default_mapping_policy", Value("--map-by")),
    ("rmaps_base_ranking_policy rmaps_default_ranking_policy", Value("--rank-by")),
    ("hwloc_base_binding_policy hwloc_default_binding_policy", Value("--bind-to")),
    ("hwloc_base_cpu_set hwloc_base_cpu_list hwloc_default_cpu_list", Value("--cpu-set")),
    ("hwloc_base_report_bindings", Switch(true, "--report-bindings")),
    ("hwloc_base_use_hwthreads_as_cpus", Switch(true, "--use-hwthread-cpus")),
    ("mpi_paffinity_alone opal_paffinity_alone hwloc_base_bind_to_core", Switch(true, "--bind-to=core")),
    ("rmaps_base_oversubscribe", Switch(true, "--oversubscribe")),
    ("rmaps_base_no_oversubscribe", Switch(true, "--nooversubscribe")),
    ("rmaps_base_no_schedule_local", Switch(true, "--nolocal")),
    ("rmaps_base_display_map", Switch(true, "--display-map")),
    ("rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank", Value("--cpus-per-proc")),
    ("rmaps_ppr_n_pernode rmaps_base_n_pernode", Value("--ppn")),
    ("rmaps_rank_file_path orte_rankfile", Value("--rankfile")),
    (
        "rmaps_rank_file_physical",
        Refused("Use --bind-to user:LIST, which takes the kernel's numbers of CPUs"),
    ),
    ("orte_default_hostfile prte_default_hostfile", Value("--default-hostfile")),
    ("orte_tag_output", Switch(true, "--tag-output")),
    ("orte_timestamp_output", Switch(true, "--timestamp-output")),
    ("orte_xml_output", Switch(true, "--xml")),
    ("orte_output_filename", Value("--output-filename")),
    ("iof_base_redirect_app_stderr_to_stdout", Switch(true, "--merge-stderr-to-stdout")),
    ("orte_execute_quiet", Switch(true, "--quiet")),
    ("orte_fork_agent", Value("--exec-agent")),
    ("orte_abort_on_non_zero_status", Switch(false, "--allow-nonzero-exit")),
    ("odls_base_sigkill_timeout", Value("--grace-period")),
    ("ess_base_forward_signals", Value("--forward-signals")),
    ("mpi_ft_enable", Switch(true, "--with-ft=ulfm")),
    ("plm plm_rsh_agent plm_ssh_agent orte_rsh_agent plm_rsh_args plm_ssh_args", Read),
    ("plm_rsh_no_tree_spawn plm_ssh_no_tree_spawn orte_launch_agent prte_launch_agent", Read),
    ("btl_tcp_if_include btl_tcp_if_exclude", Read),
];

/// The state of a switch, as Open MPI spells it.
pub fn switch(value: &str) -> Option<bool> {
    match &*value.trim().to_lowercase() {
        "true" | "t" | "yes" | "y" | "enabled" => Some(true),
        "false" | "f" | "no" | "n" | "disabled" | "" => Some(false),
        number => number.parse::<i64>().ok().map(|number| number != 0),
    }
}

fn meaning(name: &OsStr) -> Option<&'static Meaning> {
    let row = PARAMETERS.iter().find(|(names, _)| names.split(' ').any(|known| name == known));
    row.map(|(_, meaning)| meaning)
}

/// The options that stand for the parameters in the `environment` and for those `given` as `NAME=VALUE`.
/// Adds the given ones that mean nothing to `ignored`. Sites set many in the environment, so those get no notice.
pub fn options(
    given: &[&OsStr],
    environment: &Environment,
    ignored: &mut Vec<String>,
) -> Result<Vec<OsString>, String> {
    let inherited = environment.0.iter().filter_map(|(name, value)| {
        let name = PREFIXES.iter().find_map(|prefix| name.as_bytes().strip_prefix(prefix.as_bytes()))?;
        Some((OsStr::from_bytes(name), &**value)).filter(|(name, _)| meaning(name).is_some())
    });
    let given = given.iter().map(|word| split_assignment(word));
    let all = Vec::from_iter(inherited.chain(given.map(|(name, value)| (name, value.unwrap_or_default()))));
    let last = |name: &OsStr| all.iter().rfind(|(known, _)| *known == name).map(|(_, value)| *value);
    let mut options: Vec<OsString> = vec![];
    for &(name, value) in &all {
        let state = || {
            let state = switch(&last(name).unwrap_or(value).to_string_lossy());
            state.ok_or_else(|| format!("the MCA parameter {} must be 0 or 1", name.display()))
        };
        match meaning(name) {
            None => ignored.push(format!("--mca {}", name.display())),
            Some(Value(option)) if !value.is_empty() => options.extend([option.into(), value.into()]),
            Some(Switch(wanted, option)) if state()? == *wanted => options.push(option.into()),
            Some(Refused(advice)) if state()? => {
                return Err(format!("rmpi has nothing like the MCA parameter {}. {advice}", name.display()));
            }
            Some(Exports) => {
                let &[delimiter] = last(DELIMITER.as_ref()).map_or(&b";"[..], OsStr::as_bytes) else {
                    return Err(format!("the MCA parameter {DELIMITER} must be one character"));
                };
                let items = value.as_bytes().split(|byte| *byte == delimiter).filter(|item| !item.is_empty());
                options.extend(items.flat_map(|item| ["-x".into(), OsStr::from_bytes(item).into()]));
            }
            Some(_) => {}
        }
    }
    Ok(options)
}
