//! Hosts for tests: sets of namespaces on a bridge, each with a real sshd.
//!
//! The hosts are `node1`, `node2` and so on, at `192.0.2.N` and `fd00::N`, and they have no route to
//! anywhere else. All carry a `docker0` with one and the same address, and print a banner at login. They
//! share the files of this machine, except `/run` and a few under `/etc`. Everything that runs on them
//! dies with the [`Hosts`] value, or with the test's process.
//!
//! ```no_run
//! use rmpi_tests::{Hosts, Program};
//!
//! let Some(hosts) = Hosts::start(3) else { return };
//! hosts.passes(&Program::c("launcher/ring").job(5), &[2, 1, 2]);
//! ```

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;
use tempfile::TempDir;

use crate::{Job, Outcome, repository, run, skip};

/// Runs in the switch's network namespace, with the hosts' home as its directory.
const SWITCH: &str = r#"
    ip link add name br0 up type bridge mcast_snooping 0
    mkdir .ssh
    ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
    cp .ssh/id_ed25519.pub .ssh/authorized_keys
    echo "* $(cat .ssh/id_ed25519.pub)" > .ssh/known_hosts
    echo 'echo Welcome to the cluster; echo Maintenance is on Monday >&2' > .ssh/rc
    printf 'root:*:0:0::%s:/bin/sh\nsshd:*:99:99::/run/sshd:/bin/false\nnobody:*:65534:65534::/:/bin/false\n' "$PWD" > passwd
    printf 'passwd: files\ngroup: files\nhosts: files\n' > nsswitch.conf
    printf '%s\n' "HostKey $PWD/.ssh/id_ed25519" 'KexAlgorithms curve25519-sha256' 'StrictModes no' \
        'PasswordAuthentication no' 'KbdInteractiveAuthentication no' > sshd_config
"#;

/// Runs as a host's first process, with its name and the unpacked tools as arguments.
const HOST: &str = r#"
    echo "$1" > /proc/sys/kernel/hostname
    for file in passwd hosts nsswitch.conf; do mount -n --bind "$file" "/etc/$file"; done
    (cd "$2" && mount -n -t overlay -o lowerdir=usr:/usr tools /usr)
    mount -n -t tmpfs run /run
    mkdir /run/sshd
    printf '%s\n' 'link set lo up' 'link add name docker0 up type bridge' 'address add 172.17.0.1/16 dev docker0' | ip -batch -
    # It says that it listens once it does, and goes on logging to the same pipe.
    mkfifo /run/log
    /usr/sbin/sshd -D -e -f sshd_config 2>/run/log >/dev/null </dev/null &
    exec 3</run/log
    while read -r line <&3; do case $line in *'listening on ::'*) break ;; esac; done
    kill -0 $!
    cat <&3 >/dev/null &
"#;

/// A process that holds a set of namespaces until its standard input closes.
struct Holder(Child);

impl Holder {
    fn spawn(namespaces: &[&str], home: &Path, script: &str, arguments: &[&Path]) -> Holder {
        let mut command = Command::new("unshare");
        command.args(namespaces).args(["sh", "-ec", &format!("{script}\necho ready\nread -r _"), "holder"]);
        command.args(arguments).current_dir(home).env_remove("LD_LIBRARY_PATH");
        Holder(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("unshare is installed"))
    }

    fn wait_until_ready(&mut self) {
        let line = BufReader::new(self.0.stdout.take().unwrap()).lines().next();
        assert_eq!(line.transpose().unwrap().as_deref(), Some("ready"), "a test host did not start");
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.0.wait();
    }
}

/// A process on a test host.
#[derive(Debug)]
pub struct Process {
    /// Its id as the test sees it.
    pub pid: Pid,
    /// Its parent's.
    pub parent: Pid,
    /// Its arguments, joined by spaces.
    pub command: String,
}

/// How the hosts are connected.
#[derive(Clone, Copy, PartialEq)]
enum Network {
    DualStack,
    Ipv6,
    Routed,
}

impl Network {
    /// The address that a host's name stands for.
    fn address(self, host: usize) -> String {
        match self {
            Network::DualStack => format!("192.0.2.{host}"),
            Network::Ipv6 => format!("fd00::{host}"),
            Network::Routed => format!("192.0.2.{host}1"),
        }
    }
}

/// A running set of hosts, numbered from 1.
pub struct Hosts {
    hosts: Vec<Holder>,
    switch: Holder,
    home: TempDir,
}

impl Hosts {
    /// Starts `count` hosts with IPv4 and IPv6. If this machine cannot, it records a skip.
    pub fn start(count: usize) -> Option<Hosts> {
        Hosts::start_with(count, Network::DualStack)
    }

    /// Starts `count` hosts that reach each other by IPv6 alone.
    pub fn start_ipv6(count: usize) -> Option<Hosts> {
        Hosts::start_with(count, Network::Ipv6)
    }

    /// Starts `count` hosts that share no subnet. Host N is at `192.0.2.N1`, and the switch routes between them.
    pub fn start_routed(count: usize) -> Option<Hosts> {
        Hosts::start_with(count, Network::Routed)
    }

    fn start_with(count: usize, network: Network) -> Option<Hosts> {
        let tools = repository("target/test-tools");
        if !Command::new("unshare")
            .args(["--net", "--mount", "true"])
            .status()
            .is_ok_and(|status| status.success())
        {
            skip("test hosts need the right to make namespaces");
            return None;
        } else if !tools.join("usr").is_dir() {
            skip("test hosts need sshd, which scripts/fetch-test-tools unpacks");
            return None;
        }
        let home = tempfile::tempdir().unwrap();
        let names: String =
            (1..=count).map(|host| format!("{} node{host}\n", network.address(host))).collect();
        fs::write(home.path().join("hosts"), format!("127.0.0.1 localhost\n{names}")).unwrap();
        let mut switch = Holder::spawn(&["--net"], home.path(), SWITCH, &[]);
        switch.wait_until_ready();
        let namespaces = ["--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"];
        let spawn = |host| {
            Holder::spawn(&namespaces, home.path(), HOST, &[Path::new(&format!("node{host}")), &tools])
        };
        let mut hosts: Vec<_> = (1..=count).map(spawn).collect();
        hosts.iter_mut().for_each(Holder::wait_until_ready);
        let hosts = Hosts { hosts, switch, home };
        (1..=count).for_each(|host| hosts.connect(host, network));
        Some(hosts)
    }

    fn connect(&self, host: usize, network: Network) {
        let (pid, address) = (self.hosts[host - 1].0.id(), network.address(host));
        let v6 = format!("ip address add fd00::{host}/64 dev eth0 nodad");
        let bridged = format!("ip link set port{host} master br0");
        let (on_switch, on_host) = match network {
            Network::DualStack => (bridged, format!("ip address add {address}/24 dev eth0; {v6}")),
            Network::Ipv6 => (bridged, v6),
            Network::Routed => (
                format!(
                    "ip address add 192.0.2.{host}0 peer {address} dev port{host}; echo 1 > /proc/sys/net/ipv4/ip_forward"
                ),
                format!(
                    "ip address add {address}/32 dev eth0; ip route add default via 192.0.2.{host}0 dev eth0 onlink"
                ),
            ),
        };
        self.on_switch(&format!(
            "ip link add name port{host} up type veth peer name eth0 netns {pid}; {on_switch}"
        ));
        self.shell(host, &format!("ip link set eth0 up; {on_host}"));
    }

    /// The number of hosts.
    pub fn count(&self) -> usize {
        self.hosts.len()
    }

    /// Root's home directory on every host, where commands start.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// `command`, to be run on `host`.
    pub fn enter(&self, host: usize, command: &Command) -> Command {
        let pid = self.hosts[host - 1].0.id();
        let mut entered = Command::new("nsenter");
        entered.args([format!("--target={pid}"), format!("--pid=/proc/{pid}/ns/pid_for_children")]);
        entered.args(["--net", "--uts", "--ipc", "--mount", "env", "--chdir"]);
        entered.arg(command.get_current_dir().unwrap_or(self.home()));
        entered.arg(command.get_program()).args(command.get_args()).env_remove("SSH_AUTH_SOCK");
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => entered.env(name, value),
                None => entered.env_remove(name),
            };
        }
        entered
    }

    /// Runs a script on `host`, asserts that it succeeds, and returns its output.
    #[track_caller]
    pub fn shell(&self, host: usize, script: &str) -> String {
        run(&mut self.enter(host, Command::new("sh").args(["-ec", script]))).succeeded().stdout
    }

    /// The same where the bridge `br0` is. Host N hangs on its `portN`.
    #[track_caller]
    pub fn on_switch(&self, script: &str) -> String {
        let target = format!("--target={}", self.switch.0.id());
        run(Command::new("nsenter").args([&target, "--net", "sh", "-ec", script])).succeeded().stdout
    }

    /// The command that launches `job` from `node1`, with `slots[i]` slots on host `i + 1`.
    pub fn command(&self, job: &Job, slots: &[usize]) -> Command {
        let list: Vec<_> = (1..).zip(slots).map(|(host, slots)| format!("node{host}:{slots}")).collect();
        self.enter(1, &job.clone().flags(["-H", &list.join(",")]).command())
    }

    /// Runs that command to its end.
    #[track_caller]
    pub fn run(&self, job: &Job, slots: &[usize]) -> Outcome {
        run(&mut self.command(job, slots))
    }

    /// Asserts that it succeeds with nothing on standard error.
    #[track_caller]
    pub fn passes(&self, job: &Job, slots: &[usize]) -> Outcome {
        let outcome = self.run(job, slots).succeeded();
        assert!(outcome.stderr.is_empty(), "a right program should cause no messages: {outcome}");
        outcome
    }

    /// The living processes of `host`, its own sshd among them.
    pub fn processes(&self, host: usize) -> Vec<Process> {
        let namespace =
            fs::read_link(format!("/proc/{}/ns/pid_for_children", self.hosts[host - 1].0.id())).unwrap();
        let describe = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
            fs::read_link(entry.path().join("ns/pid")).ok().filter(|own| *own == namespace)?;
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let parent = Pid::from_raw(stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?);
            let command =
                String::from_utf8_lossy(&fs::read(entry.path().join("cmdline")).ok()?).replace('\0', " ");
            (!command.is_empty()).then(|| Process { pid, parent, command: command.trim_end().into() })
        };
        fs::read_dir("/proc").unwrap().filter_map(|entry| describe(entry.ok()?)).collect()
    }
}
