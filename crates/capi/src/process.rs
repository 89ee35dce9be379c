//! What belongs to the whole process.

/// Ends the job with `status`, and says why.
pub fn abort(status: i32, reason: &str) -> ! {
    eprintln!("ferry: {reason}");
    std::process::exit(status)
}
