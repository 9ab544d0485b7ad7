//! A card and a stream on it, and what lives there.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use anygemm_core::internal::launch::Region;
use anygemm_core::{Error, Result};

use super::ffi::{Handle, NON_BLOCKING, Runtime};

/// A card, and the stream that is its queue.
pub struct Card {
    pub hip: &'static Runtime,
    pub ordinal: i32,
    pub stream: Handle,
    owns_stream: bool,
}

// SAFETY: any thread may use a stream once it has made the card current, which `call` does.
unsafe impl Send for Card {}
// SAFETY: as above.
unsafe impl Sync for Card {}

impl Card {
    /// Without a `stream`, it makes one of its own.
    pub fn new(hip: &'static Runtime, ordinal: i32, stream: Option<Handle>) -> Result<Self> {
        let mut card =
            Self { hip, ordinal, stream: stream.unwrap_or(null_mut()), owns_stream: false };
        if stream.is_none() {
            let mut own = null_mut();
            // SAFETY: it only writes the handle.
            card.call(|hip| unsafe { (hip.hipStreamCreateWithFlags)(&mut own, NON_BLOCKING) })?;
            (card.stream, card.owns_stream) = (own, true);
        }
        Ok(card)
    }

    /// Makes the card this thread's current one, and then makes a call.
    pub fn call(&self, call: impl FnOnce(&Runtime) -> i32) -> Result<()> {
        // SAFETY: it takes only a number.
        self.hip.check(unsafe { (self.hip.hipSetDevice)(self.ordinal) })?;
        self.hip.check(call(self.hip))
    }

    pub fn finish(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.call(|hip| unsafe { (hip.hipStreamSynchronize)(self.stream) })
    }

    /// The seconds that the card takes over what `queue` puts on the stream.
    pub fn time(&self, queue: impl FnOnce() -> Result<()>) -> Result<f64> {
        let (mut events, mut ms) = ([null_mut(); 2], 0.0);
        // SAFETY: each event is made before it is used, and destroyed after.
        unsafe {
            let measure = || {
                events
                    .iter_mut()
                    .try_for_each(|event| self.call(|hip| (hip.hipEventCreate)(event)))?;
                let [start, end] = events;
                self.call(|hip| (hip.hipEventRecord)(start, self.stream))?;
                queue()?;
                self.call(|hip| (hip.hipEventRecord)(end, self.stream))?;
                self.call(|hip| (hip.hipEventSynchronize)(end))?;
                self.call(|hip| (hip.hipEventElapsedTime)(&mut ms, start, end))
            };
            let outcome = measure();
            events
                .into_iter()
                .filter(|it| !it.is_null())
                .for_each(|it| _ = (self.hip.hipEventDestroy)(it));
            outcome.map(|()| f64::from(ms) / 1e3)
        }
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        if self.owns_stream {
            // SAFETY: nothing else has the stream, and the runtime lets its work finish.
            let _ = self.call(|hip| unsafe { (hip.hipStreamDestroy)(self.stream) });
        }
    }
}

/// A shared handle to memory on a card.
#[derive(Clone)]
pub struct Buffer(Arc<Memory>);

struct Memory {
    card: Arc<Card>,
    address: u64,
    bytes: u64,
}

impl Buffer {
    pub(super) fn zeros(card: &Arc<Card>, bytes: u64) -> Result<Self> {
        let too_much = || Error::OutOfMemory(format!("{bytes} more bytes don't fit the card"));
        let size =
            bytes.max(1).checked_next_multiple_of(16).and_then(|it| usize::try_from(it).ok());
        let (size, mut start) = (size.ok_or_else(too_much)?, null_mut());
        // SAFETY: it only writes the pointer.
        match card.call(|hip| unsafe { (hip.hipMalloc)(&mut start, size) }) {
            Err(Error::OutOfMemory(_)) => Err(too_much()),
            other => other,
        }?;
        let buffer = Self(Arc::new(Memory {
            card: card.clone(),
            address: start as u64,
            bytes: size as u64,
        }));
        // SAFETY: the range is the new memory.
        card.call(|hip| unsafe { (hip.hipMemsetAsync)(start, 0, size, card.stream) })
            .map(|()| buffer)
    }

    /// The device pointer.
    pub fn address(&self) -> u64 {
        self.0.address
    }

    pub(super) fn region(&self) -> Region {
        Region { space: 0, address: self.0.address, bytes: self.0.bytes }
    }

    /// Only one stream orders the uses of a buffer.
    pub(super) fn check_on(&self, card: &Arc<Card>) -> Result<()> {
        let foreign = || Error::InvalidArgument("the buffer belongs to another device".into());
        Arc::ptr_eq(&self.0.card, card).then_some(()).ok_or_else(foreign)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: nothing else has the memory, and freeing it waits for the card's work.
        let _ = self.card.call(|hip| unsafe { (hip.hipFree)(self.address as Handle) });
    }
}

/// A kernel that is loaded on a card.
pub struct Function {
    card: Arc<Card>,
    module: Handle,
    pub handle: Handle,
}

// SAFETY: any thread may launch a function.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Function {
    /// `code` is what hiprtc made for this card.
    pub fn load(card: &Arc<Card>, code: &[u8], name: &str) -> Result<Self> {
        let name = CString::new(name).map_err(|error| Error::Driver(error.to_string()))?;
        let mut module = null_mut();
        // SAFETY: the code is a whole object, which says how long it is.
        card.call(|hip| unsafe { (hip.hipModuleLoadData)(&mut module, code.as_ptr().cast()) })?;
        let mut function = Self { card: card.clone(), module, handle: null_mut() };
        // SAFETY: the module is loaded, and the name ends with a zero.
        card.call(|hip| unsafe {
            (hip.hipModuleGetFunction)(&mut function.handle, module, name.as_ptr())
        })?;
        Ok(function)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: once the card is idle, no stream still runs the module.
        let _ = self.card.call(|hip| unsafe {
            (hip.hipDeviceSynchronize)();
            (hip.hipModuleUnload)(self.module)
        });
    }
}
