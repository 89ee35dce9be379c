//! Start-up and shut-down in the world model.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::prelude::*;
use crate::{hook, process, strict};

static STARTING: AtomicBool = AtomicBool::new(false);
static WORLD: OnceLock<World> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

pub(super) const THREAD_LEVELS: [(i32, &str); 4] = [
    (abi::THREAD_SINGLE, "MPI_THREAD_SINGLE"),
    (abi::THREAD_FUNNELED, "MPI_THREAD_FUNNELED"),
    (abi::THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"),
    (abi::THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"),
];

struct World {
    thread_level: i32,
    main_thread: rustix::thread::Pid,
    app_number: i32,
    universe_size: i32,
}

pub fn init() -> Result<()> {
    init_thread(abi::THREAD_SINGLE).map(drop)
}

/// The runtime is always thread-safe, so the level is only recorded.
pub fn init_thread(required: i32) -> Result<i32> {
    let Some(&(thread_level, level_name)) = THREAD_LEVELS.iter().find(|level| level.0 == required) else {
        fail!(ERR_ARG, "required is {required}, which is not a thread level")
    };
    if STARTING.swap(true, Relaxed) {
        fail!(ERR_OTHER, "MPI_Init or MPI_Init_thread has already been called, and may be called only once");
    }
    let runtime = process::start(thread_level)?;
    let (world, own) = ferry_runtime::Comm::predefined(runtime)?;
    super::processes::meet_parents(&world)?;
    Object::predefine(abi::COMM_WORLD, "MPI_COMM_WORLD", Communicator::new(world));
    Object::predefine(abi::COMM_SELF, "MPI_COMM_SELF", Communicator::new(own));

    let environment = Object::<Info>::predefined(abi::INFO_ENV);
    environment.hints().set("maxprocs", runtime.size().to_string());
    environment.hints().set("thread_level", level_name);
    WORLD.get_or_init(|| World {
        thread_level,
        main_thread: rustix::thread::gettid(),
        app_number: runtime.bootstrap().app_number() as i32,
        universe_size: runtime.bootstrap().universe_size() as i32,
    });
    if hook::is_strict() {
        strict::threads::begin_world(thread_level, level_name);
    }
    Ok(thread_level)
}

pub fn finalize() -> Result<()> {
    let world = world()?;
    if FINALIZED.load(Acquire) {
        fail!(ERR_OTHER, "MPI_Finalize has already been called");
    }
    // Libraries hang their clean-up on these, and it may still use MPI.
    let comms = [abi::COMM_SELF, abi::COMM_WORLD].map(Object::<Communicator>::predefined);
    comms.iter().try_for_each(|comm| comm.delete_attributes())?;
    process::end_world(world.thread_level)?;
    comms.into_iter().for_each(Object::retire);
    if process::runtime().is_err() {
        if hook::is_strict() {
            strict::leaks::list();
        }
        // A call on one of these would wait for ranks that have gone.
        [Communicator::table(), Window::table(), File::table()].into_iter().for_each(Table::invalidate_all);
    }
    FINALIZED.store(true, Release);
    Ok(())
}

/// It ends the whole job, unless the communicator has only this process and others can outlive it.
pub fn abort(comm: Later<&Object<Communicator>>, code: i32) -> Result<()> {
    let reason = format!("MPI_Abort was called with error code {code}");
    if let (Ok(comm), Ok(runtime)) = (comm(), process::runtime())
        && runtime.tolerates_failures()
        && (comm.size() == 1 && !comm.is_inter())
        && (runtime.size() > 1 || super::processes::was_spawned())
    {
        process::die(code, &format!("rank {}: {reason}, for this process alone", runtime.rank()));
    }
    process::abort(code, &reason)
}

pub fn initialized() -> Result<bool> {
    Ok(WORLD.get().is_some())
}

pub fn finalized() -> Result<bool> {
    Ok(FINALIZED.load(Acquire))
}

pub fn query_thread() -> Result<i32> {
    Ok(world()?.thread_level)
}

pub fn is_thread_main() -> Result<bool> {
    Ok(world()?.main_thread == rustix::thread::gettid())
}

/// Where the value of a communicator's predefined attribute is. The inner `None` is an attribute that is not set.
pub(crate) fn predefined_attribute(keyval: i32, caller: &'static Abi) -> Option<Option<Address>> {
    static TAG_UB: i32 = ferry_runtime::MAX_TAG as i32;
    Some(match keyval {
        abi::TAG_UB => Some(Address::of(&TAG_UB)),
        abi::HOST => Some(Address::of(&caller.constants.proc_null)),
        abi::IO => Some(Address::of(&caller.constants.any_source)),
        abi::WTIME_IS_GLOBAL => Some(Address::of(&0_i32)),
        abi::FT => {
            let is_on = process::runtime().is_ok_and(|runtime| runtime.tolerates_failures());
            Some(Address::of(if is_on { &1_i32 } else { &0 }))
        }
        abi::LASTUSEDCODE => Some(Address::of(caller.last_used_code)),
        abi::APPNUM => WORLD.get().map(|world| Address::of(&world.app_number)),
        abi::UNIVERSE_SIZE => WORLD.get().map(|world| Address::of(&world.universe_size)),
        _ => return None,
    })
}

fn world() -> Result<&'static World> {
    let Some(world) = WORLD.get() else { fail!(ERR_OTHER, "call MPI_Init first") };
    Ok(world)
}
