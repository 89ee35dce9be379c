//! Holds calls to the thread level that the world was started at.

use std::cell::Cell;
use std::sync::{Mutex, OnceLock};

use ferry_runtime::strict::{CallSite, Mistake};

use super::checks;
use crate::prelude::*;
use crate::process;

/// How the names start of the calls that any thread may make at any time.
const ALWAYS_ALLOWED: [&str; 16] = [
    "MPI_Abi_",
    "MPI_Abort",
    "MPI_Add_error_",
    "MPI_Errhandler_free",
    "MPI_Error_",
    "MPI_Finalized",
    "MPI_Get_library_version",
    "MPI_Get_version",
    "MPI_Info_",
    "MPI_Initialized",
    "MPI_Is_thread_main",
    "MPI_Pcontrol",
    "MPI_Query_thread",
    "MPI_Remove_error_",
    "MPI_Session_",
    "MPI_T_",
];

static WORLD: OnceLock<World> = OnceLock::new();
/// At `MPI_THREAD_SERIALIZED`, the call that is under way.
static INSIDE: Mutex<Option<CallSite>> = Mutex::new(None);

thread_local! {
    static IS_MAIN: Cell<bool> = const { Cell::new(false) };
    /// Whether [`INSIDE`] is this thread's call, from whose callbacks it may make more.
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

struct World {
    level: i32,
    level_name: &'static str,
    site: CallSite,
}

/// Whether the call has taken [`INSIDE`].
pub(super) struct Turn(bool);

/// Call it on the thread that starts the world.
pub(crate) fn begin_world(level: i32, level_name: &'static str) {
    IS_MAIN.set(true);
    let name = if level == abi::THREAD_SINGLE { "MPI_Init" } else { "MPI_Init_thread" };
    WORLD.get_or_init(|| World { level, level_name, site: CallSite::or_named(name) });
}

pub(super) fn enter(name: &str) -> Turn {
    // A session has a level of its own, and a call does not say whose it is.
    let Some(world) = WORLD.get().filter(|_| process::is_world_alone_with_one_caller()) else {
        return Turn(false);
    };
    if HAS_TURN.get() || ALWAYS_ALLOWED.iter().any(|start| name.starts_with(start)) {
        return Turn(false);
    }
    let rank = process::started_runtime().map_or(0, |runtime| runtime.rank());
    let mistake = Mistake::new(
        "a call comes from the wrong thread for the thread level",
        "ask MPI_Init_thread for a higher level, such as MPI_THREAD_MULTIPLE",
    );
    let given = || mistake.row(rank, &world.site, format!("gave {}", world.level_name));
    if world.level != abi::THREAD_SERIALIZED {
        if !IS_MAIN.get() {
            checks().report(given().row(rank, &CallSite::here(), "is on another thread"));
        }
        return Turn(false);
    }
    let (site, mut inside) = (CallSite::here(), lock(&INSIDE));
    let Some(other) = inside.clone() else {
        *inside = Some(site);
        HAS_TURN.set(true);
        return Turn(true);
    };
    drop(inside);
    checks().report(given().row(rank, &other, "has not returned").row(rank, &site, "is on another thread"));
    Turn(false)
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.0 {
            HAS_TURN.set(false);
            *lock(&INSIDE) = None;
        }
    }
}
