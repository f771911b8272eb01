use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::hostlist::parse_file;
use super::*;
use crate::plan::{Plan, Starter};

/// A folder that holds hostfiles, and an empty program for each tool.
struct Site(TempDir);

impl Site {
    fn new() -> Site {
        let site = Site(tempfile::tempdir().unwrap());
        fs::create_dir_all(site.0.path().join("bin/lx-amd64")).unwrap();
        for (name, text) in [
            ("slots", "a\na\nb\n"),
            ("hydra", "h:2\ni\n"),
            (
                "pe",
                "a.site 2 all.q@a.site UNDEFINED\r\nb.site 1 all.q@b.site 0,0:0,1\r\na.site 1 long.q@a.site <NULL>\r\n",
            ),
            ("bad-pe", "a 2 all.q@a UNDEFINED\nb\n"),
            ("bin/blaunch", ""),
            ("bin/lx-amd64/qrsh", ""),
            ("bin/pbs_tmrsh", ""),
            ("bin/oarsh", ""),
        ] {
            fs::write(site.0.path().join(name), text).unwrap();
            fs::set_permissions(site.0.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        site
    }

    /// The plan for `flags` in an environment like `A=1;B=2`. Both may have `~` for the folder.
    fn plan(&self, environment: &str, flags: &str) -> Result<Plan, String> {
        let [environment, flags] =
            [environment, flags].map(|text| text.replace('~', self.0.path().to_str().unwrap()));
        let pairs = environment.split(';').filter_map(|pair| pair.split_once('='));
        let arguments = shlex::split(&flags).unwrap().into_iter().chain(["program".into()]);
        let job = crate::cli::interpret(
            arguments.map(Into::into).collect(),
            pairs.map(|(name, value)| (name.into(), value.into())).collect(),
        );
        job.map(|job| job.plan).map_err(|cause| cause.to_string())
    }

    fn show(&self, starter: &Starter) -> String {
        let command = starter.command.join(" ".as_ref()).into_string().unwrap();
        let command =
            command.replace(self.0.path().to_str().unwrap(), "~").replace(" -T -x -o BatchMode=yes", "");
        format!("{:?}({command})", starter.tool)
    }
}

const SLURM: &str = "SLURM_JOB_ID=7;SLURM_JOB_NODELIST=s[1-2];SLURM_TASKS_PER_NODE=1(x2)";

#[test]
fn each_scheduler_supplies_its_hosts() {
    let site = Site::new();
    let het = "SLURM_JOB_NODELIST_HET_GROUP_0=s[1-2];SLURM_TASKS_PER_NODE_HET_GROUP_0=1(x2);\
               SLURM_JOB_NODELIST_HET_GROUP_1=g;SLURM_JOB_CPUS_PER_NODE_HET_GROUP_1=2";
    for (environment, flags, expected) in [
        ("LSB_DJOB_HOSTFILE=~/slots;LSB_MCPU_HOSTS=x 1", "", "a a b"),
        ("LSB_DJOB_HOSTFILE=~/absent;LSB_MCPU_HOSTS=a 1 b 2 ;LSB_HOSTS=x", "", "a b b"),
        ("LSB_HOSTS=a b b", "", "a b b"),
        ("PE_HOSTFILE=~/pe", "", "a.site a.site a.site b.site"),
        ("LOADL_HOSTFILE=~/slots", "", "a a b"),
        ("COBALT_NODEFILE=~/slots", "", "a a b"),
        ("HYDRA_HOST_FILE=~/hydra", "", "h h i"),
        ("I_MPI_HYDRA_HOST_FILE=~/hydra;PBS_NODEFILE=~/slots", "", "h h i"),
        ("HYDRA_HOST_FILE=~/hydra", "-f ~/slots", "a a b"),
        ("OMPI_MCA_orte_default_hostfile=~/hydra", "", "h h i"),
        ("PRTE_MCA_prte_default_hostfile=~/hydra;LSB_HOSTS=a", "", "a"),
        (&format!("SLURM_JOB_ID=7;{het}"), "", "s1 s2 g g"),
        (&format!("{SLURM};{}", het.replace("HET", "PACK")), "", "s1 s2 g g"),
        (&format!("{SLURM};PBS_NODEFILE=~/slots"), "", "s1 s2"),
        (&format!("{SLURM};PBS_NODEFILE=~/slots"), "-rmk PBS", "a a b"),
        ("HYDRA_RMK=slurm;PBS_NODEFILE=~/slots", "", "a a b"),
        (SLURM, "-rmk user -n 1", &host_name()),
    ] {
        let plan = site.plan(environment, flags).unwrap();
        let hosts =
            Vec::from_iter(plan.locations.iter().map(|location| &*plan.hosts[location.host as usize]));
        assert_eq!(hosts.join(" "), expected, "{environment} {flags}");
    }
}

#[test]
fn the_starter_follows_the_options_then_the_settings_then_the_scheduler() {
    let site = Site::new();
    let by_slurm = format!("{SLURM};HYDRA_BOOTSTRAP=slurm;HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher");
    for (environment, flags, expected) in [
        ("", "", "Ssh(ssh)"),
        ("I_MPI_HYDRA_BOOTSTRAP=slurm;HYDRA_LAUNCHER=unheard-of", "", "Ssh(ssh)"),
        ("HYDRA_LAUNCHER=fork", "", "Ssh(ssh)"),
        ("LSB_HOSTS=a;LSF_BINDIR=~/bin", "", "Blaunch(~/bin/blaunch) Ssh(ssh)"),
        ("LSB_HOSTS=a;LSF_BINDIR=~/bin;RMPI_SSH=mine", "", "Ssh(mine)"),
        ("LSB_HOSTS=a;LSF_BINDIR=~/bin;RMPI_SSH=mine", "-launcher lsf", "Blaunch(~/bin/blaunch)"),
        ("LSB_HOSTS=a;LSF_BINDIR=~/bin;HYDRA_LAUNCHER=ssh", "", "Ssh(ssh)"),
        ("PE_HOSTFILE=~/pe;SGE_ROOT=~;ARC=lx-amd64", "", "Qrsh(~/bin/lx-amd64/qrsh) Ssh(ssh)"),
        ("PBS_NODEFILE=~/slots;PBS_EXEC=~", "", "PbsTmrsh(~/bin/pbs_tmrsh) Ssh(ssh)"),
        (
            "I_MPI_HYDRA_BOOTSTRAP=rsh;I_MPI_HYDRA_BOOTSTRAP_EXEC=pbs_tmrsh",
            "",
            "PbsTmrsh(pbs_tmrsh) Ssh(ssh)",
        ),
        (&by_slurm, "", "Srun(srun)"),
        (&by_slurm, "-bootstrap ssh", "Ssh(ssh)"),
        (&by_slurm, "--mca plm_rsh_agent ssh", "Srun(srun)"),
        (&by_slurm, "--mca plm rsh", "Ssh(ssh) Srun(srun)"),
        (
            &by_slurm,
            "-launcher slurm -launcher-exec /x/wrapper -bootstrap-exec-args -v",
            "Srun(/x/wrapper -v)",
        ),
        (&format!("{by_slurm};I_MPI_HYDRA_BOOTSTRAP=ssh"), "", "Ssh(ssh) Srun(srun)"),
        ("RMPI_SSH=mine", "-launcher ssh", "Ssh(mine)"),
        ("PATH=~/bin", "--mca plm_rsh_agent 'absent : oarsh -q'", "Ssh(oarsh -q) Ssh(ssh)"),
        ("OMPI_MCA_plm_rsh_args=-p 2222", "", "Ssh(ssh -p 2222) Ssh(ssh)"),
        ("", "-launcher-exec /opt/ssh", "Ssh(/opt/ssh)"),
        ("", "-launcher rsh", "Ssh(rsh)"),
        ("", "-launcher pdsh", "Ssh(ssh)"),
        ("", "-enable-x", "Ssh(ssh -T -X -o BatchMode=yes)"),
        ("", "-enable-x -disable-x", "Ssh(ssh)"),
    ] {
        let remote = site.plan(environment, flags).unwrap().remote;
        let starters = Vec::from_iter(remote.starters("a").map(|starter| site.show(starter)));
        assert_eq!(starters.join(" "), expected, "{environment} {flags}");
    }
}

#[test]
fn the_tree_is_as_wide_as_asked_and_flat_for_tools_that_need_that() {
    let site = Site::new();
    for (environment, flags, expected) in [
        ("", "", 16),
        ("", "--no-tree-spawn", 40),
        ("", "--mca plm_rsh_no_tree_spawn 1", 40),
        ("OMPI_MCA_plm_rsh_no_tree_spawn=no", "", 16),
        ("", "-branch-count -1", 40),
        ("I_MPI_HYDRA_BRANCH_COUNT=3", "", 3),
        ("LSB_HOSTS=a;LSF_BINDIR=~/bin", "", 40),
        ("LSB_HOSTS=a;LSF_BINDIR=~/bin", "--fanout 2", 2),
    ] {
        let plan = site.plan(environment, &format!("-H n[1-40] {flags}")).unwrap();
        assert_eq!(plan.children(None).count(), expected, "{environment} {flags}");
    }
}

#[test]
fn a_batch_script_on_its_only_node_runs_the_ranks_itself() {
    let site = Site::new();
    let job = "SLURM_JOB_ID=7;SLURM_JOB_NODELIST=s1;SLURM_TASKS_PER_NODE=2";
    assert_eq!(site.plan(&format!("{job};SLURMD_NODENAME=s1"), "").unwrap().local_host, Some(0));
    assert_eq!(site.plan(job, "").unwrap().local_host, None);
    assert_eq!(site.plan(&format!("{SLURM};SLURMD_NODENAME=s1"), "").unwrap().local_host, None);
}

#[test]
fn a_bad_allocation_or_option_is_named() {
    let site = Site::new();
    for (environment, flags, phrase) in [
        ("PE_HOSTFILE=~/bad-pe", "", "bad-pe:2: \"b\" has no number of slots"),
        ("LSB_MCPU_HOSTS=a b", "", "LSB_MCPU_HOSTS: \"b\" is not a number of slots"),
        ("LSB_DJOB_HOSTFILE=~/absent", "", "LSB_DJOB_HOSTFILE: cannot read the hostfile"),
        ("HYDRA_HOST_FILE=~/absent", "", "HYDRA_HOST_FILE: cannot read the hostfile"),
        ("", "-rmk sge", "PE_HOSTFILE is not set"),
        ("", "-rmk moab", "expected user, slurm"),
        ("", "-launcher telnet", "expected ssh, rsh"),
        ("", "-launcher manual", "Give --ssh a command"),
        ("PATH=~", "-launcher lsf", "-launcher-exec names it"),
        ("", "--launch-agent ./wrapper.sh", "must end in rmpirun"),
    ] {
        let message = site.plan(environment, flags).unwrap_err();
        assert!(message.contains(phrase), "{environment} {flags}: {message}");
    }
}

#[test]
fn hostfiles_of_other_launchers_are_read() {
    let read = |line: &str| parse_file("hosts", line.as_bytes()).map(|mut entries| entries.remove(0));
    for (line, name, slots, max_slots) in [
        ("Node1:4 ifhn=node1-ib user=Ann", "Ann@Node1", 4, None),
        ("Ann@node1:2 binding=user:0,1", "Ann@node1", 2, None),
        ("node1 count=2 username=ann max-slots=3", "ann@node1", 2, Some(3)),
        ("node1 cpu=2 cpu_max=4 sockets=2", "node1", 2, Some(4)),
    ] {
        assert_eq!(read(line), Ok(Entry { name: name.into(), slots, max_slots }));
    }
    for (line, phrase) in
        [("a user=-oX", "not a user's name"), ("a user=", "not a user's name"), ("a port=22", "--ssh")]
    {
        assert!(read(line).unwrap_err().contains(phrase), "{line}");
    }
}
