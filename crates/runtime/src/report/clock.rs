//! The clock that times calls, and its alignment between hosts.

use std::collections::HashSet;

use ferry_bootstrap::frame;
use ferry_report::Clock;
use rustix::time::{ClockId, clock_gettime};

use super::reporter::send_bytes;
use crate::Channel;

/// The quickest of so many round trips decides.
const ROUND_TRIPS: usize = 20;

/// Nanoseconds, which agree among a host's processes.
#[inline]
pub(super) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// How this host's clock stands to rank 0's. Every rank of the channel, which has the whole job, calls it.
///
/// Each host's first rank reads the clock of its parent in a binomial tree, and takes the reading to be from the middle
/// of the round trip.
pub(super) fn align(channel: Channel<'_>) -> Clock {
    let (runtime, mut hosts) = (channel.runtime(), HashSet::new());
    let leaders: Vec<_> = (0..runtime.size()).filter(|rank| hosts.insert(runtime.host_of(*rank))).collect();
    if leaders.len() == 1 {
        return Clock::default();
    }
    let is_here = |leader: &u32| runtime.host_of(*leader) == runtime.host_of(runtime.rank());
    let place = leaders.iter().position(is_here).expect("every host has a first rank");
    let key = format!("clock-{}", leaders[place]);
    if leaders[place] == runtime.rank() {
        let clock = if place == 0 { Clock::default() } else { ask(channel, leaders[place & (place - 1)]) };
        let children =
            (0..place.trailing_zeros().min(31)).rev().filter_map(|bit| leaders.get(place + (1 << bit)));
        children.for_each(|child| answer(channel, *child, clock));
        runtime.bootstrap().put(&key, &frame::encode(&clock));
    }
    runtime.summon_helper();
    runtime.bootstrap().fence();
    frame::read(&mut &runtime.bootstrap().get(&key, leaders[place])[..])
        .expect("all ranks have one wire version")
}

fn ask(channel: Channel<'_>, parent: u32) -> Clock {
    let round_trip = |_| {
        let before = now();
        send_bytes(channel, &[], parent);
        let answer = channel.receive_bytes(parent, None).ok()?;
        let half = (now() - before).div_ceil(2);
        let (reading, theirs): (u64, Clock) = frame::read(&mut &answer[..]).ok()?;
        Some(Clock {
            offset: reading as i64 + theirs.offset - (before + half) as i64,
            error: theirs.error + half,
        })
    };
    (0..ROUND_TRIPS).map_while(round_trip).min_by_key(|clock| clock.error).unwrap_or_default()
}

fn answer(channel: Channel<'_>, child: u32, clock: Clock) {
    for _ in (0..ROUND_TRIPS).take_while(|_| channel.receive_bytes(child, None).is_ok()) {
        send_bytes(channel, &frame::encode(&(now(), clock)), child);
    }
}
