//! Blocking collectives on plain memory, for making communicators, windows and files.

use std::collections::BTreeMap;

use ferry_collective::{Blocks, Call, Reducer, Root};
use ferry_datatype::{Basic, Kernel, Operation, Region};

use super::signature::TypeSignature;
use crate::{Comm, Result};

/// On an intercommunicator, the data comes from the other group.
impl Comm {
    pub fn barrier(&self) -> Result<()> {
        self.collective(&Call::Barrier)
    }

    /// Broadcasts within one group.
    pub fn broadcast_bytes(&self, bytes: &mut [u8], root: u32) -> Result<()> {
        // SAFETY: the call blocks, so the borrow outlives it.
        let buffer = unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) };
        self.collective(&Call::Broadcast { buffer, root: Root::Rank(root as usize) })
    }

    /// Gathers every rank's bytes, in rank order. All ranks give as many.
    pub fn allgather_bytes(&self, own: &[u8]) -> Result<Vec<u8>> {
        let ranks = self.peers().size() as usize;
        let mut all = vec![0; ranks * own.len()];
        // SAFETY: the call blocks, so both buffers outlive it, and it only reads `own`.
        let call = unsafe {
            let send = Some(Region::bytes(own.as_ptr().cast_mut(), own.len()));
            Call::Allgather {
                send,
                receive: Blocks::equal(all.as_mut_ptr(), own.len(), Basic::Byte.datatype(), ranks),
            }
        };
        self.typed_collective(&call, self.remote_group().is_none().then_some(TypeSignature::SET_UP))
            .map(|()| all)
    }

    /// Sends each message to its rank. Gives the messages for this one, joined in the order of their senders.
    pub fn deliver_bytes(&self, messages: &BTreeMap<u32, Vec<u8>>) -> Result<Vec<u8>> {
        let ranks = self.peers().size();
        let message = |to| messages.get(&to).map_or(&[][..], Vec::as_slice);
        let mut sent: Vec<u64> = (0..ranks).map(|to| message(to).len() as u64).collect();
        let mut lengths = vec![0; sent.len()];
        // SAFETY: the call blocks, so both vectors outlive it.
        let [send, receive] = [&mut sent, &mut lengths].map(|words| unsafe {
            Blocks::equal(words.as_mut_ptr().cast(), 1, Basic::Int64.datatype(), ranks as usize)
        });
        self.collective(&Call::Alltoall { send: Some(send), receive })?;

        let mut received: Vec<Vec<u8>> = lengths.iter().map(|len| vec![0; *len as usize]).collect();
        // SAFETY: as above, and the messages are only read.
        let region = |start: *const u8, len| unsafe { Region::bytes(start.cast_mut(), len) };
        let send = Blocks::varying((0..ranks).map(message).map(|it| region(it.as_ptr(), it.len())).collect());
        let receive =
            Blocks::varying(received.iter_mut().map(|it| region(it.as_mut_ptr(), it.len())).collect());
        self.collective(&Call::Alltoall { send: Some(send), receive }).map(|()| received.concat())
    }

    pub fn allreduce_words<const N: usize>(
        &self,
        mut own: [i64; N],
        operation: Operation,
    ) -> Result<[i64; N]> {
        let kernel = Kernel::find(operation, Basic::Int64.datatype()).expect("an operation on integers");
        let mut result = [0; N];
        // SAFETY: the call blocks, so both arrays outlive it.
        let [send, receive] =
            [&mut own, &mut result].map(|words| unsafe { Region::bytes(words.as_mut_ptr().cast(), 8 * N) });
        self.collective(&Call::Allreduce {
            send: Some(send),
            receive,
            reducer: Reducer::predefined(kernel),
        })?;
        Ok(result)
    }
}
