//! Submitting and waiting.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anygemm_core::internal::runner::Runner;
use anygemm_core::{Error, Result};
use anygemm_shaders::PARAMETER_WORDS;

use super::bind::{Bound, BoundPass};
use super::runner::Wgpu;
use super::wgpu;

impl Wgpu {
    pub(super) fn encode_and_submit(
        &self,
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<()> {
        let commands = self.catch(|| self.encode(encode))?;
        self.submit_each(vec![commands])
    }

    pub(super) fn submit(&self, launches: &[Bound]) -> Result<()> {
        self.submit_each(self.commands(launches, None)?)
    }

    /// Natively, waits for all that was submitted. A browser needs no waiting to make progress.
    pub(super) fn wait(&self) -> Result<()> {
        if cfg!(all(panic = "abort", not(target_family = "wasm"))) {
            return self.wait_without_polling();
        }
        // `poll` panics if the driver reports a lost device while it waits.
        let poll = AssertUnwindSafe(|| self.device().poll(wgpu::PollType::wait_indefinitely()));
        match catch_unwind(poll) {
            Ok(Err(error)) if !cfg!(target_family = "wasm") => {
                Err(Error::Driver(error.to_string()))
            }
            Ok(_) => Ok(()),
            Err(_) => Err(Error::DeviceLost("the driver failed while work was running".into())),
        }
    }

    /// For a program that can't catch `poll`'s panic. A submission also notices finished work, and
    /// a lost device is no panic there. Waking late costs up to one `NAP`.
    #[doc(hidden)]
    pub fn wait_without_polling(&self) -> Result<()> {
        const NAP: Duration = Duration::from_micros(100);
        let (sender, done) = mpsc::channel();
        self.queue().on_submitted_work_done(move || sender.send(()).unwrap_or_default());
        loop {
            self.catch(|| self.queue().submit([]))?;
            if done.recv_timeout(NAP) != Err(RecvTimeoutError::Timeout) {
                return Ok(());
            }
            // This fails on a lost device, whose work may never be called done.
            self.uniforms(&[[0; PARAMETER_WORDS]])?;
        }
    }

    /// How many command buffers have been submitted, each by itself.
    #[doc(hidden)]
    pub fn submissions(&self) -> u64 {
        self.shared.submissions.load(Ordering::Relaxed)
    }

    /// The launches as submissions that each end before a watchdog would. `clock` gets a timestamp
    /// before the first and after the last.
    pub(super) fn commands(
        &self,
        launches: &[Bound],
        clock: Option<&wgpu::QuerySet>,
    ) -> Result<Vec<wgpu::CommandBuffer>> {
        let most_work = self.target().limits.map_or(u64::MAX, |limits| limits.work);
        let batches = batches(launches.iter().flat_map(|launch| &launch.passes), most_work);
        let encode = |(index, batch): (usize, &Vec<&BoundPass>)| {
            let (first, last) = (index == 0, index + 1 == batches.len());
            let timestamp_writes =
                clock.filter(|_| first || last).map(|query_set| wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: first.then_some(0),
                    end_of_pass_write_index: last.then_some(1),
                });
            self.encode(|encoder| {
                let descriptor =
                    wgpu::ComputePassDescriptor { label: Some("anygemm"), timestamp_writes };
                let mut pass = encoder.begin_compute_pass(&descriptor);
                batch.iter().for_each(|it| it.record(&mut pass));
            })
        };
        self.catch(|| batches.iter().enumerate().map(encode).collect())
    }

    fn encode(&self, encode: impl FnOnce(&mut wgpu::CommandEncoder)) -> wgpu::CommandBuffer {
        let mut encoder = self.device().create_command_encoder(&Default::default());
        encode(&mut encoder);
        encoder.finish()
    }

    pub(super) fn submit_each(&self, commands: Vec<wgpu::CommandBuffer>) -> Result<()> {
        self.shared.submissions.fetch_add(commands.len() as u64, Ordering::Relaxed);
        self.catch(|| {
            for submission in commands {
                self.queue().submit([submission]);
            }
        })
    }
}

/// The passes in order, in at least one batch. Only a batch of one pass may exceed `most_work`.
fn batches<'a>(
    passes: impl Iterator<Item = &'a BoundPass>,
    most_work: u64,
) -> Vec<Vec<&'a BoundPass>> {
    let (mut batches, mut batch, mut work) = (Vec::new(), Vec::new(), 0);
    for pass in passes {
        work += pass.work;
        if work > most_work && !batch.is_empty() {
            batches.push(std::mem::take(&mut batch));
            work = pass.work;
        }
        batch.push(pass);
    }
    batches.push(batch);
    batches
}
