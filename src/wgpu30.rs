//! anygemm inside a program that uses wgpu 30, as Bevy and Burn do.
//!
//! It has the items of the module for wgpu 31, from the same source. Only [`on_device`] makes a
//! device of this version: [`Device::auto`](crate::Device::auto) never does.

#[allow(clippy::duplicate_mod)]
#[path = "wgpu/embed.rs"]
mod embed;

use anygemm_wgpu::v30 as backend;

pub use self::embed::*;
