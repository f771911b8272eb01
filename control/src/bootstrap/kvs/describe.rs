//! Finds out through the store what rmpirun would tell a rank: who is where, which address to listen on, and the job's key.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::{env, io};

use serde::{Deserialize, Serialize};

use super::{FAN, Kvs};
use crate::bootstrap::environment::number;
use crate::bootstrap::{Error, HostMap, JobInfo, Result, host_name, singleton};
use crate::network::{self, HostNetwork, Interface};
use crate::noise::{Initiator, Responder};
use crate::{JobId, Key, VERSION, affinity, codec, log};

/// The prologue of the handshakes in which the key is handed on.
const KEY_PROLOGUE: &[u8] = b"job key";
/// The hosts whose networks are compared with this one's in order to choose its address.
const SAMPLED_HOSTS: u32 = 16;

/// What each process tells the others, from which all derive the same picture of the job.
#[derive(Serialize, Deserialize)]
struct ProcessInfo {
    host: String,
    network: HostNetwork,
    cpus: Vec<u16>,
    /// Its cores under the CPU quota, if that is fewer than `cpus`.
    quota: Option<u32>,
    /// Set by process 0.
    id: Option<JobId>,
    /// Set by process 0, if it and srun are on the job's only host.
    key: Option<Key>,
    /// Otherwise the key travels in the answer to this first message of a handshake.
    key_request: Vec<u8>,
}

impl ProcessInfo {
    /// What processes must have in common to share memory.
    fn machine(&self) -> (&str, &[Interface]) {
        (&self.host, &self.network.interfaces)
    }
}

/// Those that this process has read, by rank.
type Infos = BTreeMap<u32, ProcessInfo>;

impl Kvs {
    /// Waits for every other process.
    pub fn describe_job(&self) -> Result<JobInfo> {
        let (own, index, size) = (singleton()?, self.place.index, self.place.size);
        let (initiator, key_request) = Initiator::start(&Key::PUBLIC, KEY_PROLOGUE, &[])?;
        self.put("host", &(VERSION, codec::encode(&self.own_info(&own, key_request)?)))?;
        self.fence()?;

        let mut infos = Infos::new();
        let hosts = self.map_hosts(&mut infos)?;
        let host = hosts.host_of(index).expect("the map has every rank");
        self.read_infos(&mut infos, hosts.ranks_on(host).chain([0]))?;
        let local = || hosts.ranks_on(host).map(|rank| (rank, &infos[&rank]));
        if let Some((other, _)) = local().find(|(_, info)| info.machine() != infos[&index].machine()) {
            return Err(Error::Refused(format!(
                "the launcher has put ranks {index} and {other} on one host, but they see different host names or \
                 network interfaces. Give their containers the host's network and name"
            )));
        }
        let cpus: BTreeSet<_> = local().flat_map(|(_, info)| &info.cpus).collect();
        let cores = local().filter_map(|(_, info)| info.quota).fold(cpus.len() as u32, u32::min);
        let address = self.choose_address(&hosts, host, &mut infos)?;
        let id = infos[&0].id.ok_or_else(|| io::Error::other("rank 0 gave no identifier"))?;
        let key =
            infos[&0].key.clone().map_or_else(|| self.share_key(&own.key, initiator, &mut infos), Ok)?;
        let names = infos.into_iter().filter_map(|(rank, info)| Some((hosts.host_of(rank)?, info.host)));
        Ok(JobInfo {
            id,
            key,
            index,
            size,
            host_names: names.collect(),
            hosts,
            address,
            universe: self.place.universe.unwrap_or(0).max(size),
            cores,
            appnum: self.place.appnum,
            ..own
        })
    }

    /// The name of a rank's host, unless the launcher no longer answers.
    pub fn host_name_of(&self, rank: u32) -> Option<String> {
        self.read_info(rank).ok().map(|info| info.host)
    }

    fn own_info(&self, own: &JobInfo, key_request: Vec<u8>) -> Result<ProcessInfo> {
        let cpus = Vec::from_iter(affinity::allowed().into_iter().map(|cpu| cpu as u16));
        let is_first = self.place.index == 0;
        let network = HostNetwork::own(launch_address())?;
        let is_here = |at: IpAddr| at.is_loopback() || network.interfaces.iter().any(|own| own.address == at);
        // Another launcher that runs inside a step of one node could reach further.
        let is_srun = number("SLURM_STEP_NUM_TASKS") == Some(self.place.size);
        let stays_here =
            is_srun && number("SLURM_STEP_NUM_NODES") == Some(1) && launch_address().is_some_and(is_here);
        Ok(ProcessInfo {
            host: host_name(),
            network,
            quota: Some(own.cores).filter(|cores| (*cores as usize) < cpus.len()),
            cpus,
            id: is_first.then_some(own.id),
            key: (is_first && stays_here).then(|| own.key.clone()),
            key_request,
        })
    }

    fn read_info(&self, rank: u32) -> Result<ProcessInfo> {
        match self.get::<(String, Vec<u8>)>("host", rank)? {
            (version, body) if version == VERSION => Ok(codec::decode(&body)?),
            (version, _) => Err(Error::Refused(format!(
                "rank {rank} runs rmpi {version}, but rank {} runs rmpi {VERSION}",
                self.place.index
            ))),
        }
    }

    fn read_infos(&self, infos: &mut Infos, ranks: impl IntoIterator<Item = u32>) -> Result<()> {
        for rank in ranks {
            if let Entry::Vacant(unread) = infos.entry(rank) {
                unread.insert(self.read_info(rank)?);
            }
        }
        Ok(())
    }

    /// A small job goes by what its processes see, which is right even if each has a container. A large one goes by
    /// the launcher's word, unless a sample shows such containers.
    fn map_hosts(&self, infos: &mut Infos) -> Result<HostMap> {
        if self.place.size > FAN {
            if let Some(hosts) = self.store.host_map()
                && self.do_neighbours_agree(&hosts, infos)?
            {
                log!(debug, "the launcher has said where the ranks are");
                return Ok(hosts);
            }
            log!(
                info,
                "the launcher's word does not tell which ranks can share memory, so this one asks each"
            );
        }
        self.read_infos(infos, 0..self.place.size)?;
        let mut numbers = HashMap::new();
        let hosts = infos.values().map(|info| {
            let next = numbers.len() as u32;
            *numbers.entry(info.machine()).or_insert(next)
        });
        Ok(hosts.collect())
    }

    /// Whether two ranks that `hosts` has on one host see the same machine. All processes look at the same two.
    fn do_neighbours_agree(&self, hosts: &HostMap, infos: &mut Infos) -> Result<bool> {
        let pair_on = |host| hosts.ranks_on(host).zip(hosts.ranks_on(host).skip(1)).next();
        let Some((one, other)) = (0..SAMPLED_HOSTS).find_map(pair_on) else { return Ok(true) };
        self.read_infos(infos, [one, other])?;
        Ok(infos[&one].machine() == infos[&other].machine())
    }

    /// Compares this host with some that are spread evenly over the job, and are the same for every process.
    fn choose_address(&self, hosts: &HostMap, own: u32, infos: &mut Infos) -> Result<IpAddr> {
        let limit = hosts.host_limit();
        let stride = if self.place.size > FAN { limit.div_ceil(SAMPLED_HOSTS) } else { 1 };
        let sample: BTreeSet<_> = (0..limit).step_by(stride as usize).chain([limit - 1, own]).collect();
        let ranks = Vec::from_iter(sample.iter().filter_map(|&host| hosts.ranks_on(host).next()));
        self.read_infos(infos, ranks.iter().copied())?;
        let (names, networks): (Vec<_>, Vec<_>) =
            ranks.iter().map(|rank| (infos[rank].host.clone(), infos[rank].network.clone())).unzip();
        let choice = env::var("RMPI_IFACE").ok();
        let addresses = network::choose(&names, &networks, choice.as_deref()).map_err(Error::Refused)?;
        let position = ranks.iter().position(|&rank| hosts.host_of(rank) == Some(own));
        Ok(addresses[position.expect("the sample has this host")])
    }

    /// Gives every process rank 0's `own` key, in a way that hides it from whoever listens to the launcher's traffic.
    ///
    /// It goes down a tree. In the step with some stride, the ranks that are multiples of it get the key from the
    /// multiple of `FAN * stride` below them.
    fn share_key(&self, own: &Key, initiator: Initiator, infos: &mut Infos) -> Result<Key> {
        let (index, size, fan) = (u64::from(self.place.index), u64::from(self.place.size), u64::from(FAN));
        let strides = (0..).map(|level| fan.pow(level)).take_while(|&stride| stride < size);
        let (mut key, mut initiator) = (own.clone(), Some(initiator));
        for stride in Vec::from_iter(strides).into_iter().rev() {
            let parent = index - index % (stride * fan);
            if parent == index {
                for child in (index..size.min(index + stride * fan)).step_by(stride as usize).skip(1) {
                    self.read_infos(infos, [child as u32])?;
                    let request = &infos[&(child as u32)].key_request;
                    let (responder, _) = Responder::read(&Key::PUBLIC, KEY_PROLOGUE, request)?;
                    self.put(&format!("key{child}"), &responder.answer(&key.0)?.1)?;
                }
            }
            self.fence()?;
            if let Some(initiator) = initiator.take_if(|_| parent != index && index.is_multiple_of(stride)) {
                let answer: Vec<u8> = self.get(&format!("key{index}"), parent as u32)?;
                let (_, payload) = initiator.finish(&answer).map_err(|_| {
                    let cause = "the job's key has not come intact. Perhaps this rank has run an MPI program before, \
                                 which only rmpirun allows";
                    Error::Refused(cause.into())
                })?;
                key = codec::decode(&payload)?;
            }
        }
        Ok(key)
    }
}

/// The address from which `srun` reached this node, and so one on a network that works.
fn launch_address() -> Option<IpAddr> {
    env::var("SLURM_LAUNCH_NODE_IPADDR").ok()?.parse().ok()
}
