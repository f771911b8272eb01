//! Which CPUs this process may use, and which of them belong together.

use std::{fs, io};

use rmpi_control::affinity::Mask;
pub use rmpi_control::affinity::allowed;

use crate::plan::Level;

/// `cpus` as the kernel takes them.
pub fn mask(cpus: &[usize]) -> io::Result<Mask> {
    Ok(Mask::new(cpus))
}

/// A label that the CPUs of one group share.
pub fn label(cpu: usize, level: Level) -> String {
    let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
    let read = |file| fs::read_to_string(format!("{folder}/{file}")).ok();
    let label = match level {
        Level::Thread => Some(cpu.to_string()),
        Level::Core => read("topology/thread_siblings_list").or_else(|| Some(cpu.to_string())),
        Level::Cache => read("cache/index3/shared_cpu_list"),
        Level::Socket => read("topology/physical_package_id"),
        Level::Numa => fs::read_dir(&folder).ok().and_then(|entries| {
            entries
                .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
                .find(|name| name.starts_with("node"))
        }),
    };
    label.unwrap_or_default()
}

/// `cpus` in groups with the same label, in order of first appearance.
pub fn groups(cpus: &[usize], label: impl Fn(usize) -> String) -> Vec<Vec<usize>> {
    let mut groups: Vec<(String, Vec<usize>)> = vec![];
    for &cpu in cpus {
        let label = label(cpu);
        match groups.iter_mut().find(|(known, _)| *known == label) {
            Some((_, members)) => members.push(cpu),
            None => groups.push((label, vec![cpu])),
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}
