//! Finds out what each transport can do on this machine, by opening it in a job of one.

use std::io;
use std::sync::Arc;

use ferry_bootstrap::Bootstrap;
use ferry_protocol::{Direct, Limits, Link};
use ferry_settings::{Settings, Transport};

use crate::network::{Device, Directory, Place};
use crate::selection;
use crate::shm::Shm;
use crate::{Applicant, Host, admit_descendants_of};

/// A transport that works here.
pub struct Survey {
    pub limits: Limits,
    /// The direct transfers that it may choose.
    pub direct: Direct,
    pub is_rdma: bool,
    pub devices: Vec<Device>,
}

impl Survey {
    /// Opens a transport. An error says why the transport cannot be used, and the fix. Call it while the process has one thread.
    pub fn take(transport: Transport, settings: &Settings) -> io::Result<Self> {
        let bootstrap = ferry_bootstrap::alone().map_err(io::Error::other)?;
        let host = Arc::new(lone_host(&*bootstrap, settings)?);
        let place = Place { settings, bootstrap: &*bootstrap, host: &host };
        if !place.allows(transport) {
            return Err(io::Error::other("FERRY_TRANSPORTS leaves it out; add it there, or unset that"));
        }
        match transport {
            Transport::Shm => Self::of_shm(host.clone(), settings),
            _ => Self::of_network(transport, &place),
        }
    }

    fn of_shm(host: Arc<Host>, settings: &Settings) -> io::Result<Self> {
        let reach = reach_from_child(&host);
        let limits = Shm::open(host, settings)?.limits();
        let detail = match &reach {
            Ok(()) => "process_vm_readv and process_vm_writev move large messages in one copy".into(),
            Err(error) => format!(
                "process_vm_readv is refused: {error}. Large messages take two copies; to allow one, set \
                 kernel.yama.ptrace_scope to 1 or give the container CAP_SYS_PTRACE"
            ),
        };
        let is_usable = reach.is_ok();
        let devices = vec![Device { name: "cross-memory".into(), is_usable, detail }];
        let direct = Direct { read: is_usable, write: is_usable, split: is_usable };
        Ok(Self { limits, direct, is_rdma: false, devices })
    }

    /// Opens a network. The peer that it asks about is this process, which stands for one on a host just like this.
    fn of_network(transport: Transport, place: &Place<'_>) -> io::Result<Self> {
        let mut network =
            selection::open_alone(transport, place)?.ok_or_else(|| absence(transport, place))?;
        let cards = [(transport, network.card())].into_iter();
        let directory = Arc::new(Directory::exchange(place.host, place.bootstrap, cards, None)?);
        network.learn(directory.clone());
        let reaches = directory.contact(0, transport).is_some_and(|contact| network.reaches(0, &contact));
        let survey = reaches.then(|| {
            Ok(Self {
                limits: network.limits(0).consistent(),
                direct: network.direct(0),
                is_rdma: network.is_rdma(),
                devices: network.devices(place.settings)?,
            })
        });
        network.close();
        survey.unwrap_or_else(|| Err(io::Error::other("its devices cannot reach even their own host")))
    }
}

fn lone_host(bootstrap: &dyn Bootstrap, settings: &Settings) -> io::Result<Host> {
    let applicant = Applicant {
        name: &format!("ferry-host-{}", bootstrap.job_name()),
        password: Default::default(),
        peer: 0,
        job_size: 1,
        unexpected_budget: settings.unexpected_budget(),
        uses_shm: true,
    };
    Host::join(&applicant, || {})
}

fn absence(transport: Transport, place: &Place<'_>) -> io::Error {
    io::Error::other(match transport {
        _ if place.settings.rails(transport).is_some() => {
            "this machine has no device for it that FERRY_RAILS names; correct that, or unset it"
        }
        Transport::Ofi if !place.is_named(transport) => {
            "there is no adapter that needs libfabric; to use it anyway, name ofi in FERRY_TRANSPORTS"
        }
        _ => {
            "this machine has no device for it; if it has an RDMA adapter, load its driver and check `ibv_devices`"
        }
    })
}

/// Tries CMA from a child process. A process may always read itself, which shows nothing of what ranks may do.
fn reach_from_child(host: &Host) -> io::Result<()> {
    admit_descendants_of(std::process::id());
    let mut status = 0;
    // SAFETY: the child only tries the read and exits, and the parent waits for that one child.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(
                host.try_reach(0).map_or_else(|error| error.raw_os_error().unwrap_or(libc::EPERM), |()| 0),
            );
        }
        if child < 0 || libc::waitpid(child, &mut status, 0) < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    match status {
        0 => Ok(()),
        _ if libc::WIFEXITED(status) => Err(io::Error::from_raw_os_error(libc::WEXITSTATUS(status))),
        _ => Err(io::Error::other("the call ends the process")),
    }
}
