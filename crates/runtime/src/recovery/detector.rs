//! The thread that hears of deaths from the launcher.
//!
//! Only the launcher declares a process dead, so all survivors come to know the same deaths, and none is false. It is
//! not the helper thread, which could be spinning on something that the dead process holds.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use ferry_bootstrap::frame;
use ferry_bootstrap::wire::{Reply, Request};
use ferry_protocol::PeerId;
use ferry_settings::table;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::deaths::bury;
use crate::Runtime;

/// How much later than a link the launcher may give up on a host, besides the host's time-out.
const VERDICT_DELAY: Duration = Duration::from_secs(10);
const BETWEEN_CHECKS: Duration = Duration::from_secs(1);
const BETWEEN_REPAIRS: Duration = Duration::from_millis(2);

/// Tells the launcher that the others no longer need this rank to start, so that its death is survived from now on.
pub(crate) fn start_detector(runtime: &Runtime) -> io::Result<()> {
    let mut socket = runtime.bootstrap().call_launcher().map_err(io::Error::other)?;
    let (job, rank) = runtime.platform().register.origin(runtime.rank());
    socket.write_all(&frame::encode(&Request::Watch { job, rank }))?;
    take_deaths(runtime, &mut socket)?;
    let runtime = runtime.clone();
    ferry_transport::spawn_without_signals("ferry-detector", move || listen(&runtime, socket)).map(drop)
}

/// Leaves a peer that a link has lost for the launcher to judge. If that finds it alive, the job ends with `message`.
pub(crate) fn await_verdict(runtime: &Runtime, peer: PeerId, message: String) {
    runtime.ledger().suspects.entry(peer).or_insert((Instant::now(), message));
}

/// It ends when the launcher does, or the process has left its job.
fn listen(runtime: &Runtime, mut socket: UnixStream) -> io::Result<()> {
    let (mut is_repaired, mut are_windows_quiet) = (false, true);
    loop {
        let nap = Timespec::try_from(if is_repaired && are_windows_quiet {
            BETWEEN_CHECKS
        } else {
            BETWEEN_REPAIRS
        })
        .ok();
        if rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], nap.as_ref()) == Ok(1) {
            take_deaths(runtime, &mut socket)?;
            is_repaired = false;
        }
        if runtime.platform().recovery.is_closed() {
            return Ok(());
        }
        is_repaired = is_repaired || !runtime.has_failures() || runtime.with_link(|link| link.repair());
        are_windows_quiet = !runtime.has_failures() || fail_windows(runtime);
        check_suspects(runtime);
    }
}

fn take_deaths(runtime: &Runtime, socket: &mut UnixStream) -> io::Result<()> {
    let Reply::Died(names) = frame::read(socket)? else { return Err(io::ErrorKind::InvalidData.into()) };
    bury(runtime, names);
    Ok(())
}

/// Tells each window whose context has failed. After `false`, some must be told again.
fn fail_windows(runtime: &Runtime) -> bool {
    let failed =
        runtime.contexts().windows().into_iter().filter(|it| runtime.check_alive(*it, None).is_err());
    failed.filter_map(|context| runtime.contexts().window(context)).filter(|window| !window.fail()).count()
        == 0
}

/// Survivors that cannot reach each other could not agree, so they must not go on.
fn check_suspects(runtime: &Runtime) {
    let seconds = runtime.settings().value(&table::HOST_TIMEOUT).number().unwrap_or(0);
    let patience = VERDICT_DELAY + Duration::from_secs(seconds as u64);
    let due: Vec<_> =
        runtime.ledger().suspects.extract_if(.., |_, (since, _)| since.elapsed() > patience).collect();
    if let Some((_, (_, message))) = due.iter().find(|(peer, _)| !runtime.lock().engine.has_failed(*peer)) {
        runtime.abort(
            1,
            &format!("{message}. The launcher has not seen it die, so the job cannot go on without it"),
        );
    }
}
