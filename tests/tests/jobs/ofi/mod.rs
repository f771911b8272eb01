//! Jobs over libfabric's software providers. `scripts/full/verbs` runs some of the same programs on verbs.

/// Makes two tests of each function that takes a `Fabric`: one for the tcp provider of each copy of libfabric.
macro_rules! on_both_versions {
    ($($test:ident),+ $(,)?) => {
        on_provider!(system, System, "tcp": $($test),+);
        on_provider!(conda_forge, CondaForge, "tcp": $($test),+);
    };
}

/// Makes a module with a test of each such function, on one provider of one copy.
macro_rules! on_provider {
    ($module:ident, $library:ident, $provider:literal: $($test:ident),+) => {
        mod $module {
            $(#[test]
            fn $test() {
                let Some(fabric) = rmpi_tests::Libfabric::$library.provider($provider) else { return };
                super::$test(fabric);
            })+
        }
    };
}

mod choice;
mod debugging;
mod failures;
mod processes;
mod programs;
mod rdma;
mod resources;
mod settings;

use rmpi_tests::Hosts;

/// Hosts whose links are running. The kernel says so up to a second late, and until then libfabric 2 passes them over.
fn start_hosts(count: usize) -> Option<Hosts> {
    let hosts = Hosts::start(count)?;
    for host in 1..=count {
        hosts.shell(host, "until ip link show eth0 | grep -q 'state UP'; do sleep 0.05; done");
    }
    Some(hosts)
}
