//! The part of libibverbs that Ferry uses. Its data path is not exported, but reached through each context.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::rdma::foreign::{constants, functions, structures};

functions! {
    c"IBVERBS_1.1" ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    c"IBVERBS_1.1" ibv_free_device_list(*mut *mut ibv_device);
    c"IBVERBS_1.1" ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    c"IBVERBS_1.1" ibv_close_device(*mut ibv_context) -> c_int;
    c"IBVERBS_1.1" ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    c"IBVERBS_1.1" ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    c"IBVERBS_1.1" ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    c"IBVERBS_1.11" _ibv_query_gid_table(*mut ibv_context, *mut ibv_gid_entry, usize, u32, usize) -> isize;
    c"IBVERBS_1.1" ibv_fork_init() -> c_int;
    c"IBVERBS_1.13" ibv_is_fork_initialized() -> c_uint;
    c"IBVERBS_1.1" ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    c"IBVERBS_1.1" ibv_ack_async_event(*mut ibv_async_event);
    c"IBVERBS_1.1" ibv_event_type_str(c_uint) -> *const c_char;
    c"IBVERBS_1.1" ibv_wc_status_str(c_uint) -> *const c_char;
    c"IBVERBS_1.1" ibv_alloc_pd(*mut ibv_context) -> *mut c_void;
    c"IBVERBS_1.1" ibv_dealloc_pd(*mut c_void) -> c_int;
    c"IBVERBS_1.8" ibv_reg_mr_iova2(*mut c_void, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
    c"IBVERBS_1.1" ibv_dereg_mr(*mut ibv_mr) -> c_int;
    c"IBVERBS_1.0" ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    c"IBVERBS_1.0" ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    c"IBVERBS_1.1" ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut c_void;
    c"IBVERBS_1.1" ibv_destroy_cq(*mut c_void) -> c_int;
    c"IBVERBS_1.1" ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut c_void, *mut *mut c_void) -> c_int;
    c"IBVERBS_1.1" ibv_ack_cq_events(*mut c_void, c_uint);
    c"IBVERBS_1.1" ibv_create_srq(*mut c_void, *mut ibv_srq_init_attr) -> *mut c_void;
    c"IBVERBS_1.1" ibv_destroy_srq(*mut c_void) -> c_int;
    c"IBVERBS_1.1" ibv_create_qp(*mut c_void, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    c"IBVERBS_1.1" ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_uint) -> c_int;
    c"IBVERBS_1.1" ibv_destroy_qp(*mut ibv_qp) -> c_int;
    c"IBVERBS_1.1" ibv_create_ah(*mut c_void, *mut ibv_ah_attr) -> *mut c_void;
    c"IBVERBS_1.1" ibv_destroy_ah(*mut c_void) -> c_int;
}

pub type Post<Queue, Request> = unsafe extern "C" fn(*mut Queue, *mut Request, *mut *mut Request) -> c_int;

structures! {
    start ibv_device {
        _ops: [usize; 2], _node_type: c_int, transport_type: c_int, name: [c_char; 64],
    }
    start ibv_context {
        _device: usize, _a: [usize; 11],
        poll_cq "ops.poll_cq": unsafe extern "C" fn(*mut c_void, c_int, *mut ibv_wc) -> c_int,
        req_notify_cq "ops.req_notify_cq": unsafe extern "C" fn(*mut c_void, c_int) -> c_int,
        _b: [usize; 7],
        post_srq_recv "ops.post_srq_recv": Post<c_void, ibv_recv_wr>,
        _c: [usize; 4],
        post_send "ops.post_send": Post<ibv_qp, ibv_send_wr>,
        post_recv "ops.post_recv": Post<ibv_qp, ibv_recv_wr>,
        _d: [usize; 5], _cmd_fd: c_int, async_fd: c_int,
    }
    start ibv_mr { _a: [usize; 4], _handle: u32, lkey: u32, rkey: u32, }
    start ibv_comp_channel { _context: usize, fd: c_int, }
    start ibv_qp { context: *mut ibv_context, _a: [usize; 5], _handle: u32, qp_num: u32, }
    whole ibv_device_attr {
        _a: [u64; 12], _b: [u32; 3], max_qp: c_int, max_qp_wr: c_int, _c: [u32; 4], max_cqe: c_int,
        _d: [u32; 2], max_qp_rd_atom: c_int, _e: [u32; 2], max_qp_init_rd_atom: c_int, _f: u32,
        atomic_cap: c_uint, _g: [u32; 11], max_srq: c_int, max_srq_wr: c_int, _h: u32, _i: [u8; 3], phys_port_cnt: u8,
    }
    whole ibv_port_attr {
        state: c_uint, _max_mtu: c_uint, active_mtu: c_uint, gid_tbl_len: c_int, _a: u32, max_msg_sz: u32,
        _b: [u32; 2], pkey_tbl_len: u16, lid: u16, sm_lid: u16, _c: [u8; 8], link_layer: u8, flags: u8, _d: u16,
    }
    whole ibv_gid_entry {
        _align: [u64; 0], gid: [u8; 16], gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32,
    }
    whole ibv_async_event { element: *mut c_void, event_type: c_uint, }
    whole ibv_wc {
        wr_id: u64, status: c_uint, _opcode: c_uint, _vendor_err: u32, byte_len: u32, imm_data: u32,
        qp_num: u32, _a: [u32; 4],
    }
    whole ibv_global_route {
        _align: [u64; 0], dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
    }
    whole ibv_ah_attr { grh: ibv_global_route, dlid: u16, sl: u8, _a: [u8; 2], is_global: u8, port_num: u8, }
    whole ibv_srq_init_attr {
        _context: usize, max_wr "attr.max_wr": u32, max_sge "attr.max_sge": u32, _limit: u32,
    }
    whole ibv_qp_cap {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32,
    }
    whole ibv_qp_init_attr {
        _context: usize, send_cq: *mut c_void, recv_cq: *mut c_void, srq: *mut c_void, cap: ibv_qp_cap,
        qp_type: c_uint, _sq_sig_all: c_int,
    }
    whole ibv_qp_attr {
        qp_state: c_uint, _cur_qp_state: c_uint, path_mtu: c_uint, _path_mig_state: c_uint, qkey: u32,
        rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: c_uint, _cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr, _alt_ah_attr: ibv_ah_attr, pkey_index: u16, _a: [u8; 4], max_rd_atomic: u8,
        max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        _b: [u8; 2], _rate_limit: u32,
    }
    whole ibv_sge { addr: u64, length: u32, lkey: u32, }
    whole ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *const ibv_sge, num_sge: c_int, }
    whole ibv_send_wr {
        wr_id: u64, _next: usize, sg_list: *const ibv_sge, num_sge: c_int, opcode: c_uint, send_flags: c_uint,
        imm_data: u32, wr: Destination, _a: [u64; 7],
    }
}

/// The union that says where a work request goes.
#[repr(C)]
#[derive(Clone, Copy)]
pub union Destination {
    pub rdma: Rdma,
    pub atomic: Atomic,
    pub ud: Datagram,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rdma {
    pub remote_addr: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Atomic {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Datagram {
    pub ah: *mut c_void,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

/// The room that a datagram's receiver leaves for `struct ibv_grh`.
pub const ROUTE_HEADER: usize = 40;

constants! {
    IBV_TRANSPORT_IB: c_int = 0;
    IBV_PORT_ACTIVE: c_uint = 4;
    IBV_LINK_LAYER_ETHERNET: u8 = 2;
    IBV_QPF_GRH_REQUIRED: u8 = 1;
    IBV_GID_TYPE_ROCE_V2: u32 = 2;
    IBV_FORK_UNNEEDED: c_uint = 2;
    IBV_ATOMIC_NONE: c_uint = 0;
    IBV_ACCESS_LOCAL_WRITE: c_uint = 1;
    IBV_ACCESS_REMOTE_WRITE: c_uint = 1 << 1;
    IBV_ACCESS_REMOTE_READ: c_uint = 1 << 2;
    IBV_ACCESS_REMOTE_ATOMIC: c_uint = 1 << 3;
    IBV_ACCESS_RELAXED_ORDERING: c_uint = 1 << 20;
    IBV_QPT_RC: c_uint = 2;
    IBV_QPT_UD: c_uint = 4;
    IBV_QPS_RESET: c_uint = 0;
    IBV_QPS_INIT: c_uint = 1;
    IBV_QPS_RTR: c_uint = 2;
    IBV_QPS_RTS: c_uint = 3;
    IBV_QPS_ERR: c_uint = 6;
    IBV_QP_STATE: c_uint = 1;
    IBV_QP_ACCESS_FLAGS: c_uint = 1 << 3;
    IBV_QP_PKEY_INDEX: c_uint = 1 << 4;
    IBV_QP_PORT: c_uint = 1 << 5;
    IBV_QP_QKEY: c_uint = 1 << 6;
    IBV_QP_AV: c_uint = 1 << 7;
    IBV_QP_PATH_MTU: c_uint = 1 << 8;
    IBV_QP_TIMEOUT: c_uint = 1 << 9;
    IBV_QP_RETRY_CNT: c_uint = 1 << 10;
    IBV_QP_RNR_RETRY: c_uint = 1 << 11;
    IBV_QP_RQ_PSN: c_uint = 1 << 12;
    IBV_QP_MAX_QP_RD_ATOMIC: c_uint = 1 << 13;
    IBV_QP_MIN_RNR_TIMER: c_uint = 1 << 15;
    IBV_QP_SQ_PSN: c_uint = 1 << 16;
    IBV_QP_MAX_DEST_RD_ATOMIC: c_uint = 1 << 17;
    IBV_QP_DEST_QPN: c_uint = 1 << 20;
    IBV_WR_RDMA_WRITE: c_uint = 0;
    IBV_WR_SEND: c_uint = 2;
    IBV_WR_SEND_WITH_IMM: c_uint = 3;
    IBV_WR_RDMA_READ: c_uint = 4;
    IBV_WR_ATOMIC_CMP_AND_SWP: c_uint = 5;
    IBV_WR_ATOMIC_FETCH_AND_ADD: c_uint = 6;
    IBV_SEND_SIGNALED: c_uint = 1 << 1;
    IBV_SEND_INLINE: c_uint = 1 << 3;
    IBV_WC_SUCCESS: c_uint = 0;
    IBV_WC_WR_FLUSH_ERR: c_uint = 5;
    IBV_WC_RETRY_EXC_ERR: c_uint = 12;
    IBV_EVENT_CQ_ERR: c_uint = 0;
    IBV_EVENT_QP_FATAL: c_uint = 1;
    IBV_EVENT_QP_REQ_ERR: c_uint = 2;
    IBV_EVENT_QP_ACCESS_ERR: c_uint = 3;
    IBV_EVENT_DEVICE_FATAL: c_uint = 8;
    IBV_EVENT_SRQ_ERR: c_uint = 14;
}

#[cfg(feature = "tiers")]
#[test]
fn declarations_match_the_headers() {
    use std::mem::offset_of;

    let members = [
        ("rdma.remote_addr", offset_of!(Rdma, remote_addr)),
        ("rdma.rkey", offset_of!(Rdma, rkey)),
        ("atomic.remote_addr", offset_of!(Atomic, remote_addr)),
        ("atomic.compare_add", offset_of!(Atomic, compare_add)),
        ("atomic.swap", offset_of!(Atomic, swap)),
        ("atomic.rkey", offset_of!(Atomic, rkey)),
        ("ud.ah", offset_of!(Datagram, ah)),
        ("ud.remote_qpn", offset_of!(Datagram, remote_qpn)),
        ("ud.remote_qkey", offset_of!(Datagram, remote_qkey)),
    ];
    let members = members.map(|(path, offset)| {
        format!("offsetof(struct ibv_send_wr, wr.{path}) == {}", offset_of!(ibv_send_wr, wr) + offset)
    });
    let header = format!("sizeof(struct ibv_grh) == {ROUTE_HEADER}");
    let assertions =
        layout_assertions().into_iter().chain(constant_assertions()).chain(members).chain([header]);
    crate::rdma::foreign::check_assertions(&["infiniband/verbs.h"], assertions);
}
