//! Runs a window's active-message handler: from the start if some origin needs it, or else once one asks.
//!
//! A handler costs its rank a posted receive, and has the helper thread wake for every packet. So a window whose
//! origins all use CMA runs none, until the kernel denies CMA to one of them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ferry_datatype::{Datatype, Region};

use super::am::{Exposure, Handler};
use super::bounds::Span;
use super::control::{Controls, Slot};
use super::endpoint::Resources;
use super::state::Window;
use crate::guard::guard;

/// A process's windows whose handlers may yet be asked for, by context.
#[derive(Default)]
pub(crate) struct IdleHandlers(Mutex<BTreeMap<u64, Weak<Window>>>);

impl IdleHandlers {
    /// Starts the handlers that an origin has asked for. The helper thread calls it.
    pub fn start_wanted(&self) {
        let windows: Vec<_> = guard(&self.0).values().filter_map(Weak::upgrade).collect();
        windows.iter().for_each(Window::start_handler_if_wanted);
    }
}

impl Window {
    pub(super) fn start_handler(self: &Arc<Self>) {
        let budget = self.runtime().settings().unexpected_budget();
        self.handler.get_or_init(|| Handler::start(self.resources.origin.channel(), self.clone(), budget));
        self.resources.segment.own_control().handler_running.store(true, SeqCst);
    }

    /// Lets origins ask for the handler.
    pub(super) fn offer_handler(self: &Arc<Self>) {
        guard(&self.runtime().platform().idle_handlers.0).insert(self.comm().context(), Arc::downgrade(self));
        // An origin that made the window sooner may have asked already.
        self.start_handler_if_wanted();
    }

    /// No origin may have an access under way.
    pub(super) fn stop_handler(&self) {
        guard(&self.runtime().platform().idle_handlers.0).remove(&self.comm().context());
        self.handler.get().into_iter().for_each(|handler| handler.stop(self.resources.origin.channel()));
    }

    fn start_handler_if_wanted(self: &Arc<Self>) {
        let (segment, control) = (&self.resources.segment, self.resources.segment.own_control());
        if control.handler_wanted.load(SeqCst) {
            self.start_handler();
            segment.peers().peers().for_each(|peer| self.runtime().wake(peer));
        }
    }
}

impl Exposure for Window {
    fn locate(&self, items: (i64, usize, &Datatype)) -> Result<Region, Span> {
        let is_attached =
            |span, region: &Region| guard(&self.resources.attachments).ranges.cover(span, region);
        self.target(self.comm().rank()).endpoint.bounds.locate(items, is_attached)
    }

    fn descriptor(&self) -> &[u8] {
        self.resources.registrations.descriptor()
    }

    fn controls(&self) -> Controls<'_> {
        self.resources.segment.controls()
    }

    fn host_time(&self) -> Duration {
        Resources::host_time()
    }

    fn wake(&self, slot: Slot) {
        self.resources.wake(slot);
    }

    fn abort(&self, message: &str) -> ! {
        self.runtime().abort(1, message)
    }
}
