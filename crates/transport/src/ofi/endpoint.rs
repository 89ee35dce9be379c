//! One reliable datagram endpoint, with all that it needs.
//!
//! The runtime's lock keeps calls apart, which is all that `FI_THREAD_DOMAIN` asks. An operation is named by a
//! small number, which picks the context that the provider may use until the operation completes.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull, null_mut};

use super::provider::Provider;
use super::sys::*;
use crate::network::outage::is_transient;

/// Fields close in order. Registrations go before the endpoint, or at least before the rest.
pub struct Endpoint {
    endpoint: Option<Object<fid_ep>>,
    completions: Object<fid_cq>,
    addresses: Object<fid_av>,
    /// They only keep the pools in the provider's cache.
    _mappings: Vec<Object<fid_mr>>,
    domain: Object<fid_domain>,
    fabric: Object<fid_fabric>,
    contexts: Box<[UnsafeCell<fi_context2>]>,
    pub provider: Provider,
}

pub struct Registration {
    region: Object<fid_mr>,
    /// What a peer calls address 0.
    origin: u64,
}

/// Local memory, registered if the provider needs that.
pub struct Local<'a> {
    pub range: Range<usize>,
    pub registration: Option<&'a Registration>,
}

/// What an operation does. Peers are given by their entries in the address vector.
#[derive(Clone, Copy)]
pub enum Verb {
    Receive,
    Send {
        to: u64,
    },
    /// It completes only once the peer's endpoint has it.
    SendAndConfirm {
        to: u64,
    },
    ReceiveTagged {
        tag: u64,
    },
    SendTagged {
        to: u64,
        tag: u64,
    },
    Read {
        from: u64,
        address: u64,
        key: u64,
    },
    /// It completes once the bytes are in the peer's memory, if the provider keeps its word.
    Write {
        to: u64,
        address: u64,
        key: u64,
    },
}

pub struct Failure {
    /// `None` for one that was injected, or for a fault of the provider's own.
    pub operation: Option<u32>,
    pub is_truncation: bool,
    pub error: io::Error,
}

struct Object<T>(NonNull<T>);

// SAFETY: any thread may use an object, one at a time, and all are used through the one link.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above. A shared registration is only read, and is closed by its last owner.
unsafe impl<T> Sync for Object<T> {}

impl Endpoint {
    /// `pools` are the buffers that packets are sent from and received in. They must outlive it.
    pub fn open(
        provider: Provider,
        peers: usize,
        operations: usize,
        pools: [Range<usize>; 2],
    ) -> io::Result<Self> {
        let (library, info) = (&*provider.list.library, provider.info);
        // SAFETY: each call takes objects that are live, and attributes that the provider gave.
        unsafe {
            let fabric = Object::open(library, "fi_fabric", |out| {
                (library.fi_fabric)((*info).fabric_attr, out, null_mut())
            })?;
            let open_domain = (*(*fabric.raw()).ops).domain;
            let domain =
                Object::open(library, "fi_domain", |out| open_domain(fabric.raw(), info, out, null_mut()))
                    .map_err(|error| provider.explain_domain(error))?;
            // They come before the endpoint, whose own buffers would take their places in the cache.
            let map = |pool| domain.register(&provider, pool, FI_SEND | FI_RECV | FI_READ | FI_WRITE);
            let mapped = pools.into_iter().filter(|_| provider.maps_each_buffer());
            let _mappings = mapped.map(map).collect::<io::Result<_>>()?;
            let (parent, ops) = (domain.raw(), &*(*domain.raw()).ops);

            let mut wanted =
                fi_av_attr { kind: (*(*info).domain_attr).av_type, count: peers, ..Default::default() };
            let addresses = Object::open(library, "fi_av_open", |out| {
                (ops.av_open)(parent, &mut wanted, out, null_mut())
            })?;
            let open_queue = |wait_obj| {
                let mut wanted =
                    fi_cq_attr { size: operations, format: FI_CQ_FORMAT_MSG, wait_obj, ..Default::default() };
                Object::open(library, "fi_cq_open", |out| (ops.cq_open)(parent, &mut wanted, out, null_mut()))
            };
            let completions = open_queue(FI_WAIT_FD).or_else(|_| open_queue(FI_WAIT_NONE))?;
            let endpoint =
                Object::open(library, "fi_endpoint", |out| (ops.endpoint)(parent, info, out, null_mut()))?;
            library.check("fi_ep_bind", endpoint.bind(&addresses, 0))?;
            library.check("fi_ep_bind", endpoint.bind(&completions, FI_SEND | FI_RECV))?;
            library.check("fi_enable", endpoint.control(FI_ENABLE, null_mut()))?;
            let contexts = (0..operations).map(|_| UnsafeCell::default()).collect();
            Ok(Self {
                endpoint: Some(endpoint),
                completions,
                addresses,
                _mappings,
                domain,
                fabric,
                contexts,
                provider,
            })
        }
    }

    /// Ends every operation. Nothing more may be posted.
    pub fn close(&mut self) {
        let endpoint = self.endpoint.take();
        // RxM crashes if it is closed just after a packet has come. Unpolled it does nothing, and the kernel frees
        // what it holds. The objects that it is bound to then refuse to close, as busy.
        if self.provider.name.ends_with("ofi_rxm") {
            std::mem::forget(endpoint);
        }
    }

    pub fn name(&self) -> io::Result<Vec<u8>> {
        let mut name = vec![0; 256];
        let (endpoint, mut len) = (self.endpoint(), name.len());
        // SAFETY: the endpoint is live, and `name` is that long.
        let result =
            unsafe { ((*(*endpoint.raw()).cm).getname)(endpoint.fid(), name.as_mut_ptr().cast(), &mut len) };
        name.truncate(len);
        self.check("fi_getname", result).map(|()| name)
    }

    /// # Safety
    /// `name` is that of an endpoint of the same provider and address format.
    pub unsafe fn insert(&self, name: &[u8]) -> Option<u64> {
        let (addresses, mut entry) = (self.addresses.raw(), FI_ADDR_UNSPEC);
        // SAFETY: the caller's promise.
        let count = unsafe {
            ((*(*addresses).ops).insert)(addresses, name.as_ptr().cast(), 1, &mut entry, 0, null_mut())
        };
        (count == 1).then_some(entry)
    }

    pub fn register(&self, range: Range<usize>, access: u64) -> io::Result<Registration> {
        let (start, region) = (range.start, self.domain.register(&self.provider, range, access)?);
        // SAFETY: the endpoint and the region are live.
        unsafe {
            if self.provider.needs(FI_MR_ENDPOINT) {
                check_errno(region.bind(self.endpoint(), 0))?;
                check_errno(region.control(FI_ENABLE, null_mut()))?;
            }
            let origin = if self.provider.needs(FI_MR_VIRT_ADDR) { 0 } else { (start as u64).wrapping_neg() };
            Ok(Registration { region, origin })
        }
    }

    /// Sends bytes that are copied at once, with no completion. `false` means "try again".
    #[inline]
    pub fn inject(&self, bytes: &[u8], to: u64) -> io::Result<bool> {
        let endpoint = self.endpoint().raw();
        // SAFETY: the endpoint is live.
        self.accepted(unsafe {
            ((*(*endpoint).msg).inject)(endpoint, bytes.as_ptr().cast(), bytes.len(), to)
        })
    }

    /// Asks for an operation to end with an error. One that the provider cannot withdraw ends in its own time.
    pub fn cancel(&self, operation: u32) {
        let (endpoint, context) = (self.endpoint(), self.contexts[operation as usize].get().cast());
        // SAFETY: the endpoint is live, and the context is only compared.
        unsafe { ((*(*endpoint.raw()).ops).cancel)(endpoint.fid(), context) };
    }

    /// Posts one operation. `false` means "try again".
    ///
    /// # Safety
    /// The memory, its registration and the operation's number are left to the provider until the completion.
    #[inline]
    pub unsafe fn post(&self, operation: u32, verb: Verb, local: Local<'_>) -> io::Result<bool> {
        let (ep, context) = (self.endpoint().raw(), self.contexts[operation as usize].get().cast());
        let (start, len) = (local.range.start as Any, local.range.len());
        let whole = libc::iovec { iov_base: start, iov_len: len };
        // SAFETY: the caller's promise. The descriptions of a message need only last through the call.
        self.accepted(unsafe {
            let mut desc = local.registration.map_or(null_mut(), |it| (*it.region.raw()).mem_desc);
            match verb {
                Verb::Receive => ((*(*ep).msg).recv)(ep, start, len, desc, FI_ADDR_UNSPEC, context),
                Verb::Send { to } => ((*(*ep).msg).send)(ep, start, len, desc, to, context),
                Verb::SendAndConfirm { to } => {
                    let message =
                        fi_msg { msg_iov: &whole, desc: &mut desc, iov_count: 1, addr: to, context, data: 0 };
                    ((*(*ep).msg).sendmsg)(ep, &message, FI_COMPLETION | FI_TRANSMIT_COMPLETE)
                }
                Verb::ReceiveTagged { tag } => {
                    ((*(*ep).tagged).recv)(ep, start, len, desc, FI_ADDR_UNSPEC, tag, 0, context)
                }
                Verb::SendTagged { to, tag } => {
                    ((*(*ep).tagged).send)(ep, start, len, desc, to, tag, context)
                }
                Verb::Read { from, address, key } => {
                    ((*(*ep).rma).read)(ep, start, len, desc, from, address, key, context)
                }
                Verb::Write { to, address, key } => {
                    let target = fi_rma_iov { addr: address, len, key };
                    let mut message =
                        fi_msg_rma { msg_iov: &whole, desc: &mut desc, iov_count: 1, ..Default::default() };
                    (message.addr, message.rma_iov, message.rma_iov_count, message.context) =
                        (to, &target, 1, context);
                    ((*(*ep).rma).writemsg)(ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                }
            }
        })
    }

    /// Makes progress, and gives how many completions it put in `out`.
    #[inline]
    pub fn poll(&self, out: &mut [fi_cq_msg_entry]) -> Result<usize, Failure> {
        let queue = self.completions.raw();
        // SAFETY: the queue is live, and `out` is that long.
        match unsafe { ((*(*queue).ops).read)(queue, out.as_mut_ptr(), out.len()) } as c_int {
            count @ 0.. => Ok(count as usize),
            result if result == -FI_EAGAIN => Ok(0),
            result => Err(self.failure(result)),
        }
    }

    /// The operation that a completion's context stands for.
    #[inline]
    pub fn operation(&self, context: Any) -> Option<u32> {
        let index =
            (context as usize).checked_sub(self.contexts.as_ptr() as usize)? / size_of::<fi_context2>();
        (index < self.contexts.len()).then_some(index as u32)
    }

    /// `None` if the provider can only be polled.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        let mut descriptor: c_int = -1;
        // SAFETY: this command fills an int, with a descriptor that lasts as long as the queue.
        unsafe {
            let result = self.completions.control(FI_GETWAIT, (&raw mut descriptor).cast());
            (result == 0 && descriptor >= 0).then(|| BorrowedFd::borrow_raw(descriptor))
        }
    }

    /// Whether it is safe to sleep on the descriptor.
    pub fn may_sleep(&self) -> bool {
        // SAFETY: both objects are live.
        unsafe {
            ((*(*self.fabric.raw()).ops).trywait)(self.fabric.raw(), &mut self.completions.fid(), 1) == 0
        }
    }

    #[cold]
    fn failure(&self, mut result: c_int) -> Failure {
        // Later versions have a longer entry.
        let (queue, mut entry) = (self.completions.raw(), [fi_cq_err_entry::default(); 2]);
        // SAFETY: the queue is live.
        if result == -FI_EAVAIL && unsafe { ((*(*queue).ops).readerr)(queue, entry.as_mut_ptr(), 0) } > 0 {
            result = -entry[0].err.abs();
        }
        let error = self.check("a transfer", result.min(-1)).expect_err("a negative result");
        Failure { operation: self.operation(entry[0].op_context), is_truncation: result == -FI_ETRUNC, error }
    }

    #[inline]
    fn accepted(&self, result: isize) -> io::Result<bool> {
        match result as c_int {
            0 => Ok(true),
            result if result == -FI_EAGAIN => Ok(false),
            // A provider that connects on first use cannot during an outage.
            result if is_transient(&io::Error::from_raw_os_error(-result)) => Ok(false),
            result => self.check("a transfer", result).map(|()| true),
        }
    }

    fn check(&self, call: &str, result: c_int) -> io::Result<()> {
        self.provider.list.library.check(call, result)
    }

    #[inline]
    fn endpoint(&self) -> &Object<fid_ep> {
        self.endpoint.as_ref().expect("a closed link is not used")
    }
}

impl Registration {
    /// What a peer needs in order to reach one of its addresses: its own name for that, and the key.
    pub fn remote(&self, address: usize) -> Option<(u64, u64)> {
        // SAFETY: the region is live.
        let key = unsafe { (*self.region.raw()).key };
        (key != FI_KEY_NOTAVAIL).then_some((self.origin.wrapping_add(address as u64), key))
    }
}

impl Object<fid_domain> {
    /// Registers memory. Where the key is Ferry's to choose, it is one that a stranger cannot guess.
    fn register(&self, provider: &Provider, range: Range<usize>, access: u64) -> io::Result<Object<fid_mr>> {
        let random = (RandomState::new().hash_one(()) & provider.key_mask) >> 1;
        let (key, mut region) = (if provider.needs(FI_MR_PROV_KEY) { 0 } else { random }, null_mut());
        let (start, len) = (range.start as Any, range.len());
        // SAFETY: the domain is live.
        check_errno(unsafe {
            ((*(*self.raw()).mr).reg)(self.fid(), start, len, access, 0, key, 0, &mut region, null_mut())
        })?;
        Ok(Object(NonNull::new(region).ok_or(io::ErrorKind::InvalidData)?))
    }
}

impl<T> Object<T> {
    fn open(library: &Functions, call: &str, open: impl FnOnce(*mut *mut T) -> c_int) -> io::Result<Self> {
        let mut object = ptr::null_mut();
        library.check(call, open(&mut object))?;
        Ok(Self(NonNull::new(object).ok_or(io::ErrorKind::InvalidData)?))
    }

    #[inline]
    fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    /// Every object starts with one.
    fn fid(&self) -> *mut fid {
        self.raw().cast()
    }

    fn bind<U>(&self, other: &Object<U>, flags: u64) -> c_int {
        // SAFETY: both are live.
        unsafe { ((*(*self.fid()).ops).bind)(self.fid(), other.fid(), flags) }
    }

    /// # Safety
    /// `argument` is what the command takes.
    unsafe fn control(&self, command: c_int, argument: Any) -> c_int {
        // SAFETY: the caller's promise.
        unsafe { ((*(*self.fid()).ops).control)(self.fid(), command, argument) }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: it is live. One that is still in use refuses, and is only leaked.
        unsafe { ((*(*self.fid()).ops).close)(self.fid()) };
    }
}

fn check_errno(result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(()) }
}
