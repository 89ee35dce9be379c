//! Picks one of the providers and domains that libfabric offers.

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
    pub most_receives: usize,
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

/// What a job asks for.
pub struct Requirements {
    pub only_native: bool,
    pub is_one_host: bool,
    /// If not, the provider must also join the ranks of one host.
    pub has_shared_memory: bool,
    pub domains: Option<Vec<String>>,
}

pub const LIBRARY: &CStr = c"libfabric.so.1";

/// The best first. The providers of fabrics that verbs drives badly or not at all lead.
const PROVIDERS: [&str; 6] = ["cxi", "efa", "opx", "psm2", "verbs", "tcp"];
const NATIVE: usize = 4;
const ORDERS: u64 = FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW;

/// Whether the kernel has a Slingshot, EFA or Omni-Path device. Loading libfabric to ask would slow every job.
pub fn machine_has_native_fabric() -> bool {
    let devices =
        |class: &str| std::fs::read_dir(format!("/sys/class/{class}")).into_iter().flatten().flatten();
    let mut drivers =
        devices("infiniband").flat_map(|device| device.path().join("device/driver").read_link());
    devices("cxi").next().is_some()
        || drivers.any(|driver| driver.ends_with("efa") || driver.ends_with("hfi1"))
}

/// Picks the best provider, and its nearest domain. `None` if the domains that the user named are not libfabric's.
pub fn choose(requirements: &Requirements, host: &Host) -> io::Result<Option<Provider>> {
    let library = Library::load(LIBRARY).and_then(|library| Functions::resolve(&library));
    let library = Arc::new(library.map_err(|error| {
        io::Error::other(format!("libfabric cannot be loaded ({error}); install version 1.11 or later"))
    })?);
    // Order is welcome, but not at the price of a worse provider.
    let mut offers = offers(&library, requirements, ORDERS)?;
    if offers.iter().all(|offer| offer.rank() > 0) {
        offers.extend(self::offers(&library, requirements, 0)?);
    }
    // A provider with text addresses serves only one host.
    offers.retain(|offer| {
        offer.address_format != FI_ADDR_STR && (!requirements.only_native || offer.rank() < NATIVE)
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
        (
            it.rank(),
            (it.domain.name == "lo") != requirements.is_one_host,
            it.address_format == FI_SOCKADDR_IN6,
        )
    };
    let Some(least) = offers.iter().map(demerit).min() else { return Ok(None) };
    offers.retain(|offer| demerit(offer) == least);
    let domains: Vec<_> = offers.iter().map(|it| &it.domain).collect();
    let choices = domain::interchangeable(offers[0].core(), &domains);
    let nearest = Locality::find(host, choices.iter().map(|at| &domains[*at].device)).adapter();
    Ok(Some(offers.swap_remove(choices[nearest])))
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
        let result = (library.fi_getinfo)(API_VERSION, ptr::null(), ptr::null(), 0, wanted, &mut found);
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
        PROVIDERS.get(self.rank()).is_some_and(|core| *core != "tcp")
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
            Self {
                name: string((*(*info).fabric_attr).prov_name),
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

    /// The name of the provider under RxM, or else its own.
    fn core(&self) -> &str {
        self.name.strip_suffix(";ofi_rxm").unwrap_or(&self.name)
    }

    /// Its place in [`PROVIDERS`]. Datagram emulation comes last.
    fn rank(&self) -> usize {
        PROVIDERS.iter().position(|known| *known == self.core()).unwrap_or(PROVIDERS.len())
    }
}

impl Functions {
    /// A failure is a negated error number. Those below 256 are the system's.
    pub fn check(&self, call: &str, result: c_int) -> io::Result<()> {
        if result >= 0 {
            return Ok(());
        }
        // SAFETY: it gives a constant string for any number.
        let what = unsafe { string((self.fi_strerror)(-result)) };
        let fix = if result == -libc::ENOMEM {
            format!("; {}", crate::rdma::raise_the_lock_limit())
        } else {
            String::new()
        };
        Err(io::Error::other(format!("{call} failed: {what}{fix}")))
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
                Requirements { only_native: false, is_one_host, has_shared_memory, domains: None };
            requirements.capabilities() & (FI_LOCAL_COMM | FI_REMOTE_COMM)
        };
        let wanted = [FI_LOCAL_COMM, FI_REMOTE_COMM, FI_LOCAL_COMM | FI_REMOTE_COMM];
        assert_eq!([(true, false), (false, true), (false, false)].map(reach), wanted);
    }
}
