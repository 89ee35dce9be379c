//! The lab's rails, and the turns that tests take with them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ferry_suite::{Job, patience, prefix, root};

static TURN: RwLock<()> = RwLock::new(());

/// Sole use of the rails. They are mended when it is dropped.
pub struct Rails {
    _turn: RwLockWriteGuard<'static, ()>,
}

pub trait InLab {
    /// Unlike `as_ordinary_user`, it neither copies the install nor compiles, which take long under emulation.
    fn run_by_nobody(self) -> Self;
}

impl InLab for Job {
    fn run_by_nobody(self) -> Self {
        // The guest forgets these changes.
        for folder in root().ancestors().chain(prefix().ancestors()).filter(|it| !it.starts_with(root())) {
            let mode = fs::metadata(folder).unwrap().permissions().mode();
            if mode & 1 == 0 {
                fs::set_permissions(folder, Permissions::from_mode(mode | 1)).unwrap();
            }
        }
        let script = "chmod 777 . .. && exec setpriv --reuid 65534 --regid 65534 --clear-groups \"$@\"";
        self.around(["sh", "-c", script, "sh"]).env("HOME", "/")
    }
}

/// For a test that only sends.
pub fn share_rails() -> RwLockReadGuard<'static, ()> {
    assert_in_lab();
    TURN.read().unwrap_or_else(PoisonError::into_inner)
}

impl Rails {
    pub fn take() -> Self {
        assert_in_lab();
        Self { _turn: TURN.write().unwrap_or_else(PoisonError::into_inner) }
    }

    /// The bytes that crossed each rail meanwhile, by the kernel's counters.
    pub fn carried(&self, action: impl FnOnce()) -> [u64; 2] {
        let count = |rail| -> u64 {
            fs::read_to_string(format!("/sys/class/net/rail{rail}/statistics/tx_bytes"))
                .unwrap()
                .trim()
                .parse()
                .unwrap()
        };
        let before = [0, 1].map(count);
        action();
        [0, 1].map(|rail| count(rail) - before[rail])
    }

    /// In the words of `tc-netem`.
    pub fn shape(&self, rail: usize, how: &str) {
        run(&format!("tc qdisc replace dev wire{rail} root netem {how} limit 100000"));
    }

    /// The port goes on stating its own MTU.
    pub fn narrow(&self, rail: usize, mtu: u32) {
        run(&format!("ip link set wire{rail} mtu {mtu}"));
    }

    pub fn unplug(&self, rail: usize) {
        run(&format!("ip link set wire{rail} down"));
        await_state(rail, "DOWN");
    }
}

impl Drop for Rails {
    fn drop(&mut self) {
        run("printf 'qdisc replace dev wire%s root noqueue\\n' 0 1 | tc -batch -
             printf 'link set wire%s mtu 4200 up\\n' 0 1 | ip -batch -");
        for rail in [0, 1] {
            await_state(rail, "ACTIVE");
        }
    }
}

pub fn run(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

fn await_state(rail: usize, state: &str) {
    let (path, deadline) =
        (format!("/sys/class/infiniband/rxe{rail}/ports/1/state"), Instant::now() + patience(10));
    while !fs::read_to_string(&path).unwrap().contains(state) {
        assert!(Instant::now() < deadline, "rxe{rail} is not {state}");
        sleep(Duration::from_millis(20));
    }
}

fn assert_in_lab() {
    assert!(fs::exists("/run/lab/guest").unwrap(), "run this in labs/rdma, as .ci/tiers/rdma does");
}
