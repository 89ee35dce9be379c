//! How each host is reached.

use std::collections::{HashMap, HashSet};
use std::thread;

use super::allocation::Allocation;
use super::hosts::{self, Host};
use crate::sys;

/// How many host names are looked up at once.
const LOOKUPS: usize = 64;

/// How an agent is started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Local,
    Ssh,
    Srun,
    Pbs,
    Blaunch,
    Qrsh,
    /// With the rank of the host's broker.
    Flux(usize),
}

/// The route to each known host, by its name in lower case.
#[derive(Default)]
pub struct Routes {
    known: HashMap<String, Route>,
    /// The scheduler's spelling of each allocated host, by its name with no domain.
    spellings: HashMap<String, String>,
    /// The name by which the scheduler knows this machine.
    pub own_name: Option<String>,
}

impl Route {
    pub fn command(self) -> &'static str {
        match self {
            Self::Local => "Ferry's agent",
            Self::Ssh => "ssh",
            Self::Srun => "srun",
            Self::Pbs => "pbs_tmrsh",
            Self::Blaunch => "blaunch",
            Self::Qrsh => "qrsh",
            Self::Flux(_) => "flux",
        }
    }
}

impl Routes {
    /// Also gives the allocation's hosts. `by_ssh` tells which of the scheduler's routes the user has replaced.
    pub fn new(allocation: Allocation, by_ssh: impl Fn(Route) -> bool) -> (Self, Vec<Host>) {
        let mut routes = Self::default();
        for (index, (host, route)) in allocation.hosts.iter().enumerate() {
            let key = host.name.to_ascii_lowercase();
            if *route == Route::Ssh || by_ssh(*route) || routes.known.contains_key(&key) {
                continue;
            }
            // The first host runs the job's script, perhaps under the name of another interface.
            let is_local = *route != Route::Srun
                && (hosts::short_name(&key) == hosts::short_name(&sys::host_name())
                    || index == 0 && hosts::is_local(&key));
            if is_local {
                routes.own_name.get_or_insert_with(|| host.name.clone());
            }
            routes.spellings.insert(hosts::short_name(&key), host.name.clone());
            routes.known.insert(key, if is_local { Route::Local } else { *route });
        }
        let mut hosts: Vec<_> = allocation.hosts.into_iter().map(|(host, _)| host).collect();
        routes.add(hosts.iter_mut().collect());
        (routes, hosts)
    }

    pub fn of(&self, name: &str) -> Route {
        self.known.get(&name.to_ascii_lowercase()).copied().unwrap_or(Route::Local)
    }

    /// Finds the routes to these hosts, and gives all of this machine's names one spelling, so that they share an agent.
    pub fn add(&mut self, mut listed: Vec<&mut Host>) {
        for host in listed.iter_mut().filter(|host| !self.known.contains_key(&host.name.to_ascii_lowercase()))
        {
            if let Some(spelling) = self.spellings.get(&hosts::short_name(&host.name)) {
                host.name.clone_from(spelling);
            }
        }
        let names: HashSet<_> = listed.iter().map(|host| host.name.to_ascii_lowercase()).collect();
        let unknown: Vec<_> = names.into_iter().filter(|name| !self.known.contains_key(name)).collect();
        for batch in unknown.chunks(LOOKUPS) {
            thread::scope(|scope| {
                let start = |name| thread::Builder::new().spawn_scoped(scope, move || hosts::is_local(name));
                let lookups: Vec<_> = batch.iter().map(|name| (name, start(name.as_str()))).collect();
                for (name, lookup) in lookups {
                    let answer = lookup.ok().and_then(|lookup| lookup.join().ok());
                    let is_local = answer.unwrap_or_else(|| hosts::is_local(name));
                    self.known.insert(name.clone(), if is_local { Route::Local } else { Route::Ssh });
                }
            });
        }
        let own_name = sys::host_name();
        for host in listed.iter_mut().filter(|host| self.of(&host.name) == Route::Local) {
            host.name.clone_from(&own_name);
        }
    }
}
