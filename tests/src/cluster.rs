//! A real Slurm cluster on the test hosts.

use std::fs;
use std::process::Command;

use crate::{Hosts, Outcome, Program, installed, run};

const CONFIGURATION: &str = "\
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
MailProg=/bin/true
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
TmpFS=/run
SlurmctldLogFile=/run/slurm/controller.log
SlurmdLogFile=/run/slurm/node.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
ReturnToService=2
SchedulerParameters=bf_interval=1,batch_sched_delay=0
GresTypes=gpu
NodeName=node[1-3] CPUs=2 Gres=gpu:fake:4
PartitionName=all Nodes=ALL Default=YES
";

/// Three nodes of two CPUs and four make-believe GPUs each. The controller runs on the first.
pub struct Cluster {
    /// The nodes.
    pub hosts: Hosts,
}

impl Cluster {
    /// Starts the hosts and Slurm. If this machine cannot, it records a skip.
    pub fn start() -> Option<Cluster> {
        Hosts::start(3).map(Cluster::on)
    }

    /// Starts Slurm on three `hosts`, and waits until all are idle.
    pub fn on(hosts: Hosts) -> Cluster {
        fs::write(hosts.home().join("slurm.conf"), CONFIGURATION).unwrap();
        fs::write(hosts.home().join("gres.conf"), "Name=gpu Type=fake File=/run/gpu[0-3]\n").unwrap();
        hosts.shell(1, "mungekey --create --keyfile munge.key");
        for (host, daemons) in [(1, "slurmctld; slurmd"), (2, "slurmd"), (3, "slurmd")] {
            let files = "--key-file $PWD/munge.key --log-file /run/munge/log --seed-file /run/munge/seed";
            let gpus = "for gpu in 0 1 2 3; do ln -s /dev/null /run/gpu$gpu; done";
            let script = format!("mkdir /run/munge /run/slurm; {gpus}; munged --force {files}; {daemons}");
            hosts.shell(host, &format!("export SLURM_CONF=$PWD/slurm.conf; {script}"));
        }
        hosts.shell(
            1,
            "until [ \"$(SLURM_CONF=slurm.conf sinfo -h -t idle -o %D)\" = 3 ]; do sleep 0.1; done",
        );
        Cluster { hosts }
    }

    /// Runs a script on the first node, where `$0` is `program` and rmpirun is on the path.
    #[track_caller]
    pub fn run(&self, script: &str, program: &Program) -> Outcome {
        run(&mut self.command(script, program))
    }

    /// The same as a command, for a test that must handle the process itself.
    pub fn command(&self, script: &str, program: &Program) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("PATH=$TEST_BIN:$PATH; {script}")]).arg(program.path());
        command.env("TEST_BIN", installed("bin")).env("SLURM_CONF", self.hosts.home().join("slurm.conf"));
        self.hosts.enter(1, &command)
    }
}
