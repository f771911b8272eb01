//! Asks the kernel which L3 cache and NUMA node this rank is bound to.

use std::path::Path;
use std::{env, fs};

use rmpi_control::affinity::Numbers;

use crate::coll::plan::Domain;
use crate::{Result, error};

/// Gives the ranks of a job made-up domains, for tests: `NODE.CACHE` or `-` for each, between commas. The list repeats.
const MADE_UP: &str = "RMPI_INTERNAL_DOMAINS";

/// The domain of the calling thread, whose process has this `index` in its job.
pub fn own_domain(index: usize) -> Result<Domain> {
    let Ok(list) = env::var(MADE_UP) else { return Ok(read(Path::new("/")).unwrap_or(Domain::UNBOUND)) };
    let parse = |entry: &str| match entry.split_once('.') {
        Some((numa, cache)) => Some(Domain { numa: numa.parse().ok()?, cache: cache.parse().ok()? }),
        None => (entry == "-").then_some(Domain::UNBOUND),
    };
    let domains: Option<Vec<_>> = list.split(',').map(parse).collect();
    let domains =
        domains.ok_or_else(|| error!(Arg, "{MADE_UP} is {list:?}, but must be like 0.0,0.1,1.2,-"))?;
    Ok(domains[index % domains.len()])
}

/// The numbers in a list such as `0-3,8`.
fn cpus_in(list: &str) -> Option<Vec<u32>> {
    Some(list.parse::<Numbers>().ok()?.iter().map(|cpu| cpu as u32).collect())
}

/// The node and the cache, each named by its first CPU, that have all the CPUs which the thread may use.
fn read(root: &Path) -> Option<Domain> {
    let status = fs::read_to_string(root.join("proc/thread-self/status")).ok()?;
    let allowed = cpus_in(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?)?;
    let cpu = root.join(format!("sys/devices/system/cpu/cpu{}", allowed[0]));
    let folders =
        |parent: &Path| fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
    let name = |list: &Path| {
        let cpus = cpus_in(&fs::read_to_string(list).ok()?)?;
        allowed.iter().all(|cpu| cpus.binary_search(cpu).is_ok()).then(|| cpus[0])
    };
    // Of a CPU's folders, only the link to its node has such a list.
    let numa = folders(&cpu).find_map(|node| name(&node.join("cpulist")));
    let cache = folders(&cpu.join("cache"))
        .find(|cache| fs::read_to_string(cache.join("level")).is_ok_and(|level| level.trim() == "3"))
        .and_then(|cache| name(&cache.join("shared_cpu_list")));
    Some(Domain { numa: numa.unwrap_or(Domain::ANY), cache: cache.unwrap_or(Domain::ANY) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_has_the_node_and_the_cache_that_hold_all_its_cpus() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        for (file, text) in [
            ("node3/cpulist", "1024-1535,3072-3583"),
            ("cache/index2/level", "2"),
            ("cache/index2/shared_cpu_list", "1100,3148"),
            ("cache/index3/level", "3"),
            ("cache/index3/shared_cpu_list", "1096-1103,3144-3151"),
        ] {
            write(&format!("sys/devices/system/cpu/cpu1100/{file}"), text);
        }
        for (allowed, expected) in [
            ("1100", Domain { numa: 1024, cache: 1096 }),
            ("1100-1103,3148", Domain { numa: 1024, cache: 1096 }),
            ("1100-1104", Domain { numa: 1024, cache: Domain::ANY }),
            ("1100-4095", Domain::UNBOUND),
            // The kernel says nothing of this one.
            ("7", Domain::UNBOUND),
        ] {
            write("proc/thread-self/status", &format!("Name:\trank\nCpus_allowed_list:\t{allowed}"));
            assert_eq!(read(root.path()), Some(expected), "{allowed}");
        }
    }
}
