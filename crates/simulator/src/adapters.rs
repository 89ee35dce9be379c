//! One target's memory behind several RDMA adapters, which promise no more than real ones do.
//!
//! An adapter acknowledges a write when it arrives, and passes it on to memory some time later. It keeps the order
//! of its own writes, and serves a read only once they have landed. Adapters know nothing of each other.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use ferry_protocol::{Access, Step};

pub struct Adapters {
    /// Addresses are indices. This is what the target's processor sees.
    pub memory: Vec<u8>,
    rails: Vec<Rail>,
    now: u64,
    random: fastrand::Rng,
}

/// An origin's buffer, and how many steps on it have been reported as done.
#[derive(Default)]
pub struct Work {
    pub bytes: Vec<u8>,
    pub done: usize,
}

type WorkStep = Step<Rc<RefCell<Work>>>;

struct Rail {
    /// A connection for each origin: steps, with the time at which each arrives.
    connections: Vec<VecDeque<(u64, WorkStep)>>,
    /// Writes that have been acknowledged: when each lands, where, and what.
    held: VecDeque<(u64, usize, Vec<u8>)>,
}

/// In ticks, times one more than the rail's number. Memory is the slower, so that races are common.
const WIRE_DELAY: u64 = 4;
const MEMORY_DELAY: u64 = 30;
const REFUSALS: f32 = 0.2;

impl Adapters {
    pub fn new(memory: usize, rails: usize, origins: usize, seed: u64) -> Self {
        let rail = |_| Rail { connections: vec![VecDeque::new(); origins], held: VecDeque::new() };
        let (rails, random) = ((0..rails).map(rail).collect(), fastrand::Rng::with_seed(seed));
        Self { memory: vec![0; memory], rails, now: 0, random }
    }

    /// `false` means "try again".
    pub fn start(&mut self, origin: usize, step: &WorkStep) -> bool {
        if self.random.f32() < REFUSALS {
            return false;
        }
        let arrival = self.now + self.random.u64(..=WIRE_DELAY * (1 + step.rail as u64));
        self.rails[step.rail].connections[origin].push_back((arrival, step.clone()));
        true
    }

    pub fn tick(&mut self) {
        self.now += 1;
        for (number, Rail { connections, held }) in self.rails.iter_mut().enumerate() {
            while let Some((_, address, bytes)) = held.pop_front_if(|(landing, ..)| *landing <= self.now) {
                self.memory[address..][..bytes.len()].copy_from_slice(&bytes);
            }
            for connection in connections {
                let is_due = |(arrival, step): &mut (u64, WorkStep)| {
                    *arrival <= self.now && (step.access == Access::Write || step.len == 0 || held.is_empty())
                };
                let Some((_, step)) = connection.pop_front_if(is_due) else { continue };
                let (mut work, address) = (step.owner.borrow_mut(), step.address as usize);
                let bytes = &mut work.bytes[step.offset..][..step.len];
                match step.access {
                    Access::Read => bytes.copy_from_slice(&self.memory[address..][..step.len]),
                    Access::Write => {
                        let landing = self.now + self.random.u64(1..=MEMORY_DELAY * (1 + number as u64));
                        held.push_back((landing, address, bytes.to_vec()));
                    }
                }
                work.done += 1;
            }
        }
    }

    /// Whether everything that was started has reached memory.
    pub fn is_quiet(&self) -> bool {
        self.rails.iter().all(|rail| rail.held.is_empty() && rail.connections.iter().all(VecDeque::is_empty))
    }
}
