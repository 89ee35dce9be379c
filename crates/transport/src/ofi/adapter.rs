//! The adapters that only libfabric drives well.

use std::fs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Native {
    Slingshot,
    Efa,
    OmniPath,
}

impl Native {
    /// Asks the kernel. Loading libfabric to ask would slow every job.
    pub fn of_this_machine() -> Option<Self> {
        let devices =
            |class: &str| fs::read_dir(format!("/sys/class/{class}")).into_iter().flatten().flatten();
        let driven = |device: fs::DirEntry| match device
            .path()
            .join("device/driver")
            .read_link()
            .ok()?
            .file_name()?
            .to_str()?
        {
            "efa" => Some(Self::Efa),
            "hfi1" => Some(Self::OmniPath),
            _ => None,
        };
        devices("cxi").next().map(|_| Self::Slingshot).or_else(|| devices("infiniband").find_map(driven))
    }
}
