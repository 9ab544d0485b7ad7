//! The cases of what a feed-forward layer needs: gates, routes, many groups, and rows that are looked up or copied.

mod cover;
mod groups;
mod hard;
mod rows;

use anygemm::{Device, Precision};

use super::Case;

/// The cases for `precisions`, all of which the device computes.
pub fn cases(device: &Device, precisions: &[Precision], quick: bool) -> Vec<Case> {
    let mut cases = hard::cases();
    cases.extend(groups::cases());
    cases.extend(rows::cases());
    cases.retain(|it| !(quick && it.slow));
    cases.extend(cover::cases(device, precisions, quick));
    cases
}
