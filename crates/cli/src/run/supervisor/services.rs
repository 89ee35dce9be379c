//! What ranks ask of the front end while they run: new jobs, and published names.
//!
//! A spawned job has agents of its own. Until its rank 0 is ready for its parents, any failure in it is only the
//! answer to their request. From then on its ranks are judged like any others.

use std::time::Duration;

use ferry_bootstrap::seal::Sealed;
use ferry_bootstrap::wire::{Answer, Child, Service};

use super::{GRACE, JobState, Supervisor};
use crate::control::ToAgent;

/// The agent and the ticket that an answer goes to.
#[derive(Clone, Copy)]
pub struct Requester {
    pub host: usize,
    pub ticket: u64,
}

/// How far a spawned job has come.
#[derive(Clone, Copy, Default)]
pub enum SpawnState {
    #[default]
    Running,
    Pending(Requester),
    /// Its parents have been told that it failed.
    Failed,
}

impl Supervisor {
    pub(super) fn serve(&mut self, requester: Requester, service: Sealed) {
        let service = match service.open(&self.agents[requester.host].key) {
            Ok(service) => service,
            Err(error) => return self.answer(requester, Err(error.to_string())),
        };
        let answer = match service {
            Service::Spawn(children) => return self.spawn(requester, children),
            Service::Ready { port } => {
                let spawn = &mut self.jobs[self.agents[requester.host].job].spawn;
                let SpawnState::Pending(parent) = *spawn else { return };
                *spawn = SpawnState::Running;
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
        self.answer(requester, answer);
    }

    /// Fails the spawn of this agent's job. False if the job is already running, so that the failure ends everything.
    pub(super) fn fail_spawn_on(&mut self, host: usize, cause: &str) -> bool {
        let cause = format!("{cause} (on {})", self.agents[host].name);
        self.fail_spawn(self.agents[host].job, cause)
    }

    fn spawn(&mut self, requester: Requester, children: Vec<Child>) {
        if self.ending.is_some() || self.terminated.is_some() {
            return self.answer(requester, Err("the job is being ended".into()));
        }
        let program = children.first().and_then(|child| child.arguments.first()).cloned().unwrap_or_default();
        let (job, first) = (self.jobs.len(), self.agents.len());
        let launch = self.cluster.place(children, &self.agents, &self.agents[requester.host].name);
        let started = launch.and_then(|launch| self.cluster.start(launch, job, &mut self.agents));
        self.jobs.push(JobState {
            agents: first..self.agents.len(),
            spawn: SpawnState::Pending(requester),
            label: format!("in spawned job {job} ({}): ", program.display()),
            ..JobState::default()
        });
        if let Err(error) = started {
            self.fail_spawn(job, crate::sys::describe(&error));
        }
    }

    fn fail_spawn(&mut self, job: usize, cause: String) -> bool {
        match self.jobs[job].spawn {
            SpawnState::Running => return false,
            SpawnState::Failed => {}
            SpawnState::Pending(parent) => {
                self.jobs[job].spawn = SpawnState::Failed;
                self.send_to_job(job, &ToAgent::End { term_after: Some(Duration::ZERO), kill_after: GRACE });
                self.answer(parent, Err(format!("the new job did not start: {cause}")));
            }
        }
        true
    }

    fn answer(&self, Requester { host, ticket }: Requester, answer: Answer) {
        let host = &self.agents[host];
        host.link.sender.send(&ToAgent::Answer { ticket, answer: Sealed::new(&host.key, &answer) });
    }
}
