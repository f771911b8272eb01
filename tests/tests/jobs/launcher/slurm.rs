//! Jobs under a real Slurm.

use std::fs;

use nix::sys::signal::{Signal, kill};
use rmpi_tests::{Cluster, Program};

use super::peers::{INITIALISE_ALL, Peer};
use super::{Running, assert_failed, sorted_lines};

#[test]
fn srun_starts_jobs_through_pmi2() {
    let Some(cluster) = Cluster::start() else { return };
    let (ring, fault) = (Program::c("launcher/ring"), Program::c("launcher/fault"));
    assert_eq!(cluster.run("srun --mpi=pmi2 -N 3 -n 5 $0", &ring).succeeded().stdout, "5 ranks sum to 10\n");
    cluster
        .run("RMPI_WITH_FT=ulfm srun --mpi=pmi2 -n 2 $0", &ring)
        .failed_with(&["RMPI_WITH_FT needs rmpirun"]);
    cluster.run("srun --mpi=none -n 2 $0", &ring).failed_with(&["cannot talk to", "srun --mpi=pmi2"]);
    cluster
        .run("srun --mpi=pmi2 -w node[1-2] -n 4 $0 abort 3 42", &fault)
        .failed_with(&["rank 3 on node2", "MPI_Abort"]);
    cluster.run("srun --mpi=pmi2 -w node1 -n 2 $0 signal 1 11", &fault).failed_with(&["rank 1 on node1"]);
    cluster.run("srun --mpi=pmi2 -N 3 $0 exit 2 0", &fault).failed_with(&["rank 2"]);
}

#[test]
fn tasks_of_srun_notice_a_silent_host_but_not_a_stopped_task() {
    let Some(cluster) = Cluster::start() else { return };
    let (hosts, idle) = (&cluster.hosts, Program::c("launcher/idle"));
    // Slurm's own traffic uses IPv4, so a rule for IPv6 hits only the ranks.
    let cut = "nft 'add table bridge t; add chain bridge t c { type filter hook forward priority 0; };
                    add rule bridge t c ether type ip6 drop'";
    let script = "RMPI_IFACE=fd00::/64 RMPI_HOST_TIMEOUT=3 srun --mpi=pmi2 -N 2 $0";
    let mut job = Running::start(&mut cluster.command(script, &idle));
    assert_eq!(job.line(), "ready");
    // Rank 1 has stopped itself, and stays so for longer than the timeout.
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert!(job.child.try_wait().unwrap().is_none(), "{}", job.finish());
    hosts.on_switch(cut);
    job.finish().failed_with(&["rank 0 on node1", "cannot reach rank 1 on node2", "[fd00::2]:"]);
}

#[test]
fn tasks_of_srun_notice_a_link_that_carries_no_data() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.hosts.on_switch(
        "nft 'add table bridge t; add chain bridge t c { type filter hook forward priority 0; };
              add rule bridge t c ether type ip6 meta length > 1000 drop'",
    );
    let script = "RMPI_IFACE=fd00::/64 RMPI_HOST_TIMEOUT=3 srun --mpi=pmi2 -N 2 $0 traffic:1";
    let outcome = cluster.run(script, &Program::c("network/steps"));
    outcome.failed_with(&["on node1", "on node2", "nothing gets through to [fd00::"]);
}

#[test]
fn tasks_of_srun_dial_again_and_outlast_a_reset_with_retransmit() {
    let Some(cluster) = Cluster::start() else { return };
    let (hosts, idle) = (&cluster.hosts, Program::c("launcher/idle"));
    let reject = "nft 'add table ip6 t; add chain ip6 t c { type filter hook input priority 0; };
                       add rule ip6 t c meta l4proto tcp counter reject with tcp reset'";
    let until_hit = "for _ in $(seq 200); do nft list ruleset | grep -q 'packets [01] ' || exec nft flush ruleset; sleep 0.05; done; exit 1";
    hosts.shell(2, reject);
    let script = "RMPI_IFACE=fd00::/64 RMPI_HOST_TIMEOUT=8 RMPI_RETRANSMIT=1 srun --mpi=pmi2 -N 2 $0";
    let mut job = Running::start(&mut cluster.command(script, &idle));
    hosts.shell(2, until_hit);
    assert_eq!(job.line(), "ready");
    let task = hosts.processes(2).into_iter().find(|process| idle.path().as_os_str() == &*process.command);
    let task = task.unwrap().pid;
    let state = || fs::read_to_string(format!("/proc/{task}/stat")).into_iter();
    super::eventually_none(|| state().filter(|state| !state.contains(") T ")).collect());
    // A keepalive probe meets the rule, and then the next dial.
    hosts.shell(2, &format!("{reject}; {until_hit}"));
    kill(task, Signal::SIGCONT).unwrap();
    job.finish().succeeded();
}

#[test]
fn a_session_opens_without_the_other_tasks_of_srun() {
    let Some(cluster) = Cluster::start() else { return };
    let program = Program::c("processes/late_joiner");
    for case in ["local", "world"] {
        cluster
            .run(&format!("mkdir {case}; srun --mpi=pmi2 -N 2 -n 4 $0 {case} {case}"), &program)
            .succeeded();
    }
}

#[test]
fn rmpirun_fills_an_allocation_without_ssh() {
    let Some(cluster) = Cluster::start() else { return };
    let (ring, fault) = (Program::c("launcher/ring"), Program::c("launcher/fault"));
    fs::remove_file(cluster.hosts.home().join(".ssh/authorized_keys")).unwrap();
    let script =
        r#"salloc -Q -N 3 -n 5 rmpirun sh -c 'echo $RMPI_RANK $(hostname) $SLURMD_NODENAME; exec $0' $0"#;
    let outcome = cluster.run(script, &ring).succeeded();
    let places = ["0 node1 node1", "1 node1 node1", "2 node2 node2", "3 node2 node2", "4 node3 node3"];
    assert_eq!(sorted_lines(&outcome.stdout), [&places[..], &["5 ranks sum to 10"]].concat());
    let outcome = cluster.run("salloc -Q -N 3 --ntasks-per-node 1 rmpirun $0 signal 2 11", &fault);
    assert_failed(&outcome, 139, "rank 2 on node3 was killed by SIGSEGV");
}

#[test]
fn srun_starts_programs_of_the_mpich_abi_and_the_openmpi_abi() {
    let (Some(peers), Some(cluster)) = (Peer::all(), Cluster::start()) else { return };
    let programs = peers.each_ref().map(|peer| peer.program(&[]));
    let passes = |script: &str, program| {
        assert_eq!(cluster.run(script, program).succeeded().stdout, "3 ranks sum to 3 on rmpi\n");
    };
    for program in &programs {
        passes("srun --mpi=pmi2 -N 2 -n 3 rmpirun --exec $0", program);
    }
    let lib = "lib=$TEST_BIN/../lib; srun --mpi=pmi2 -n 3 env";
    passes(&format!("{lib} LD_AUDIT=$lib/rmpi/redirect.so $0"), &programs[1]);
    // The first release documents this.
    passes(&format!("{lib} LD_LIBRARY_PATH=$lib/mpich-abi LD_PRELOAD=librmpi_mpich.so $0"), &programs[0]);

    let [first, second] = [0, 1].map(|peer| peers[peer].library(&[]));
    let both = format!(
        "srun --mpi=pmi2 -n 2 rmpirun --exec python3 -c '{INITIALISE_ALL}' $0 {}",
        second.path().display()
    );
    cluster.run(&both, &first).failed_with(&["two MPI libraries", "MPI_Init", "has already joined the job"]);
}

/// A rank's script that prints its host and its GPUs.
const SHOW_GPUS: &str = "sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES $ROCR_VISIBLE_DEVICES $GPU_DEVICE_ORDINAL $SLURM_JOB_GPUS'";

/// What [`SHOW_GPUS`] prints for one rank on each of the first nodes, if they have these GPUs.
fn shown_gpus(nodes: &[&str]) -> Vec<String> {
    (1..).zip(nodes).map(|(node, gpus)| format!("node{node} {}", [*gpus; 4].join(" "))).collect()
}

/// Runs `script` as a batch job with `options`, and returns its output.
#[track_caller]
fn batch(cluster: &Cluster, options: &str, script: &str, program: &Program) -> String {
    fs::write(cluster.hosts.home().join("job.sh"), format!("#!/bin/sh -e\n{script}\n")).unwrap();
    let submit = format!(
        "sbatch --quiet --wait -o job.out {options} job.sh $0 >/dev/null; status=$?; cat job.out; exit $status"
    );
    cluster.run(&submit, program).succeeded().stdout
}

#[test]
fn ranks_get_all_the_gpus_of_their_node_however_they_were_asked_for() {
    let Some(cluster) = Cluster::start() else { return };
    let ring = Program::c("launcher/ring");
    for (request, gpus) in [
        ("--gpus=4", ["0,1,2", "0"]),
        ("--gpus=fake:8", ["0,1,2,3"; 2]),
        ("-n 4 --ntasks-per-gpu=2", ["0"; 2]),
        ("--gpus=2 --ntasks-per-gpu=2", ["0"; 2]),
        ("--sockets-per-node=1 --gpus-per-socket=2", ["0,1"; 2]),
        ("-n 4 --gpus-per-task=1 --gpu-bind=single:1", ["0,1"; 2]),
        ("--gpus-per-node=3", ["0,1,2"; 2]),
        ("--gres=gpu:2 --ntasks-per-core=1 --distribution=cyclic", ["0,1"; 2]),
        ("--gpus=2 --cpus-per-gpu=2", ["0"; 2]),
    ] {
        let outcome =
            cluster.run(&format!("salloc -Q -N 2 -w node[1-2] {request} rmpirun -N 1 {SHOW_GPUS}"), &ring);
        assert_eq!(sorted_lines(&outcome.succeeded().stdout), shown_gpus(&gpus), "{request}");
    }
}

#[test]
fn the_gpus_of_a_batch_script_stay_on_its_node() {
    let Some(cluster) = Cluster::start() else { return };
    let ring = Program::c("launcher/ring");
    cluster.run("salloc -Q --no-shell -w node1 -n 1 --gres=gpu:1", &ring).succeeded();
    let script = format!("rmpirun --fanout 1 {SHOW_GPUS}");
    let output = batch(&cluster, "-N 3 --ntasks-per-node 1 --gres=gpu:2", &script, &ring);
    assert_eq!(sorted_lines(&output), shown_gpus(&["1,2", "0,1", "0,1"]));
}

#[test]
fn settings_for_the_users_steps_reach_the_ranks_but_not_the_agents() {
    let Some(cluster) = Cluster::start() else { return };
    let settings = "SLURM_STDINMODE=none SLURM_CPUS_PER_TASK=9 SLURM_MEM_PER_NODE=999999 SLURM_EXACT=1 SLURM_GRES=gpu:9 \
                    SLURM_HINT=nomultithread CUDA_VISIBLE_DEVICES=7 HYDRA_BOOTSTRAP=slurm \
                    HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher";
    let show = "sh -c 'echo $(hostname) $SLURM_CPUS_ON_NODE $SLURM_CPUS_PER_TASK $CUDA_VISIBLE_DEVICES'";
    let script = format!("salloc -Q -w node[1-2] -n 4 env {settings} rmpirun -H node1,NODE2 {show}");
    let outcome = cluster.run(&script, &Program::c("launcher/ring")).succeeded();
    assert_eq!(sorted_lines(&outcome.stdout), ["node1 2 9 7", "node2 2 9 7"]);
}

#[test]
fn a_heterogeneous_job_is_one_allocation() {
    let Some(cluster) = Cluster::start() else { return };
    fs::remove_file(cluster.hosts.home().join(".ssh/authorized_keys")).unwrap();
    let ring = Program::c("launcher/ring");
    let components = "-w node1 -n 2 --gres=gpu:1 : -w node2 -n 1 : -w node3 -n 2 --gpus-per-task=1";
    let show = "sh -c 'echo $RMPI_RANK $(hostname) $CUDA_VISIBLE_DEVICES; exec $0'";
    let expected = ["0 node1 0", "1 node1 0", "2 node2", "3 node3 0,1", "4 node3 0,1", "5 ranks sum to 10"];
    let outcome = cluster.run(&format!("salloc -Q {components} rmpirun {show} $0"), &ring).succeeded();
    assert_eq!(sorted_lines(&outcome.stdout), expected);
    let output = batch(&cluster, components, &format!("rmpirun --fanout 1 {show} $1"), &ring);
    assert_eq!(sorted_lines(&output), expected);
}

#[test]
fn an_allocation_of_this_node_alone_needs_no_srun() {
    let Some(cluster) = Cluster::start() else { return };
    let ring = Program::c("launcher/ring");
    cluster.hosts.shell(1, "mkdir broken; printf '#!/bin/sh\\necho out of order >&2; exit 1' > broken/srun; chmod +x broken/srun");
    let (broken, sum) = ("env PATH=$PWD/broken:$PATH", "2 ranks sum to 1\n");
    let output = batch(
        &cluster,
        "-w node2 -n 2 --gpus=2",
        &format!("{broken} rmpirun $1; rmpirun -n 1 {SHOW_GPUS}"),
        &ring,
    );
    assert_eq!(output, format!("{sum}node2 0,1 0,1 0,1 0,1\n"));
    let outcome = cluster.run("salloc -Q -w node1 -n 2 env PATH=$TEST_BIN rmpirun $0", &ring).succeeded();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), (sum, ""));
    let outcome = cluster.run(&format!("salloc -Q -w node1 -n 2 {broken} rmpirun $0"), &ring).succeeded();
    assert!(
        outcome.stdout == sum && outcome.stderr.contains("srun exited with code 1: out of order"),
        "{outcome}"
    );

    // The shell of salloc is outside the job, and may be on another node.
    for node in ["node1", "node2"] {
        let outcome = cluster.run(&format!("salloc -Q -w {node} -n 1 --gpus=1 rmpirun {SHOW_GPUS}"), &ring);
        assert_eq!(outcome.succeeded().stdout, format!("{node} 0 0 0 0\n"));
    }
    for flags in [format!("-w node2 {broken} rmpirun"), format!("-w node1 {broken} rmpirun -H node2")] {
        let outcome = cluster.run(&format!("salloc -Q -n 1 {flags} $0"), &ring);
        assert_failed(&outcome, 1, "cannot start on host node2: srun exited with code 1: out of order");
    }
}
