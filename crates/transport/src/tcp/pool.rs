//! Buffers that connections borrow while a frame is partly read or written, so that an idle one holds none.

#[derive(Default)]
pub struct Pool(Vec<Vec<u8>>);

const MOST_SPARE: usize = 8;

impl Pool {
    /// Gives `buffer` memory, unless it has some.
    #[inline]
    pub fn lend(&mut self, buffer: &mut Vec<u8>) {
        if buffer.capacity() == 0 {
            *buffer = self.0.pop().unwrap_or_default();
        }
    }

    /// Takes the memory back, unless it holds something.
    #[inline]
    pub fn reclaim(&mut self, buffer: &mut Vec<u8>) {
        if buffer.is_empty() && buffer.capacity() > 0 {
            let spare = std::mem::take(buffer);
            self.0.extend((self.0.len() < MOST_SPARE).then_some(spare));
        }
    }
}
