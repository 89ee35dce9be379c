//! Ranks the providers that libfabric offers, and picks a domain of each.

use std::ffi::{CStr, c_int};
use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::domain::{self, Domain};
use super::sys::*;
use crate::Host;
use crate::network::Locality;
use crate::rdma::foreign::{Library, string};
use crate::tcp::interfaces::{self, Interface};

/// One way of reaching a fabric, and what it can do.
pub struct Provider {
    pub name: String,
    pub domain: Domain,
    pub address_format: u32,
    pub protocol: (u32, u32),
    pub inject_size: usize,
    pub largest_message: usize,
    /// The largest writes that land in order and that a later read follows. It may be 0.
    pub largest_ordered: usize,
    most_receives: usize,
    /// Its place in [`PROVIDERS`]. Datagram emulation comes last.
    rank: usize,
    pub memory_mode: c_int,
    pub key_mask: u64,
    pub tag_mask: u64,
    pub info: *mut fi_info,
    pub list: Arc<List>,
}

/// Owns a chain of `fi_info`.
pub struct List {
    first: NonNull<fi_info>,
    pub library: Arc<Functions>,
}

// SAFETY: the chain is plain memory, which is not changed once it is shared.
unsafe impl Send for List {}
// SAFETY: as above.
unsafe impl Sync for List {}
// SAFETY: `info` is part of `list`.
unsafe impl Send for Provider {}

/// The providers that may be used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Those of fabrics that verbs drives badly or not at all.
    Native,
    /// Those that drive an adapter.
    Rdma,
    Any,
}

/// What a job asks for.
pub struct Requirements {
    pub scope: Scope,
    pub is_one_host: bool,
    /// If not, the provider must also join the ranks of one host.
    pub has_shared_memory: bool,
    pub domains: Option<Vec<String>>,
}

pub const LIBRARY: &CStr = c"libfabric.so.1";

/// The best first. The native ones lead.
const PROVIDERS: [&str; 7] = ["cxi", "efa", "opx", "psm2", "verbs", "psm3", "tcp"];
const NATIVE: usize = 4;
/// Half of the list entries that Slurm lets a job have on a Slingshot adapter (`SLINGSHOT_LE_MAX`). Each posted receive
/// takes one, and a host's ranks may all share them.
const MATCH_ENTRIES: usize = 16_384 / 2;
const ORDERS: u64 = FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW;

/// The providers to try, the best first, each on its nearest domain. There are none if the domains that the user named
/// are not libfabric's.
pub fn choose(requirements: &Requirements, host: &Host) -> io::Result<Vec<Provider>> {
    let library = Library::load(LIBRARY).and_then(|library| Functions::resolve(&library));
    let library = Arc::new(library.map_err(|error| {
        io::Error::other(format!("libfabric cannot be loaded ({error}); install version 1.11 or later"))
    })?);
    // Order is welcome, but not at the price of a worse provider.
    let mut offers = offers(&library, requirements, ORDERS)?;
    if offers.iter().all(|offer| offer.rank > 0) {
        offers.extend(self::offers(&library, requirements, 0)?);
    }
    // A provider with text addresses serves only one host.
    offers.retain(|offer| offer.address_format != FI_ADDR_STR);
    offers.retain(|offer| match requirements.scope {
        Scope::Native => offer.rank < NATIVE,
        Scope::Rdma => offer.is_rdma(),
        Scope::Any => true,
    });
    if offers.is_empty() {
        return Err(io::Error::other(
            "libfabric has no provider for this fabric with messages, tags and RMA; check FI_PROVIDER, the \
             ports and `ulimit -l` with `fi_info -t FI_EP_RDM`",
        ));
    }
    offers.retain(|offer| {
        requirements.domains.as_ref().is_none_or(|domains| domains.contains(&offer.domain.name))
    });
    // A job on one host must stay off the machine's outside addresses.
    let demerit = |it: &Provider| {
        (it.rank, (it.domain.name == "lo") != requirements.is_one_host, it.address_format == FI_SOCKADDR_IN6)
    };
    let mut chosen: Vec<Provider> = Vec::new();
    while let Some(least) = offers.iter().map(demerit).min() {
        let (best, rest): (Vec<_>, _) = offers.into_iter().partition(|offer| demerit(offer) == least);
        chosen.push(nearest(best, host));
        // Only an adapter's provider may stand in for one that fails.
        offers = rest;
        offers.retain(|offer| offer.rank > least.0 && offer.is_rdma());
    }
    Ok(chosen)
}

fn nearest(mut offers: Vec<Provider>, host: &Host) -> Provider {
    let domains: Vec<_> = offers.iter().map(|it| &it.domain).collect();
    let choices = domain::interchangeable(core_of(&offers[0].name), &domains);
    let nearest = Locality::find(host, choices.iter().map(|at| &domains[*at].device)).adapter();
    offers.swap_remove(choices[nearest])
}

fn offers(library: &Arc<Functions>, requirements: &Requirements, order: u64) -> io::Result<Vec<Provider>> {
    // A confirmed packet vouches for the earlier ones, which must therefore leave before it.
    let (order, mut found) = (order | FI_ORDER_SAS, ptr::null_mut());
    let interfaces = interfaces::list()?;
    // SAFETY: a fresh `fi_info` has each of its attributes, zeroed, and so has each one that is found.
    unsafe {
        let hints = List::own((library.fi_dupinfo)(ptr::null()), library)?;
        let wanted = &mut *hints.first.as_ptr();
        wanted.caps = requirements.capabilities();
        wanted.mode = FI_CONTEXT | FI_CONTEXT2;
        (*wanted.ep_attr).kind = FI_EP_RDM;
        ((*wanted.tx_attr).msg_order, (*wanted.rx_attr).msg_order) = (order, order);
        let domain = &mut *wanted.domain_attr;
        (domain.threading, domain.resource_mgmt) = (FI_THREAD_DOMAIN, FI_RM_ENABLED);
        domain.mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
        let version = (library.fi_version)().clamp(API_VERSIONS.0, API_VERSIONS.1);
        let result = (library.fi_getinfo)(version, ptr::null(), ptr::null(), 0, wanted, &mut found);
        if result == -FI_ENODATA {
            return Ok(Vec::new());
        }
        library.check("fi_getinfo", result)?;
        let list = Arc::new(List::own(found, library)?);
        let chain = std::iter::successors(Some(list.first), |info| NonNull::new(info.as_ref().next));
        Ok(chain.map(|info| Provider::describe(info.as_ptr(), &list, &interfaces)).collect())
    }
}

impl Requirements {
    fn capabilities(&self) -> u64 {
        let local = if self.is_one_host || !self.has_shared_memory { FI_LOCAL_COMM } else { 0 };
        let remote = if self.is_one_host { 0 } else { FI_REMOTE_COMM };
        FI_MSG | FI_TAGGED | FI_RMA | local | remote
    }
}

impl Provider {
    /// Whether it drives an adapter, as every known provider but `tcp` does.
    pub fn is_rdma(&self) -> bool {
        PROVIDERS.get(self.rank).is_some_and(|core| *core != "tcp")
    }

    /// Whether it maps each posted buffer that its cache lacks, whatever the buffer's descriptor.
    pub fn maps_each_buffer(&self) -> bool {
        self.name == "cxi"
    }

    /// How many receives for packets each of a host's ranks may keep posted.
    pub fn receives_a_rank(&self, ranks: usize) -> usize {
        // Some providers count tagged receives against the same limit.
        let share = if self.name == "cxi" { MATCH_ENTRIES.div_ceil(ranks) } else { usize::MAX };
        self.most_receives.div_ceil(2).min(share)
    }

    /// `opx` reports a monitor that is off or cannot start as a lack of memory.
    pub fn explain_domain(&self, error: io::Error) -> io::Error {
        if self.name != "opx" || error.kind() != io::ErrorKind::OutOfMemory {
            return error;
        }
        io::Error::other(
            "it needs a memory monitor; unset FI_MR_CACHE_MONITOR, and allow userfaultfd (vm.unprivileged_userfaultfd=1)",
        )
    }

    pub fn needs(&self, memory_mode: c_int) -> bool {
        self.memory_mode & memory_mode != 0
    }

    /// # Safety
    /// `info` is one of `list`.
    unsafe fn describe(info: *mut fi_info, list: &Arc<List>, interfaces: &[Interface]) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let (sending, endpoint, domain) = (&*(*info).tx_attr, &*(*info).ep_attr, &*(*info).domain_attr);
            // Order holds only below these sizes.
            let largest_ordered =
                endpoint.max_order_raw_size.min(endpoint.max_order_waw_size).saturating_sub(1);
            let name = string((*(*info).fabric_attr).prov_name);
            Self {
                rank: rank_of(core_of(&name)),
                name,
                domain: Domain::of(&*info, interfaces),
                address_format: (*info).addr_format,
                protocol: (endpoint.protocol, endpoint.protocol_version),
                inject_size: sending.inject_size,
                largest_message: endpoint.max_msg_size,
                largest_ordered: if sending.msg_order & ORDERS == ORDERS { largest_ordered } else { 0 },
                most_receives: (*(*info).rx_attr).size,
                memory_mode: domain.mr_mode,
                key_mask: u64::MAX >> (64 - 8 * domain.mr_key_size.clamp(1, 8)),
                tag_mask: u64::MAX
                    .checked_shr(endpoint.mem_tag_format.leading_zeros())
                    .unwrap_or(u32::MAX.into()),
                info,
                list: list.clone(),
            }
        }
    }
}

/// The name of the provider under RxM, or else its own.
fn core_of(name: &str) -> &str {
    name.strip_suffix(";ofi_rxm").unwrap_or(name)
}

fn rank_of(core: &str) -> usize {
    // With no adapter, `psm3` can run only on sockets, and on an address of its own choosing.
    let place = PROVIDERS.iter().position(|known| *known == core);
    place.filter(|_| core != "psm3" || crate::verbs::machine_has_any()).unwrap_or(PROVIDERS.len())
}

impl Functions {
    /// A failure is a negated error number. Those below 256 are the system's.
    pub fn check(&self, call: &str, result: c_int) -> io::Result<()> {
        if result >= 0 {
            return Ok(());
        }
        // SAFETY: it gives a constant string for any number.
        let what = unsafe { string((self.fi_strerror)(-result)) };
        let (kind, fix) = if result == -libc::ENOMEM {
            (io::ErrorKind::OutOfMemory, format!("; {}", crate::rdma::raise_the_lock_limit()))
        } else {
            (io::ErrorKind::Other, String::new())
        };
        Err(io::Error::new(kind, format!("{call} failed: {what}{fix}")))
    }
}

impl List {
    fn own(first: *mut fi_info, library: &Arc<Functions>) -> io::Result<Self> {
        Ok(Self { first: NonNull::new(first).ok_or(io::ErrorKind::OutOfMemory)?, library: library.clone() })
    }
}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: the chain is this list's own.
        unsafe { (self.library.fi_freeinfo)(self.first.as_ptr()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_provider_is_asked_to_reach_each_rank_that_shared_memory_does_not() {
        let reach = |(is_one_host, has_shared_memory)| {
            let requirements =
                Requirements { scope: Scope::Any, is_one_host, has_shared_memory, domains: None };
            requirements.capabilities() & (FI_LOCAL_COMM | FI_REMOTE_COMM)
        };
        let wanted = [FI_LOCAL_COMM, FI_REMOTE_COMM, FI_LOCAL_COMM | FI_REMOTE_COMM];
        assert_eq!([(true, false), (false, true), (false, false)].map(reach), wanted);
    }
}
