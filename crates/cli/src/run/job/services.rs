//! What ranks ask of the front end while they run: new jobs, and published names.
//!
//! A spawned job has agents of its own. Until its rank 0 is ready for its parents, any failure in it is only the
//! answer to their request. From then on its ranks are judged like any others.

use std::time::Duration;

use ferry_bootstrap::seal::Sealed;
use ferry_bootstrap::wire::{Answer, Child, Service};

use super::{GRACE, Job, StartUp};
use crate::control::Order;

/// Who waits for an answer.
#[derive(Clone, Copy)]
pub struct Asker {
    pub host: usize,
    pub ticket: u64,
}

/// How far a spawned job has come.
#[derive(Clone, Copy, Default)]
pub enum Birth {
    #[default]
    Born,
    Awaited(Asker),
    /// Its parents have been told that it failed.
    Abandoned,
}

impl Job {
    pub(super) fn serve(&mut self, asker: Asker, service: Sealed) {
        let service = match service.open(&self.hosts[asker.host].key) {
            Ok(service) => service,
            Err(error) => return self.answer(asker, Err(error.to_string())),
        };
        let answer = match service {
            Service::Spawn(children) => return self.spawn(asker, children),
            Service::Ready { port } => {
                let birth = &mut self.start_ups[self.hosts[asker.host].job].birth;
                let Birth::Awaited(parent) = *birth else { return };
                *birth = Birth::Born;
                self.answer(parent, Ok(port));
                Ok(String::new())
            }
            Service::Publish { name, port } => {
                self.names.insert(name, port);
                Ok(String::new())
            }
            Service::Unpublish { name, port } => match self.names.get(&name) {
                Some(published) if *published == port => Ok(self.names.remove(&name).unwrap_or_default()),
                Some(_) => Err(format!("service_name {name:?} is published for another port")),
                None => Err(format!("service_name {name:?} is not published")),
            },
            Service::LookUp { name } => self.names.get(&name).cloned().ok_or_else(|| {
                format!(
                    "service_name {name:?} is not published. Jobs that are started apart share names only \
                     through FERRY_NAME_DIRECTORY"
                )
            }),
        };
        self.answer(asker, answer);
    }

    /// Tells whether the failure is of a job that its parents never met, and so is theirs to handle.
    pub(super) fn miscarry(&mut self, host: usize, cause: &str) -> bool {
        let cause = format!("{cause} (on {})", self.hosts[host].name);
        self.abandon(self.hosts[host].job, cause)
    }

    fn spawn(&mut self, asker: Asker, children: Vec<Child>) {
        if self.ending.is_some() || self.terminated.is_some() {
            return self.answer(asker, Err("the job is being ended".into()));
        }
        let program = children.first().and_then(|child| child.arguments.first()).cloned().unwrap_or_default();
        let (job, first) = (self.start_ups.len(), self.hosts.len());
        let launch = self.cluster.place(children, &self.hosts, &self.hosts[asker.host].name);
        let started = launch.and_then(|launch| self.cluster.start(launch, job, &mut self.hosts));
        self.start_ups.push(StartUp {
            hosts: first..self.hosts.len(),
            birth: Birth::Awaited(asker),
            label: format!("in spawned job {job} ({}): ", program.display()),
            ..StartUp::default()
        });
        if let Err(error) = started {
            self.abandon(job, crate::sys::describe(&error));
        }
    }

    fn abandon(&mut self, job: usize, cause: String) -> bool {
        match self.start_ups[job].birth {
            Birth::Born => return false,
            Birth::Abandoned => {}
            Birth::Awaited(parent) => {
                self.start_ups[job].birth = Birth::Abandoned;
                self.tell(job, &Order::End { ask_after: Some(Duration::ZERO), kill_after: GRACE });
                self.answer(parent, Err(format!("the new job did not start: {cause}")));
            }
        }
        true
    }

    fn answer(&self, Asker { host, ticket }: Asker, answer: Answer) {
        let host = &self.hosts[host];
        host.link.orders.send(&Order::Answer { ticket, answer: Sealed::new(&host.key, &answer) });
    }
}
