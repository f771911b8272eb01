//! A capture of the packets that a test host sends and receives.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::Hosts;

/// Writes the packets that pass `eth0` to a file, until its input ends. One datagram of its own shows that it works.
const CAPTURE: &str = r#"
import select, socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
tap.setsockopt(socket.SOL_SOCKET, 33, 32 << 20)  # SO_RCVBUFFORCE
tap.bind(("eth0", 3))
socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(b"sent-in-the-clear", ("192.0.2.1", 9))
print("ready", flush=True)
with open("capture", "wb") as file:
    while tap in select.select([tap, sys.stdin], [], [])[0]:
        file.write(tap.recv(1 << 17))
"#;

/// The packets that have passed a host's interface.
pub struct Capture(Vec<u8>);

impl Capture {
    /// Whether some packet holds `bytes`.
    pub fn holds(&self, bytes: &[u8]) -> bool {
        self.0.windows(bytes.len()).any(|part| part == bytes)
    }
}

impl Hosts {
    /// Runs `work`, and returns its result with what went to and from node2 meanwhile.
    pub fn capture<T>(&self, work: impl FnOnce() -> T) -> (T, Capture) {
        let mut command = self.enter(2, Command::new("python3").args(["-c", CAPTURE]));
        let mut tap = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(tap.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let result = work();
        // Waiting closes its input first.
        assert!(tap.wait().unwrap().success());
        let capture = Capture(fs::read(self.home().join("capture")).unwrap());
        assert!(capture.holds(b"sent-in-the-clear"), "nothing was captured");
        (result, capture)
    }
}
