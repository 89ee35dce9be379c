//! The collective I/O exchange: the messages of one collective call on a file.
//!
//! Every future here is awaited at once, and a task is never dropped while it waits. So the memory that a call
//! borrows outlives the call's transfers.

use ferry_datatype::{Basic, Kernel, Operation, Region};

use super::refuse::refuse;
use crate::process::Awaited;
use crate::{Blocks, Call, Comm, Error, ErrorClass, Reducer, Result, Root, Series, TypeSignature};

/// The classes that one rank may pass on to the others.
const CLASSES: [ErrorClass; 17] = {
    use ErrorClass::*;
    [
        Io,
        Access,
        Amode,
        Arg,
        BadFile,
        Conversion,
        Count,
        File,
        FileExists,
        FileInUse,
        NoMem,
        NoSpace,
        NoSuchFile,
        Quota,
        ReadOnly,
        Type,
        UnsupportedOperation,
    ]
};

/// One collective call's messages. It holds a place in the order of the communicator's collectives.
pub(super) struct Exchange {
    pub comm: Comm,
    series: Series,
}

impl Exchange {
    pub fn new(comm: &Comm) -> Self {
        Self { comm: comm.clone(), series: comm.series().typed(TypeSignature::SET_UP) }
    }

    /// Runs a blocking call.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.comm
            .runtime()
            .block_for(Awaited::Collective(&|| (self.comm.context(), Call::Barrier.outline())), future)
    }

    /// Fails on every rank if it fails on any. No rank returns before all have called it.
    pub async fn agree<T>(&self, own: Result<T>) -> Result<T> {
        self.agree_on(own, "", [0; 2]).await
    }

    /// As [`agree`](Self::agree), and it also fails unless all ranks give the same words.
    pub async fn agree_on<T>(&self, own: Result<T>, what: &str, [a, b]: [i64; 2]) -> Result<T> {
        if self.comm.size() == 1 {
            return own;
        }
        let failed = if own.is_err() { -i64::from(self.comm.rank()) } else { i64::MIN };
        match self.allreduce_max([failed, a, !a, b, !b]).await? {
            [i64::MIN, most_a, least_a, most_b, least_b] if [most_a, most_b] == [!least_a, !least_b] => own,
            [i64::MIN, ..] => refuse(ErrorClass::NotSame, format!("{what} must be the same on every rank")),
            [first, ..] => {
                let theirs = self.broadcast_error(-first as u32, own.as_ref().err()).await?;
                own.and(Err(theirs))
            }
        }
    }

    /// Gives every rank's words, in rank order.
    pub async fn allgather<const N: usize>(&self, own: [u64; N]) -> Result<Vec<[u64; N]>> {
        let mut all = vec![own; self.comm.size() as usize];
        let call = Call::Allgather { send: None, receive: blocks(&mut all) };
        self.series.run(&call).await.map(|()| all)
    }

    /// Gives each rank its own of these, and gets one from each.
    pub async fn alltoall<const N: usize>(&self, mut own: Vec<[u64; N]>) -> Result<Vec<[u64; N]>> {
        let mut theirs = own.clone();
        let call = Call::Alltoall { send: Some(blocks(&mut own)), receive: blocks(&mut theirs) };
        self.series.run(&call).await.map(|()| theirs)
    }

    /// Sends and receives all of these. Messages between two ranks match in the order of the lists.
    pub async fn send_receive(
        &self,
        sends: Vec<(usize, &[u8])>,
        receives: Vec<(usize, &mut [u8])>,
    ) -> Result<()> {
        // SAFETY: see the top of the file. A send only reads.
        let to_send = |data: &[u8]| unsafe { Region::bytes(data.as_ptr().cast_mut(), data.len()) };
        let call = Call::Neighbours {
            sends: sends.into_iter().map(|(rank, data)| (rank, to_send(data))).collect(),
            receives: receives.into_iter().map(|(rank, space)| (rank, lend(space))).collect(),
        };
        self.series.run(&call).await
    }

    pub async fn broadcast(&self, bytes: &mut [u8], root: u32) -> Result<()> {
        self.series.run(&Call::Broadcast { buffer: lend(bytes), root: Root::Rank(root as usize) }).await
    }

    pub async fn allreduce_max<const N: usize>(&self, mut words: [i64; N]) -> Result<[i64; N]> {
        let kernel = Kernel::find(Operation::Max, Basic::Int64.datatype()).expect("an operation on integers");
        // SAFETY: see the top of the file.
        let receive = unsafe { Region::bytes(words.as_mut_ptr().cast(), 8 * N) };
        self.series
            .run(&Call::Allreduce { send: None, receive, reducer: Reducer::predefined(kernel) })
            .await?;
        Ok(words)
    }

    async fn broadcast_error(&self, from: u32, own: Option<&Error>) -> Result<Error> {
        let mut message = own.map_or("", Error::message).as_bytes().to_vec();
        let class = own.and_then(|own| CLASSES.iter().position(|class| *class == own.class()));
        let mut head = [class.unwrap_or(0), message.len()].map(usize::to_le_bytes);
        self.broadcast(head.as_flattened_mut(), from).await?;
        let [class, len] = head.map(usize::from_le_bytes);
        message.resize(len, 0);
        self.broadcast(&mut message, from).await?;
        Ok(Error::new(CLASSES[class], format!("on rank {from}, {}", String::from_utf8_lossy(&message))))
    }
}

fn lend(bytes: &mut [u8]) -> Region {
    // SAFETY: see the top of the file.
    unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) }
}

fn blocks<const N: usize>(words: &mut [[u64; N]]) -> Blocks {
    // SAFETY: see the top of the file.
    unsafe { Blocks::equal(words.as_mut_ptr().cast(), N, Basic::Int64.datatype(), words.len()) }
}
