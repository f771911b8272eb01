//! Tells the user, as the job ends, which links have needed repairs. That is how an operator finds a bad cable.

use std::collections::BTreeMap;
use std::sync::Once;

use rmpi_control::bootstrap::print_error;
use rmpi_transport::Repairs;

use crate::runtime::{engine, job};

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// One line for the connections of all lanes to one peer. `counts` says whether this end is the one that gives those.
fn describe(lanes: &[Repairs], counts: bool) -> Option<String> {
    let (me, peer) = (job::describe(job::me()), job::describe(lanes[0].peer));
    let total = |count: fn(&Repairs) -> u64| if counts { lanes.iter().map(count).sum() } else { 0 };
    let (here, there) = (total(|it| it.mishaps.damaged_here), total(|it| it.mishaps.damaged_there));
    let resets = total(|it| it.mishaps.reconnections).saturating_sub(here + there);
    let damage = |count: u64, to: &str| {
        (count > 0).then(|| format!("resent {} to {to}", counted(count, "damaged record")))
    };
    let parts = [
        (resets > 0).then(|| format!("mended {}", counted(resets, "reset"))),
        damage(there, &peer),
        damage(here, &me),
        lanes.iter().find_map(|it| it.detour).map(|address| format!("moved to {address}")),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty())
        .then(|| format!("rmpi: link from {me} to {peer} at {}: {}", lanes[0].address, parts.join("; ")))
}

/// Prints the report, the first time that it is called. The lower rank of a pair counts for both. The processes of other
/// jobs have the highest numbers, so each job hears of a link between them.
pub(crate) fn report() {
    static REPORTED: Once = Once::new();
    REPORTED.call_once(|| {
        let mut links = BTreeMap::<_, Vec<_>>::new();
        for repairs in engine::get().lanes.iter().flat_map(|lane| lane.lock().transport().repairs()) {
            links.entry(repairs.peer).or_default().push(repairs);
        }
        for (peer, lanes) in links {
            let counts = job::me() < peer;
            describe(&lanes, counts).iter().for_each(|line| print_error(line));
        }
    });
}
