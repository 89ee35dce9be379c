//! Requests to the launcher, and waiting on a socket that is not one of the links'.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ferry_bootstrap::frame;
use ferry_bootstrap::wire::{Reply, Request, Service};
use rustix::event::PollFlags;

use crate::{Error, ErrorClass, Result, Runtime};

/// What a thread does between naps on a socket of its own: it makes progress, since the helper cannot run the
/// user's callbacks, and it fails once `limit` has passed.
pub(super) fn idle(runtime: &Runtime, limit: Option<Duration>) -> impl FnMut() -> io::Result<()> {
    let start = Instant::now();
    move || {
        runtime.progress();
        match limit.filter(|limit| start.elapsed() > *limit) {
            Some(limit) => Err(io::Error::other(format!("the other side did not come within {limit:?}"))),
            None => Ok(()),
        }
    }
}

/// Sends a request and waits for its answer. Each has its own connection, so a slow one holds up no other thread.
pub(super) fn ask_launcher(runtime: &Runtime, service: Service, class: ErrorClass) -> Result<String> {
    let ask = || {
        let mut socket = runtime.bootstrap().call_launcher().map_err(io::Error::other)?;
        let lost = |error| io::Error::other(format!("lost the launcher: {error}"));
        socket.write_all(&frame::encode(&Request::Serve(service))).map_err(lost)?;
        while ferry_transport::nap([(socket.as_fd(), PollFlags::IN)], &mut idle(runtime, None))? == [false] {}
        match frame::read(&mut socket).map_err(lost)? {
            Reply::Served(answer) => answer.map_err(io::Error::other),
            _ => Err(lost(io::ErrorKind::InvalidData.into())),
        }
    };
    ask().map_err(|error: io::Error| Error::new(class, error.to_string()))
}
