//! Errors that come after their call has returned, as all do in a page.
//!
//! Such an error spoils the buffer that the call wrote, and whatever is then computed from that
//! buffer. So it reaches the read that would otherwise give wrong numbers, and no other.

use std::collections::VecDeque;
use std::sync::Mutex;

use anygemm_core::{Error, Result};
use futures_util::FutureExt;

use super::errors::{Verdict, lock};

/// What has happened to buffers of type `B` since the oldest verdict that hasn't come.
pub(super) struct LateErrors<B>(Mutex<State<B>>);

struct State<B> {
    events: VecDeque<Event<B>>,
    /// The first error among the verdicts since the last write.
    unclaimed: Option<Error>,
    spoilt: Vec<(B, Error)>,
}

enum Event<B> {
    Verdict(Verdict),
    /// The calls since the last write computed this buffer from those.
    Write(B, Vec<B>),
}

impl<B: Clone + PartialEq> LateErrors<B> {
    pub fn new() -> Self {
        Self(Mutex::new(State { events: VecDeque::new(), unclaimed: None, spoilt: Vec::new() }))
    }

    /// Gives the verdict if it has come, and else keeps it for the next [`Self::wrote`].
    pub fn expect(&self, verdict: Verdict) -> Result<()> {
        verdict.clone().now_or_never().unwrap_or_else(|| {
            lock(&self.0).events.push_back(Event::Verdict(verdict));
            Ok(())
        })
    }

    pub fn wrote<'a>(&self, buffer: &B, from: impl IntoIterator<Item = &'a B>)
    where
        B: 'a,
    {
        let mut state = lock(&self.0);
        if !(state.events.is_empty() && state.spoilt.is_empty()) {
            let from = from.into_iter().cloned().collect();
            state.events.push_back(Event::Write(buffer.clone(), from));
            state.advance();
        }
    }

    /// Waits for the verdicts so far. Then it gives, and forgets, what spoilt the buffers that `matter`.
    pub async fn settle(&self, matter: impl Fn(&B) -> bool) -> Result<()> {
        let verdict = |event: &Event<B>| match event {
            Event::Verdict(verdict) => Some(verdict.clone()),
            Event::Write(..) => None,
        };
        let verdicts: Vec<_> = lock(&self.0).events.iter().filter_map(verdict).collect();
        for verdict in verdicts {
            // `advance` finds whose error it is.
            let _ = verdict.await;
        }
        let mut state = lock(&self.0);
        state.advance();
        let errors: Vec<_> = state.spoilt.extract_if(.., |(buffer, _)| matter(buffer)).collect();
        errors.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))
    }
}

impl<B: PartialEq> State<B> {
    /// Goes through the events, up to the first verdict that hasn't come.
    fn advance(&mut self) {
        while let Some(event) = self.events.pop_front() {
            match event {
                Event::Verdict(verdict) => match verdict.clone().now_or_never() {
                    Some(outcome) => self.unclaimed = self.unclaimed.take().or(outcome.err()),
                    None => return self.events.push_front(Event::Verdict(verdict)),
                },
                Event::Write(buffer, from) => {
                    let inherited = self.spoilt.iter().find(|(it, _)| from.contains(it));
                    let error = inherited.map(|it| it.1.clone()).or(self.unclaimed.take());
                    if self.spoilt.iter().all(|(it, _)| *it != buffer) {
                        self.spoilt.extend(error.map(|error| (buffer, error)));
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_channel::oneshot::channel;
    use pollster::block_on;

    use super::*;

    #[test]
    fn an_error_reaches_only_what_was_computed_from_its_call() {
        let (errors, failure) = (LateErrors::new(), Err(Error::Driver("destroyed".into())));
        let call = |buffer: char, from: char| {
            let (sender, receiver) = channel();
            errors.expect(receiver.map(Result::unwrap).boxed().shared()).unwrap();
            errors.wrote(&buffer, [&from]);
            sender
        };
        let calls = [call('w', 'a'), call('x', 'a'), call('y', 'x'), call('z', 'w')];
        for (sender, outcome) in calls.into_iter().zip([Ok(()), failure.clone(), Ok(()), Ok(())]) {
            sender.send(outcome).unwrap();
        }
        let read = |buffer| block_on(errors.settle(|it| *it == buffer));
        assert_eq!(['w', 'z', 'y', 'x'].map(read), [Ok(()), Ok(()), failure.clone(), failure]);
        assert_eq!(block_on(errors.settle(|_| true)), Ok(()));
    }
}
