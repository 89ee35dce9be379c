//! Owning wrappers for the objects of libibverbs.
//!
//! Each object keeps alive those that it was made from. The library is thread-safe. A posted request names
//! memory only by a registration's key, so the device checks it; posting is unsafe only for inline data and
//! because the device goes on using the memory afterwards.

use std::ffi::{c_int, c_uint, c_void};
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::sys::*;
use crate::rdma::foreign::{Library, string};

pub struct Device {
    pub name: String,
    pub limits: ibv_device_attr,
    domain: Owned<c_void>,
    context: Owned<ibv_context>,
    verbs: Arc<Functions>,
}

/// A completion queue, the channel that announces it, and the receive queue that connections share.
pub struct Queues {
    receives: Owned<c_void>,
    completions: Owned<c_void>,
    channel: Owned<ibv_comp_channel>,
    device: Arc<Device>,
}

pub struct QueuePair {
    pair: Owned<ibv_qp>,
    /// What the device granted.
    pub capacity: ibv_qp_cap,
    queues: Arc<Queues>,
}

/// Registered memory.
pub struct Keys {
    pub local: u32,
    pub remote: u32,
    _region: Owned<ibv_mr>,
    _device: Arc<Device>,
}

/// One range of memory, on each rail. One that serves a single piece may be on that piece's rail alone.
pub type Registration = Vec<Keys>;

pub struct AddressHandle {
    handle: Owned<c_void>,
    _device: Arc<Device>,
}

/// An event after which something on the device no longer works.
pub struct FatalEvent {
    pub what: String,
    /// The number of the queue pair, if it concerns only one.
    pub queue_pair: Option<u32>,
}

struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: any thread may use any object of the library.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

pub fn load() -> io::Result<Arc<Functions>> {
    Library::load(c"libibverbs.so.1").and_then(|library| Functions::resolve(&library)).map(Arc::new)
}

impl Functions {
    /// Whether the kernel itself keeps pinned pages with the parent at a fork, as Linux does from 5.12.
    pub fn fork_is_safe(&self) -> bool {
        // SAFETY: it only asks.
        unsafe { (self.ibv_is_fork_initialized)() == IBV_FORK_UNNEEDED }
    }

    /// Keeps registered pages out of children. It fails once anything in the process has been registered.
    pub fn protect_from_fork(&self) -> bool {
        // SAFETY: it may be called at any time.
        unsafe { (self.ibv_fork_init)() == 0 }
    }
}

impl Device {
    /// Each InfiniBand or RoCE device, by name, and `None` for each of another kind.
    pub fn open_all(verbs: &Arc<Functions>) -> io::Result<Vec<Option<io::Result<Arc<Self>>>>> {
        let mut count = 0;
        // SAFETY: the list has `count` devices, which are not used after it is freed.
        unsafe {
            let list =
                NonNull::new((verbs.ibv_get_device_list)(&mut count)).ok_or_else(io::Error::last_os_error)?;
            let open = |&device: &*mut ibv_device| {
                let name = string((*device).name.as_ptr());
                let explain = |error| io::Error::other(format!("{name} cannot be opened: {error}"));
                let open = || Self::open(verbs, device, name.clone()).map_err(explain);
                ((*device).transport_type == IBV_TRANSPORT_IB).then(open)
            };
            let devices =
                std::slice::from_raw_parts(list.as_ptr(), count as usize).iter().map(open).collect();
            (verbs.ibv_free_device_list)(list.as_ptr());
            Ok(devices)
        }
    }

    /// # Safety
    /// `device` is from a list that is not yet freed.
    unsafe fn open(verbs: &Arc<Functions>, device: *mut ibv_device, name: String) -> io::Result<Arc<Self>> {
        let mut limits = ibv_device_attr::default();
        // SAFETY: the caller's promise, and the context is live for the later calls.
        unsafe {
            let context = Owned::new((verbs.ibv_open_device)(device), verbs.ibv_close_device)?;
            check((verbs.ibv_query_device)(context.raw(), &mut limits))?;
            rustix::io::ioctl_fionbio(BorrowedFd::borrow_raw((*context.raw()).async_fd), true)?;
            let domain = Owned::new((verbs.ibv_alloc_pd)(context.raw()), verbs.ibv_dealloc_pd)?;
            Ok(Arc::new(Self { name, limits, domain, context, verbs: verbs.clone() }))
        }
    }

    pub fn port(&self, number: u8) -> io::Result<ibv_port_attr> {
        let mut port = ibv_port_attr::default();
        // SAFETY: the context is live.
        check(unsafe { (self.verbs.ibv_query_port)(self.context.raw(), number, &mut port) }).map(|()| port)
    }

    /// The valid entries of all its ports.
    pub fn gids(&self) -> io::Result<Vec<ibv_gid_entry>> {
        let lengths = (1..=self.limits.phys_port_cnt).map(|port| Ok(self.port(port)?.gid_tbl_len as usize));
        let mut gids = vec![ibv_gid_entry::default(); lengths.sum::<io::Result<_>>()?];
        let (query, size) = (self.verbs._ibv_query_gid_table, size_of::<ibv_gid_entry>());
        // SAFETY: the context is live, and there is room for that many entries.
        let count = unsafe { query(self.context.raw(), gids.as_mut_ptr(), gids.len(), 0, size) };
        gids.truncate(count.try_into().map_err(|_| io::Error::from_raw_os_error(-count as i32))?);
        Ok(gids)
    }

    pub fn partition_key(&self, port: u8, index: u16) -> Option<u16> {
        let mut key = 0;
        // SAFETY: the context is live.
        let result = unsafe { (self.verbs.ibv_query_pkey)(self.context.raw(), port, index.into(), &mut key) };
        (result == 0).then_some(u16::from_be(key))
    }

    /// Relaxed ordering is a wish, which a kernel or device that lacks it ignores.
    pub fn register(self: &Arc<Self>, range: Range<usize>, access: c_uint) -> io::Result<Keys> {
        // SAFETY: the domain is live, and the kernel checks the range.
        unsafe {
            let (register, start) = (self.verbs.ibv_reg_mr_iova2, range.start);
            let region = register(self.domain.raw(), start as _, range.len(), start as u64, access);
            let _region = Owned::new(region, self.verbs.ibv_dereg_mr)?;
            Ok(Keys { local: (*region).lkey, remote: (*region).rkey, _region, _device: self.clone() })
        }
    }

    /// On RoCE it waits for the neighbour's Ethernet address.
    pub fn address_handle(self: &Arc<Self>, mut path: ibv_ah_attr) -> io::Result<AddressHandle> {
        // SAFETY: the domain is live.
        let handle = unsafe { (self.verbs.ibv_create_ah)(self.domain.raw(), &mut path) };
        Ok(AddressHandle { handle: Owned::new(handle, self.verbs.ibv_destroy_ah)?, _device: self.clone() })
    }

    /// Takes the events that have come, up to the first that is fatal.
    pub fn fatal_event(&self) -> Option<FatalEvent> {
        let mut event = ibv_async_event::default();
        // SAFETY: the context is live, and so is an event's object until the event is acknowledged.
        unsafe {
            while (self.verbs.ibv_get_async_event)(self.context.raw(), &mut event) == 0 {
                let fatal_to = match event.event_type {
                    IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                        Some(Some((*event.element.cast::<ibv_qp>()).qp_num))
                    }
                    IBV_EVENT_CQ_ERR | IBV_EVENT_DEVICE_FATAL | IBV_EVENT_SRQ_ERR => Some(None),
                    _ => None,
                };
                let what = string((self.verbs.ibv_event_type_str)(event.event_type));
                (self.verbs.ibv_ack_async_event)(&mut event);
                if let Some(queue_pair) = fatal_to {
                    return Some(FatalEvent { what, queue_pair });
                }
            }
        }
        None
    }

    pub fn describe_status(&self, status: c_uint) -> String {
        // SAFETY: it gives a constant string for any number.
        unsafe { string((self.verbs.ibv_wc_status_str)(status)) }
    }
}

impl Queues {
    pub fn new(device: &Arc<Device>, completions: usize, receives: usize) -> io::Result<Arc<Self>> {
        let (verbs, context) = (&device.verbs, device.context.raw());
        let mut shared = ibv_srq_init_attr { max_wr: receives as u32, max_sge: 1, ..Default::default() };
        // SAFETY: each call takes only live objects.
        unsafe {
            let channel =
                Owned::new((verbs.ibv_create_comp_channel)(context), verbs.ibv_destroy_comp_channel)?;
            let queue =
                (verbs.ibv_create_cq)(context, completions as c_int, ptr::null_mut(), channel.raw(), 0);
            let completions = Owned::new(queue, verbs.ibv_destroy_cq)?;
            let queue = (verbs.ibv_create_srq)(device.domain.raw(), &mut shared);
            let receives = Owned::new(queue, verbs.ibv_destroy_srq)?;
            let queues = Self { receives, completions, channel, device: device.clone() };
            rustix::io::ioctl_fionbio(queues.descriptor(), true)?;
            Ok(Arc::new(queues))
        }
    }

    /// Gives how many completions it put in `out`.
    #[inline]
    pub fn poll(&self, out: &mut [ibv_wc]) -> io::Result<usize> {
        // SAFETY: the queue is live, and `out` is that long.
        let count = unsafe {
            ((*self.device.context.raw()).poll_cq)(
                self.completions.raw(),
                out.len() as c_int,
                out.as_mut_ptr(),
            )
        };
        count.try_into().map_err(|_| io::Error::other("its completion queue cannot be read"))
    }

    /// Clears the descriptor, and has the next completion make it readable.
    pub fn arm(&self) -> bool {
        let (verbs, mut queue, mut context) = (&self.device.verbs, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel and its one queue are live.
        unsafe {
            while (verbs.ibv_get_cq_event)(self.channel.raw(), &mut queue, &mut context) == 0 {
                (verbs.ibv_ack_cq_events)(queue, 1);
            }
            ((*self.device.context.raw()).req_notify_cq)(self.completions.raw(), 0) == 0
        }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }

    /// # Safety
    /// `first` heads a valid list, whose buffers are left to the device until their completions.
    pub unsafe fn post_receives(&self, first: *mut ibv_recv_wr) -> io::Result<()> {
        // SAFETY: the caller's promise.
        check(unsafe {
            ((*self.device.context.raw()).post_srq_recv)(self.receives.raw(), first, &mut ptr::null_mut())
        })
    }
}

impl QueuePair {
    /// A reliable one takes its receives from the shared queue.
    pub fn new(queues: &Arc<Queues>, kind: c_uint, cap: ibv_qp_cap) -> io::Result<Self> {
        let (device, completions) = (&queues.device, queues.completions.raw());
        let srq = if kind == IBV_QPT_RC { queues.receives.raw() } else { ptr::null_mut() };
        let mut wanted = ibv_qp_init_attr { srq, cap, qp_type: kind, ..Default::default() };
        (wanted.send_cq, wanted.recv_cq) = (completions, completions);
        // SAFETY: the domain and the queues are live.
        let pair = unsafe { (device.verbs.ibv_create_qp)(device.domain.raw(), &mut wanted) };
        Ok(Self {
            pair: Owned::new(pair, device.verbs.ibv_destroy_qp)?,
            capacity: wanted.cap,
            queues: queues.clone(),
        })
    }

    #[inline]
    pub fn number(&self) -> u32 {
        // SAFETY: it is live, and its number never changes.
        unsafe { (*self.pair.raw()).qp_num }
    }

    /// Moves it to `state`, with the attributes that `mask` picks.
    pub fn enter(&self, state: c_uint, attributes: &ibv_qp_attr, mask: c_uint) -> io::Result<()> {
        let mut attributes = ibv_qp_attr { qp_state: state, ..*attributes };
        // SAFETY: it is live.
        check(unsafe {
            (self.queues.device.verbs.ibv_modify_qp)(self.pair.raw(), &mut attributes, IBV_QP_STATE | mask)
        })
    }

    /// # Safety
    /// The request's pointers are valid. Unless it is inline, its buffer is left to the device until it completes.
    #[inline]
    pub unsafe fn post_send(&self, request: &mut ibv_send_wr) -> io::Result<()> {
        let pair = self.pair.raw();
        // SAFETY: the caller's promise.
        check(unsafe { ((*(*pair).context).post_send)(pair, request, &mut ptr::null_mut()) })
    }

    /// # Safety
    /// As for [`Queues::post_receives`].
    pub unsafe fn post_receives(&self, first: *mut ibv_recv_wr) -> io::Result<()> {
        let pair = self.pair.raw();
        // SAFETY: the caller's promise.
        check(unsafe { ((*(*pair).context).post_recv)(pair, first, &mut ptr::null_mut()) })
    }
}

impl AddressHandle {
    pub fn raw(&self) -> *mut c_void {
        self.handle.raw()
    }
}

impl<T> Owned<T> {
    fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        Ok(Self { object: NonNull::new(object).ok_or_else(io::Error::last_os_error)?, destroy })
    }

    #[inline]
    fn raw(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: whatever was made from it has gone. A failure would only leak it.
        unsafe { (self.destroy)(self.raw()) };
    }
}

/// The result is an error number. Some drivers negate it.
#[inline]
fn check(result: c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(result.abs())) }
}
