//! Which host each rank of a job is on.

use serde::{Deserialize, Serialize};

/// Consecutive ranks that fill consecutive hosts, with the same number on each.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Block {
    first_rank: u32,
    first_host: u32,
    hosts: u32,
    ranks_each: u32,
}

/// The number of each rank's host. Its size follows the irregularity of the placement, not the number of ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostMap {
    blocks: Vec<Block>,
    size: u32,
}

/// Takes the host of each rank in turn.
impl FromIterator<u32> for HostMap {
    fn from_iter<I: IntoIterator<Item = u32>>(hosts: I) -> HostMap {
        let (mut map, mut hosts) = (HostMap::default(), hosts.into_iter().peekable());
        while let Some(host) = hosts.next() {
            let more = std::iter::from_fn(|| hosts.next_if_eq(&host)).count();
            map.push(host, 1, 1 + more as u32);
        }
        map
    }
}

fn read_number(rest: &mut &str) -> Option<u32> {
    let digits;
    (digits, *rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    digits.parse().ok()
}

fn skip(rest: &mut &str, start: &str) -> bool {
    rest.strip_prefix(start).map(|after| *rest = after).is_some()
}

/// Reads the items of a process mapping as triples of a first host, a number of hosts and the ranks on each. An item is
/// such a triple, or in recent Hydra also the host of one rank, or `[ITEMS]xN` for a repetition.
fn read_items(rest: &mut &str, size: u32) -> Option<Vec<(u32, u32, u32)>> {
    let mut triples = Vec::new();
    loop {
        if skip(rest, "[") {
            let repeated = read_items(rest, size).filter(|_| skip(rest, "]x"))?;
            let count = repeated.len() * read_number(rest).filter(|&times| times > 0)? as usize;
            triples.extend(repeated.into_iter().cycle().take(count.min(size as usize)));
        } else if skip(rest, "(") {
            let [first, hosts, each] =
                [",", ",", ")"].map(|end| read_number(rest).filter(|_| skip(rest, end)));
            triples.push((first?, hosts.filter(|&hosts| hosts > 0)?, each.filter(|&each| each > 0)?));
        } else {
            triples.push((read_number(rest)?, 1, 1));
        }
        triples.last().and_then(|&(first, hosts, _)| first.checked_add(hosts))?;
        if !skip(rest, ",") {
            return Some(triples);
        }
    }
}

impl HostMap {
    /// Reads PMI's `PMI_process_mapping`, such as `(vector,(0,3,4),(3,1,2))`. Its items repeat until `size` ranks are
    /// placed.
    pub fn from_process_mapping(text: &str, size: u32) -> Option<HostMap> {
        let mut rest = text.trim().strip_prefix("(vector,")?;
        let (triples, mut map) = (read_items(&mut rest, size).filter(|_| rest == ")")?, HostMap::default());
        for &(first, hosts, each) in triples.iter().cycle() {
            let full = hosts.min((size - map.size) / each);
            map.push(first, full, each);
            if full < hosts {
                map.push(first + full, 1, size - map.size);
                break;
            }
        }
        Some(map)
    }

    fn push(&mut self, first_host: u32, hosts: u32, ranks_each: u32) {
        match self.blocks.last_mut() {
            _ if hosts == 0 || ranks_each == 0 => {}
            Some(last) if last.first_host + last.hosts == first_host && last.ranks_each == ranks_each => {
                last.hosts += hosts
            }
            _ => self.blocks.push(Block { first_rank: self.size, first_host, hosts, ranks_each }),
        }
        self.size += hosts * ranks_each;
    }

    /// The host of a rank, if the job has that rank.
    pub fn host_of(&self, rank: u32) -> Option<u32> {
        let before = &self.blocks[..self.blocks.partition_point(|block| block.first_rank <= rank)];
        let block = before.last().filter(|_| rank < self.size)?;
        Some(block.first_host + (rank - block.first_rank) / block.ranks_each)
    }

    /// The ranks on a host, in order.
    pub fn ranks_on(&self, host: u32) -> impl Iterator<Item = u32> + '_ {
        let has_host =
            move |block: &&Block| (block.first_host..block.first_host + block.hosts).contains(&host);
        self.blocks.iter().filter(has_host).flat_map(move |block| {
            let first = block.first_rank + (host - block.first_host) * block.ranks_each;
            first..first + block.ranks_each
        })
    }

    /// One more than the highest number of a host.
    pub fn host_limit(&self) -> u32 {
        self.blocks.iter().map(|block| block.first_host + block.hosts).max().unwrap_or(0)
    }

    /// Whether all ranks are on one host.
    pub fn has_one_host(&self) -> bool {
        self.blocks.iter().all(|block| block.hosts == 1 && block.first_host == self.blocks[0].first_host)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn listed(map: &HostMap) -> Vec<u32> {
        (0..).map_while(|rank| map.host_of(rank)).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::with_cases(500)
        })]

        #[test]
        fn a_map_says_what_the_list_says(hosts in vec(0u32..4, 1..30)) {
            let map = HostMap::from_iter(hosts.iter().copied());
            prop_assert_eq!(&listed(&map), &hosts);
            prop_assert_eq!(map.has_one_host(), hosts.iter().all(|host| *host == hosts[0]));
            prop_assert_eq!(map.host_limit(), hosts.iter().max().unwrap() + 1);
            for host in 0..5 {
                let ranks = (0..hosts.len() as u32).filter(|rank| hosts[*rank as usize] == host);
                prop_assert!(map.ranks_on(host).eq(ranks));
            }
        }
    }

    #[test]
    fn a_process_mapping_repeats_until_all_ranks_are_placed() {
        let read = |text, size| HostMap::from_process_mapping(text, size).as_ref().map(listed);
        assert_eq!(read("(vector,(0,2,2),(2,1,1))", 5).unwrap(), [0, 0, 1, 1, 2]);
        assert_eq!(read("(vector,(0,3,1))", 7).unwrap(), [0, 1, 2, 0, 1, 2, 0]);
        assert_eq!(read("(vector,(0,2,4))", 5).unwrap(), [0, 0, 0, 0, 1]);
        assert_eq!(read("(vector,(0,1,2),1,(0,1,2))", 5).unwrap(), [0, 0, 1, 0, 0]);
        assert_eq!(read("(vector,[(0,1,2),1]x2,2)", 7).unwrap(), [0, 0, 1, 0, 0, 1, 2]);
        assert_eq!(read("(vector,[[0,1]x2,2]x2)", 10).unwrap(), [0, 1, 0, 1, 2, 0, 1, 0, 1, 2]);
        for bad in [
            "",
            "(vector,[0]x0)",
            "(vector,[0,1)",
            "(vector,())",
            "(vector,(0,0,1))",
            "(vector,(0,1,0))",
            "(vector,(0,1))",
            "(vector,(0,2,2),(2",
        ] {
            assert_eq!(read(bad, 4), None, "{bad}");
        }
    }

    #[test]
    fn a_regular_placement_takes_one_block_and_one_for_the_rest() {
        assert_eq!(HostMap::from_iter((0..100_000).map(|rank| rank / 128)).blocks.len(), 2);
    }
}
