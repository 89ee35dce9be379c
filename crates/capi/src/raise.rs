//! Hands an error to the right error handler.

use crate::abi::{self, Abi, Family, Handle};
use crate::error::{self, Error};
use crate::objects::{
    Communicator, Errhandler, File, Held, Kind, Message, Object, Session, Window, bequeathed_errhandler,
    default_file_handler,
};
use crate::process;

/// The object that an error is raised on.
#[derive(Clone, Copy)]
pub enum Scope {
    None,
    Communicator(Handle),
    /// The communicator that had this context has been freed.
    Freed(u64),
    Window(Handle),
    File(Handle),
    Session(Handle),
    /// The call was given a handler for the object that it makes.
    Errhandler(Handle),
    /// The tool interface has no handlers.
    Tool,
}

impl Scope {
    /// The object whose requests have this context.
    pub fn of_context(context: u64) -> Scope {
        // A communicator's collectives have the odd context after its own.
        let context = context & !1;
        (Object::<Window>::with_context(context).map(Scope::Window))
            .or_else(|| Object::<File>::with_context(context).map(Scope::File))
            .or_else(|| Object::<Communicator>::with_context(context).map(Scope::Communicator))
            .unwrap_or(Scope::Freed(context))
    }

    /// The communicator on which a message was probed.
    #[cold]
    pub fn of_message(handle: Handle) -> Scope {
        let context = || process::runtime().ok()?.message_context(Object::<Message>::find(handle)?.0?).ok();
        context().map_or(Scope::None, Scope::of_context)
    }
}

/// Calls the error handler, and gives the code for `call` to return if the handler does.
#[cold]
#[inline(never)]
pub fn raise(error: Error, call: &str, scope: Scope, caller: &Abi) -> i32 {
    // A context that no handle ever had, such as that of a communicator that could not be made, is the call's own.
    let is_known = |own: &Scope| !matches!(own, Scope::Freed(_)) || handler(*own).is_some();
    let scope = error.scope().filter(is_known).unwrap_or(scope);
    if let Scope::Tool = scope {
        let class = error::predefined(error.class()).filter(|class| class.name.starts_with("MPI_T_"));
        return caller.export_value(Family::ErrorCode, class.map_or(abi::T_ERR_INVALID, |class| class.value));
    }
    let code = caller.export_value(Family::ErrorCode, error.to_code(call));
    invoke(scope, code, &error.describe(call), caller);
    code
}

/// Calls the scope's error handler. `code` is in the caller's ABI.
pub fn invoke(scope: Scope, code: i32, description: &str, caller: &Abi) {
    let (handler, target) = handler(scope).or_else(general_handler).unzip();
    match handler.as_deref().map_or(&Errhandler::Fatal, |handler| &**handler) {
        Errhandler::Return => {}
        Errhandler::User { function, relay, .. } => {
            let (kind, handle) = target.unwrap_or_default();
            relay.route(Errhandler::place(kind), *function).handle_error(handle, code, caller)
        }
        Errhandler::Fatal => {
            let class = error::class_of(caller.import_value(Family::ErrorCode, code));
            let status = class
                .map(|class| caller.export_value(Family::ErrorCode, class))
                .filter(|class| (1..=125).contains(class));
            process::abort(status.unwrap_or(1), description)
        }
    }
}

/// The name of an object's kind, and its handle.
type Target = (&'static str, Handle);

fn null<K: Kind>() -> Target {
    (K::NAME, K::NULL)
}

/// The handler and the object to give it, unless the scope names no live object.
fn handler(scope: Scope) -> Option<(Held<Errhandler>, Target)> {
    fn of<K: Kind>(handle: Handle) -> Option<(Held<Errhandler>, Target)> {
        Object::<K>::find(handle).map(|object| (object.errhandler(), (K::NAME, handle)))
    }
    match scope {
        Scope::None | Scope::Tool => None,
        Scope::Communicator(handle) => of::<Communicator>(handle),
        Scope::Freed(context) => Some((bequeathed_errhandler(context)?, null::<Communicator>())),
        Scope::Window(handle) => of::<Window>(handle),
        Scope::Session(handle) => of::<Session>(handle),
        Scope::File(handle) => of::<File>(handle).or_else(|| Some((default_file_handler(), null::<File>()))),
        Scope::Errhandler(handle) => {
            let handler = Object::<Errhandler>::find(handle)?;
            let for_sessions = matches!(**handler, Errhandler::User { kind, .. } if kind == Session::NAME);
            Some((handler.hold(), if for_sessions { null::<Session>() } else { null::<Communicator>() }))
        }
    }
}

/// The handler for an error that belongs to no object. MPI 4 moved these from `MPI_COMM_WORLD` to `MPI_COMM_SELF`, and
/// older programs set only the first.
fn general_handler() -> Option<(Held<Errhandler>, Target)> {
    let chosen = |handle| {
        Some((Object::<Communicator>::find(handle)?.chosen_errhandler()?, (Communicator::NAME, handle)))
    };
    chosen(abi::COMM_SELF).or_else(|| chosen(abi::COMM_WORLD))
}
