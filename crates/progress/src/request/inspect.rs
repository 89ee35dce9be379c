//! What the requests show of why a rank waits.

use super::{Entry, Kind, Request};
use crate::{Platform, State, Subject};

impl<P: Platform> State<P> {
    pub fn subject_of(&self, request: Request) -> Subject<P::Outline> {
        match self.active(request).ok().flatten().map(Request::kind) {
            Some(Kind::Op(op)) => Subject::Op(op),
            Some(Kind::Entry(index)) => Subject::Task(self.task(index).context()),
            _ => Subject::Anything,
        }
    }

    /// Whether a request may end with no message and no waiting thread's help.
    pub fn has_work_elsewhere(&self) -> bool {
        self.entries.iter().any(|(_, entry)| matches!(entry, Entry::Task(task) if task.is_elsewhere()))
    }

    /// The contexts of the tasks that no one has collected or freed, and how many persistent requests there are.
    pub fn unreleased_entries(&self) -> (Vec<u64>, usize) {
        let (mut tasks, mut persistent) = (Vec::new(), 0);
        for (_, entry) in self.entries.iter() {
            match entry {
                Entry::Task(task) => tasks.extend((!task.is_freed()).then(|| task.context())),
                Entry::Persistent(_) => persistent += 1,
            }
        }
        (tasks, persistent)
    }
}
