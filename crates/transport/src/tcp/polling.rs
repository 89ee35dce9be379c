//! Finds what has happened, with as few system calls as it can, and notices peers that are lost.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ferry_protocol::{PeerId, Sink};

use super::cm::Event;
use super::liveness::Status;
use super::poller::Interest;
use super::stream::{Closing, State, Stream, Tail};
use super::{ALARM, BOUNDS, CM, Loss, Tcp, socket};

/// While one stream brings everything it is read directly, and the others are looked at after this many reads.
/// A count, since one send takes as long as all of them, and its answer may be there when it returns.
const DIRECT_READS: u32 = 12;
/// Or after this long, for a program that seldom polls.
const LONGEST_NEGLECT: Duration = Duration::from_micros(100);
/// A network that has been quiet this long is looked at only once a period, so that most polls make no system call.
const QUIET: Duration = Duration::from_micros(200);
const QUIET_PERIOD: Duration = Duration::from_micros(1);
const QUIET_PERIOD_BESIDE_SHM: Duration = Duration::from_micros(4);
/// How often the timers run.
const TIMER_PERIOD: Duration = Duration::from_millis(200);
const TIMER_PERIOD_WHILE_CONNECTING: Duration = Duration::from_millis(5);
/// The delay before a loss is reported. A launcher that has seen the rank die reports it better, with its status.
const LOSS_DELAY: Duration = Duration::from_secs(1);

impl Tcp {
    #[inline]
    pub(super) fn poll_streams(&mut self, sink: &mut impl Sink) -> bool {
        let mut moved = !self.batch.is_empty() && self.release_batch();
        let (now, schedule) = (Instant::now(), &mut self.schedule);
        schedule.polls += 1;
        let neglect = schedule.polled_all.map_or(Duration::MAX, |then| now - then);
        let is_quiet = !schedule.has_sent && now - schedule.active > QUIET;
        let period = if schedule.beside_shm { QUIET_PERIOD_BESIDE_SHM } else { QUIET_PERIOD };
        moved |= match schedule.hot {
            _ if is_quiet && neglect < period => false,
            Some((id, true))
                if !is_quiet && neglect < LONGEST_NEGLECT && schedule.direct_reads < DIRECT_READS =>
            {
                schedule.direct_reads += 1;
                self.read(id, sink)
            }
            _ => self.poll_all(now, sink),
        };
        if std::mem::take(&mut self.schedule.has_sent) || moved {
            self.schedule.active = now;
        }
        moved |= !self.transferred.is_empty();
        self.transferred.drain(..).for_each(|token| sink.transferred(token));
        moved
    }

    /// Stops using a stream, and schedules the report of its peer's loss. It gives `false`, for "nothing moved".
    #[cold]
    pub(super) fn break_stream(&mut self, id: u32, error: &io::Error) -> bool {
        let stream = &mut self.streams[id];
        stream.state = State::Broken;
        self.poller.remove(&stream.socket);
        self.transferred.extend(stream.piece.take());
        let (peer, cause) = (stream.peer, format!("the TCP connection to {} broke: {error}", stream.path));
        self.rails_of(peer).has_broken = true;
        // A rank that was told to end may have gone while this one still saves its work.
        let grace = if socket::is_hang_up(error) { self.term_grace } else { Duration::ZERO };
        self.lose(peer, cause, LOSS_DELAY.saturating_add(grace));
        false
    }

    /// Acts on what the connection manager has to report. Tells whether there was anything.
    pub(super) fn handle_cm_events(&mut self) -> bool {
        let mut any = false;
        while let Some(event) = self.cm.next_event() {
            any = true;
            match event {
                Event::Established { peer, rail, socket, path } => {
                    self.add_rail(rail, Stream::new(peer, socket, path))
                }
                Event::Silent { path } => self.outage_warning.print(&path),
                Event::Unreachable { peer, cause } => self.lose(peer, cause, LOSS_DELAY),
                Event::Fatal(cause) => self.lose(self.me, cause, Duration::ZERO),
            }
        }
        any
    }

    fn poll_all(&mut self, now: Instant, sink: &mut impl Sink) -> bool {
        (self.schedule.polled_all, self.schedule.direct_reads) = (Some(now), 0);
        let (mut moved, mut ready) = (false, std::mem::take(&mut self.schedule.ready));
        if self.cm.is_short() || !self.asked_to_close.is_empty() {
            moved |= self.make_room();
        }
        self.poller.ready(&mut ready);
        for &(id, events) in &ready {
            match id {
                // The batch has just been released.
                ALARM => {}
                CM => {
                    self.cm.serve();
                    // A shortage is for the next poll to mend.
                    moved |= self.handle_cm_events() | self.cm.is_short();
                }
                _ => {
                    moved |= events != Interest::OUT && self.read(id, sink);
                    moved |= events.contains(Interest::OUT) && self.flush(id, Tail::Sent);
                }
            }
        }
        self.schedule.ready = ready;
        if !self.closing.is_empty() {
            moved |= self.advance_closing() | self.handle_cm_events();
        }
        // Only now, so that a time-out never overlooks an answer that has come.
        let period = if self.cm.is_searching() { TIMER_PERIOD_WHILE_CONNECTING } else { TIMER_PERIOD };
        moved |= now - self.schedule.ran_timers > period && self.run_timers(now);
        let due = self.losses.extract_if(.., |loss| loss.due <= self.schedule.clock).next();
        if let Some(loss) = due {
            // The loss may be harmless. Whatever is sent to the peer later must then fail in its turn.
            self.rails_of(loss.peer).has_dialled = false;
            sink.failed(loss.peer, loss.cause);
            return true;
        }
        moved
    }

    #[inline]
    fn read(&mut self, id: u32, sink: &mut impl Sink) -> bool {
        let stream = &mut self.streams[id];
        if stream.state == State::Broken {
            return false;
        }
        let read = stream.inbox.read(stream.socket.as_fd(), &mut self.pool, &mut self.exposed, sink);
        if stream.inbox.is_closed {
            return self.read_past_close(id, read);
        }
        let moved = read.unwrap_or_else(|error| self.break_stream(id, &error));
        if moved {
            self.schedule.hot = Some((id, self.schedule.hot.is_some_and(|(before, _)| before == id)));
        }
        moved
    }

    /// Acts on a read that has brought the peer's Close, or that follows it.
    #[cold]
    fn read_past_close(&mut self, id: u32, read: io::Result<bool>) -> bool {
        let stream = &mut self.streams[id];
        self.schedule.hot = None;
        match read {
            Ok(moved) => {
                self.asked_to_close.extend(stream.may_close().then_some(id));
                moved
            }
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && stream.has_exchanged_closes() => {
                stream.closing = Some(Closing::Ended);
                true
            }
            Err(error) => self.break_stream(id, &error),
        }
    }

    #[cold]
    fn run_timers(&mut self, now: Instant) -> bool {
        let before = self.schedule.clock;
        self.cm.run_timers(self.schedule.advance_clock(now));
        if before.as_secs() != self.schedule.clock.as_secs() {
            self.check_hosts(now);
        }
        self.close_broken_streams();
        self.handle_cm_events()
    }

    /// Looks for outages, once a second. Idle streams take turns, since only a keep-alive probe can show theirs.
    fn check_hosts(&mut self, now: Instant) {
        let turns = socket::keep_alive_period(self.timeout).as_secs().div_ceil(2);
        for id in Vec::from_iter(self.streams.iter().map(|(id, _)| id)) {
            let has_turn = (self.schedule.clock.as_secs() + u64::from(id)).is_multiple_of(turns);
            match self.streams[id].check_host(now, self.timeout, has_turn) {
                Status::Alive => {}
                Status::Silent => self.outage_warning.print(&self.streams[id].path),
                Status::Lost => {
                    let cause = format!(
                        "it timed out, with no answer for over {:?} (FERRY_HOST_TIMEOUT)",
                        self.timeout.0
                    );
                    self.break_stream(id, &io::Error::other(cause));
                }
            }
        }
    }

    /// Closes the broken streams. Their peers still count as dialled, so nothing dials them again before the loss is
    /// reported.
    fn close_broken_streams(&mut self) {
        let broken = self.streams.iter().filter(|(_, stream)| stream.state == State::Broken);
        for id in Vec::from_iter(broken.map(|(id, _)| id)) {
            let peer = self.remove_stream(id);
            self.rails_of(peer).has_dialled = true;
        }
    }

    fn add_rail(&mut self, rail: usize, stream: Stream) {
        let (peer, id) = (stream.peer, self.streams.insert(stream));
        let rails = self.peers.entry(peer).or_default();
        // The arbiter has seen the end of an old stream, which this end is about to see too.
        let is_free =
            |place: &&mut Option<u32>| place.is_none_or(|old| self.streams[old].has_exchanged_closes());
        let Some(place) = rails.streams.get_mut(rail).filter(is_free) else {
            self.break_stream(id, &io::Error::other(format!("it was numbered {rail}, which is not free")));
            return;
        };
        *place = Some(id);
        rails.closed &= !(1 << rail);
        if rail == 0 {
            (rails.has_dialled, rails.has_added_rails, rails.opened) = (true, false, self.schedule.polls);
        }
        self.turned_over = self.turned_over.map(|_| self.schedule.clock);
        let rails = &rails.streams;
        let is_first = rails.iter().flatten().count() == 1;
        let all: Vec<u32> = rails.iter().flatten().copied().collect();
        // The peer's own connection has got through where this rank's did not.
        self.losses.retain(|loss| !(is_first && loss.peer == peer));
        // A rail that could hoard unsent bytes would take its share of a message however slow it is.
        for id in all.iter().filter(|_| all.len() > 1) {
            // Without the limit, rails are only shared less well.
            let _ = socket::limit_unsent(&self.streams[*id].socket, BOUNDS.stripe as u32);
        }
        if let Err(error) = self.poller.add(&self.streams[id].socket, id, Interest::IN) {
            self.break_stream(id, &error);
        }
    }

    fn lose(&mut self, peer: PeerId, cause: String, after: Duration) {
        let due = self.schedule.clock.saturating_add(after);
        self.losses.push(Loss { peer, cause, due });
    }
}
