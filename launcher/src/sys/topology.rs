//! Which CPUs this process may use, and which of them belong together.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rmpi_control::affinity;

use crate::plan::binding::{Device, Level, Numbers};

/// NVIDIA, AMD and Intel. A display controller of any other maker is a server's console.
const GPU_VENDORS: [&str; 3] = ["0x10de", "0x1002", "0x8086"];
/// The start of the PCI class of display controllers.
const DISPLAY_CLASS: &str = "0x03";

/// For each CPU's number, a label that the CPUs of one group share.
pub type Labels = Rc<[usize]>;

/// One host's CPUs. Each level is read when it is first needed.
pub struct Topology {
    sysfs: PathBuf,
    /// In increasing order.
    pub allowed: Vec<usize>,
    levels: RefCell<HashMap<Level, Labels>>,
}

fn read_list(file: &Path) -> Option<Numbers> {
    fs::read_to_string(file).ok()?.parse().ok()
}

/// The entries of `folder` whose names start with `prefix`, in the order of their names.
fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(
        all.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix)).map(|entry| entry.path()),
    );
    paths.sort();
    paths
}

/// `cpus` in groups with the same label, in order of first appearance.
pub fn groups(cpus: &[usize], labels: &[usize]) -> Vec<Vec<usize>> {
    let (mut groups, mut numbers) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for &cpu in cpus {
        let number = *numbers.entry(labels[cpu]).or_insert_with(|| {
            groups.push(vec![]);
            groups.len() - 1
        });
        groups[number].push(cpu);
    }
    groups
}

impl Topology {
    pub fn new(sysfs: PathBuf, allowed: Vec<usize>) -> Topology {
        Topology { sysfs, allowed, levels: RefCell::default() }
    }

    pub fn of_this_host() -> Topology {
        Topology::new("/sys".into(), affinity::allowed())
    }

    /// The length of a table that has an entry for each allowed CPU's number.
    pub fn table_size(&self) -> usize {
        self.allowed.last().map_or(0, |last| last + 1)
    }

    /// The CPUs in `cpu`'s group, or `None` for all. A level that the kernel does not show is taken as the nearest one.
    fn siblings(&self, cpu: usize, level: Level) -> Option<Numbers> {
        let folder = self.sysfs.join(format!("devices/system/cpu/cpu{cpu}"));
        match level {
            Level::Thread => Some(Numbers::one(cpu)),
            Level::Core => {
                read_list(&folder.join("topology/thread_siblings_list")).or(Some(Numbers::one(cpu)))
            }
            Level::Cache(number) => {
                // The kernel lists L1's data and instruction caches as 0 and 1.
                let index = if number == 1 { 0 } else { number };
                read_list(&folder.join(format!("cache/index{index}/shared_cpu_list")))
                    .or_else(|| self.siblings(cpu, if number < 3 { Level::Core } else { Level::Socket }))
            }
            Level::Numa => read_list(&entries(&folder, "node").first()?.join("cpulist")),
            Level::Socket => read_list(&folder.join("topology/core_siblings_list")),
            Level::Host => None,
        }
    }

    /// Each group's label is its lowest allowed CPU.
    pub fn labels(&self, level: Level) -> Labels {
        let read = || {
            let mut labels = vec![None; self.table_size()];
            for &cpu in &self.allowed {
                if labels[cpu].is_none() {
                    labels[cpu] = Some(cpu);
                    let siblings = self.siblings(cpu, level).unwrap_or(Numbers(vec![0..=labels.len()]));
                    for sibling in siblings.iter().filter(|sibling| *sibling < self.table_size()) {
                        labels[sibling].get_or_insert(cpu);
                    }
                }
            }
            labels.into_iter().map(Option::unwrap_or_default).collect()
        };
        self.levels.borrow_mut().entry(level).or_insert_with(read).clone()
    }

    pub fn groups(&self, cpus: &[usize], level: Level) -> Vec<Vec<usize>> {
        groups(cpus, &self.labels(level))
    }

    /// The allowed CPUs, with those of each socket together, and within it those of each NUMA node, L3 cache and core.
    pub fn in_order(&self) -> Vec<usize> {
        let levels =
            [Level::Socket, Level::Numa, Level::Cache(3), Level::Core].map(|level| self.labels(level));
        let mut cpus = self.allowed.clone();
        cpus.sort_by_key(|cpu| levels.each_ref().map(|labels| labels[*cpu]));
        cpus
    }

    /// The CPUs near each such device.
    pub fn near(&self, device: &Device) -> Vec<Numbers> {
        let pci = |prefix: &str| entries(&self.sysfs.join("bus/pci/devices"), prefix);
        let class = |class: &str, prefix: &str| {
            Vec::from_iter(entries(&self.sysfs.join(class), prefix).iter().map(|named| named.join("device")))
        };
        let is_gpu = |folder: &PathBuf| {
            let read = |file| fs::read_to_string(folder.join(file)).unwrap_or_default();
            read("class").starts_with(DISPLAY_CLASS) && GPU_VENDORS.contains(&read("vendor").trim())
        };
        let folders = match device {
            Device::Gpu => pci("").into_iter().filter(is_gpu).collect(),
            Device::Adapter(prefix) => class("class/infiniband", prefix),
            Device::Interface(prefix) => class("class/net", prefix),
            Device::Pci(address) => pci(address),
        };
        folders.iter().filter_map(|folder| read_list(&folder.join("local_cpulist"))).collect()
    }

    pub fn has_numa_node(&self, node: usize) -> bool {
        self.sysfs.join(format!("devices/system/node/node{node}")).exists()
    }
}
