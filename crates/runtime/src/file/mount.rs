//! Which kind of file system a file is on.
//!
//! The kind comes from the mount's type, and not from `statfs`, which on 9p gives that of the server's disk.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileSystem {
    Ext4,
    OtherLocal,
    Lustre,
    Gpfs,
    /// Any other whose clients keep their caches coherent, as POSIX asks.
    OtherCoherent,
    Nfs,
    BeeGfs,
    /// FUSE, SMB and 9p. Their caches depend on the mount, and the kernel lets `O_DIRECT` have any alignment.
    Remote,
    Unknown,
}

impl FileSystem {
    pub fn of(file: &fs::File) -> Self {
        mount_type(file).map_or(Self::Unknown, |name| Self::named(&name))
    }

    pub fn is_local(self) -> bool {
        matches!(self, Self::Ext4 | Self::OtherLocal)
    }

    /// Whether a read on any host sees every write that has ended.
    pub fn is_coherent(self) -> bool {
        self.is_local() || matches!(self, Self::Lustre | Self::Gpfs | Self::OtherCoherent)
    }

    fn named(name: &str) -> Self {
        // FUSE's types are such as `fuse.sshfs`.
        match name.split_once('.').map_or(name, |(driver, _)| driver) {
            "ext2" | "ext3" | "ext4" => Self::Ext4,
            "xfs" | "btrfs" | "zfs" | "f2fs" | "bcachefs" | "tmpfs" | "ramfs" | "rootfs" | "overlay"
            | "vfat" | "exfat" | "ntfs3" | "squashfs" | "erofs" | "iso9660" => Self::OtherLocal,
            "lustre" => Self::Lustre,
            "gpfs" => Self::Gpfs,
            "ceph" | "gfs2" | "ocfs2" | "wekafs" => Self::OtherCoherent,
            "nfs" | "nfs4" => Self::Nfs,
            "beegfs" => Self::BeeGfs,
            "fuse" | "fuseblk" | "virtiofs" | "cifs" | "smb3" | "9p" => Self::Remote,
            _ => Self::Unknown,
        }
    }
}

fn mount_type(file: &fs::File) -> Option<String> {
    let facts = fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", file.as_raw_fd())).ok()?;
    let id = facts.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
    type_in(BufReader::new(fs::File::open("/proc/thread-self/mountinfo").ok()?), id)
}

/// A line starts with the mount's id, and has its type after a lone dash. Paths may hold any byte but a blank.
fn type_in(mounts: impl BufRead, id: &str) -> Option<String> {
    let start = format!("{id} ");
    let line = mounts.split(b'\n').map_while(Result::ok).find(|line| line.starts_with(start.as_bytes()))?;
    String::from_utf8_lossy(&line).split(' ').skip_while(|field| *field != "-").nth(1).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_found_by_its_id() {
        let mounts = b"31 1 8:1 / /caf\xe9 rw - ext4 /dev/sda1 rw\n\
                       3 31 0:52 / /a\\040-\\040b rw shared:7 master:2 - fuse.sshfs me@far: rw\n\
                       40 31 0:53 / /new rw - newfs none rw\n";
        let kind = |id| type_in(&mounts[..], id).map(|name| FileSystem::named(&name));
        assert_eq!(kind("31"), Some(FileSystem::Ext4));
        assert_eq!(kind("3"), Some(FileSystem::Remote));
        assert_eq!(kind("40"), Some(FileSystem::Unknown));
        assert_eq!(kind("4"), None);
    }
}
