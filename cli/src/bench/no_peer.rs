//! In place of the peer, in a build without CUDA.

use anygemm::{Device, Problem};
use anyhow::{Result, bail};

use super::rig::Sets;
use super::timing::Timer;

pub enum Peer {}

impl Peer {
    pub const WORKSPACE_BYTES: u64 = 0;

    pub fn beside(_: &Device) -> Result<Self> {
        bail!("this command was built without its `cuda` feature")
    }

    pub fn fastest(&mut self, _: &Problem, _: &Sets<'_>) -> Result<Timer> {
        match *self {}
    }
}
