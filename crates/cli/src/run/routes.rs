//! How each host is reached.

use std::collections::{HashMap, HashSet};
use std::thread;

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
}

/// The route to each known host, by its name in lower case.
pub struct Routes(HashMap<String, Route>);

impl Routes {
    pub fn new(allocation: &[Host]) -> Self {
        Self(allocation.iter().map(|node| (node.name.to_ascii_lowercase(), Route::Srun)).collect())
    }

    pub fn of(&self, name: &str) -> Route {
        self.0.get(&name.to_ascii_lowercase()).copied().unwrap_or(Route::Local)
    }

    /// Finds the routes to these hosts, and gives all of this machine's names one spelling, so that they share an agent.
    pub fn add(&mut self, mut listed: Vec<&mut Host>) {
        let names: HashSet<_> = listed.iter().map(|host| host.name.to_ascii_lowercase()).collect();
        let unknown: Vec<_> = names.into_iter().filter(|name| !self.0.contains_key(name)).collect();
        for batch in unknown.chunks(LOOKUPS) {
            thread::scope(|scope| {
                let start = |name| thread::Builder::new().spawn_scoped(scope, move || hosts::is_local(name));
                let lookups: Vec<_> = batch.iter().map(|name| (name, start(name.as_str()))).collect();
                for (name, lookup) in lookups {
                    let answer = lookup.ok().and_then(|lookup| lookup.join().ok());
                    let is_local = answer.unwrap_or_else(|| hosts::is_local(name));
                    self.0.insert(name.clone(), if is_local { Route::Local } else { Route::Ssh });
                }
            });
        }
        let own_name = sys::host_name();
        for host in listed.iter_mut().filter(|host| self.of(&host.name) == Route::Local) {
            host.name.clone_from(&own_name);
        }
    }
}
