//! The part of libfabric that Ferry uses. Most of it is reached through each object's tables of functions.
//!
//! A table may be shorter than its declaration in older versions, but never ends before the fields kept here.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::iovec;

use crate::rdma::foreign::{constants, functions, structures};

functions! {
    c"FABRIC_1.3" fi_getinfo(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;
    c"FABRIC_1.3" fi_dupinfo(*const fi_info) -> *mut fi_info;
    c"FABRIC_1.3" fi_freeinfo(*mut fi_info);
    c"FABRIC_1.1" fi_fabric(*mut fi_fabric_attr, *mut *mut fid_fabric, Any) -> c_int;
    c"FABRIC_1.0" fi_version() -> u32;
    c"FABRIC_1.0" fi_strerror(c_int) -> *const c_char;
}

/// The oldest and the newest version of the interface that Ferry asks for. Below 1.18, `efa` turns RDMA off on its
/// first two kinds of device. From 1.20 the structures differ.
pub const API_VERSIONS: (u32, u32) = (1 << 16 | 11, 1 << 16 | 18);

pub type Any = *mut c_void;
type Ep = *mut fid_ep;
type Open<Parent, Attributes, Child> =
    unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut Child, Any) -> c_int;

structures! {
    start fi_info {
        next: *mut fi_info, caps: u64, mode: u64, addr_format: u32, _a: [usize; 2],
        src_addr: *const libc::sockaddr, _b: [usize; 2], tx_attr: *mut fi_tx_attr, rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr, domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr,
        nic: *const fid_nic,
    }
    start fid_nic { fid: fid, _device_attr: usize, bus_attr: *const fi_bus_attr, }
    start fi_bus_attr {
        bus_type: c_uint, domain "attr.pci.domain_id": u16, bus "attr.pci.bus_id": u8,
        device "attr.pci.device_id": u8, function "attr.pci.function_id": u8,
    }
    start fi_tx_attr { _a: [u64; 3], msg_order: u64, _comp_order: u64, inject_size: usize, }
    start fi_rx_attr { _a: [u64; 3], msg_order: u64, _b: [u64; 2], size: usize, }
    start fi_ep_attr {
        kind "type": c_uint, protocol: u32, protocol_version: u32, max_msg_size: usize, _prefix: usize,
        max_order_raw_size: usize, _war: usize, max_order_waw_size: usize, mem_tag_format: u64,
    }
    start fi_domain_attr {
        _domain: usize, name: *const c_char, threading: c_uint, _progress: [c_uint; 2], resource_mgmt: c_uint,
        av_type: c_uint, mr_mode: c_int, mr_key_size: usize,
    }
    start fi_fabric_attr { _a: usize, name: *const c_char, prov_name: *const c_char, }

    start fid { _a: [usize; 2], ops: *const fi_ops, }
    start fi_ops {
        _size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, c_int, Any) -> c_int,
    }
    start fid_fabric { fid: fid, ops: *const fi_ops_fabric, }
    start fi_ops_fabric {
        _size: usize,
        domain: Open<fid_fabric, fi_info, fid_domain>,
        _a: [usize; 3],
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int,
    }
    start fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr, }
    start fi_ops_domain {
        _size: usize,
        av_open: Open<fid_domain, fi_av_attr, fid_av>,
        cq_open: Open<fid_domain, fi_cq_attr, fid_cq>,
        endpoint: Open<fid_domain, fi_info, fid_ep>,
    }
    start fi_ops_mr {
        _size: usize,
        reg: unsafe extern "C" fn(*mut fid, Any, usize, u64, u64, u64, u64, *mut *mut fid_mr, Any) -> c_int,
    }
    start fid_mr { fid: fid, mem_desc: Any, key: u64, }

    whole fi_av_attr { kind "type": c_uint, _rx_ctx_bits: c_int, count: usize, _a: [usize; 4], }
    start fid_av { fid: fid, ops: *const fi_ops_av, }
    start fi_ops_av {
        _size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, *const c_void, usize, *mut u64, u64, Any) -> c_int,
    }

    whole fi_cq_attr { size: usize, _flags: u64, format: c_uint, wait_obj: c_uint, _a: [usize; 2], }
    whole fi_cq_msg_entry { op_context: Any, _flags: u64, len: usize, }
    whole fi_cq_err_entry { op_context: Any, _a: [u64; 6], err: c_int, _prov_errno: c_int, _b: [usize; 2], }
    start fid_cq { fid: fid, ops: *const fi_ops_cq, }
    start fi_ops_cq {
        _size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_msg_entry, usize) -> isize,
        _readfrom: usize,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
    }
    whole fi_context2 { internal: [usize; 8], }

    start fid_ep {
        fid: fid, ops: *const fi_ops_ep, cm: *const fi_ops_cm, msg: *const fi_ops_msg, rma: *const fi_ops_rma,
        tagged: *const fi_ops_tagged,
    }
    start fi_ops_ep { _size: usize, cancel: unsafe extern "C" fn(*mut fid, Any) -> isize, }
    start fi_ops_cm { _a: [usize; 2], getname: unsafe extern "C" fn(*mut fid, Any, *mut usize) -> c_int, }
    start fi_ops_msg {
        _size: usize,
        recv: unsafe extern "C" fn(Ep, Any, usize, Any, u64, Any) -> isize,
        _a: [usize; 2],
        send: unsafe extern "C" fn(Ep, Any, usize, Any, u64, Any) -> isize,
        _sendv: usize,
        sendmsg: unsafe extern "C" fn(Ep, *const fi_msg, u64) -> isize,
        inject: unsafe extern "C" fn(Ep, *const c_void, usize, u64) -> isize,
    }
    start fi_ops_tagged {
        _size: usize,
        recv: unsafe extern "C" fn(Ep, Any, usize, Any, u64, u64, u64, Any) -> isize,
        _a: [usize; 2],
        send: unsafe extern "C" fn(Ep, Any, usize, Any, u64, u64, Any) -> isize,
    }
    start fi_ops_rma {
        _size: usize,
        read: unsafe extern "C" fn(Ep, Any, usize, Any, u64, u64, u64, Any) -> isize,
        _a: [usize; 4],
        writemsg: unsafe extern "C" fn(Ep, *const fi_msg_rma, u64) -> isize,
    }
    whole fi_msg { msg_iov: *const iovec, desc: *mut Any, iov_count: usize, addr: u64, context: Any, data: u64, }
    whole fi_rma_iov { addr: u64, len: usize, key: u64, }
    whole fi_msg_rma {
        msg_iov: *const iovec, desc: *mut Any, iov_count: usize, addr: u64, rma_iov: *const fi_rma_iov,
        rma_iov_count: usize, context: Any, data: u64,
    }
}

constants! {
    FI_MSG: u64 = 1 << 1;
    FI_RMA: u64 = 1 << 2;
    FI_TAGGED: u64 = 1 << 3;
    FI_READ: u64 = 1 << 8;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_COMPLETION: u64 = 1 << 24;
    FI_TRANSMIT_COMPLETE: u64 = 1 << 27;
    FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    FI_LOCAL_COMM: u64 = 1 << 51;
    FI_REMOTE_COMM: u64 = 1 << 52;
    FI_CONTEXT: u64 = 1 << 59;
    FI_CONTEXT2: u64 = 1 << 52;
    FI_ORDER_RAW: u64 = 1 << 1;
    FI_ORDER_WAW: u64 = 1 << 4;
    FI_ORDER_SAW: u64 = 1 << 7;
    FI_ORDER_SAS: u64 = 1 << 8;
    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_KEY_NOTAVAIL: u64 = u64::MAX;
    FI_SOCKADDR: u32 = 1;
    FI_SOCKADDR_IN6: u32 = 3;
    FI_ADDR_STR: u32 = 9;
    FI_BUS_PCI: c_uint = 1;
    FI_EP_RDM: c_uint = 3;
    FI_THREAD_DOMAIN: c_uint = 3;
    FI_RM_ENABLED: c_uint = 2;
    FI_CQ_FORMAT_MSG: c_uint = 2;
    FI_WAIT_NONE: c_uint = 0;
    FI_WAIT_FD: c_uint = 3;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;
    FI_EAGAIN: c_int = libc::EAGAIN;
    FI_ENODATA: c_int = libc::ENODATA;
    FI_EAVAIL: c_int = 259;
    FI_ETRUNC: c_int = 265;
}

#[cfg(feature = "tiers")]
#[test]
fn declarations_match_the_headers() {
    let headers = ["fabric", "fi_cm", "fi_errno", "fi_rma", "fi_tagged"].map(|name| format!("rdma/{name}.h"));
    let version =
        format!("FI_VERSION(1, 11) == {} && FI_VERSION(1, 18) == {}", API_VERSIONS.0, API_VERSIONS.1);
    let assertions = layout_assertions().into_iter().chain(constant_assertions()).chain([version]);
    crate::rdma::foreign::check_assertions(&headers.each_ref().map(String::as_str), assertions);
}
