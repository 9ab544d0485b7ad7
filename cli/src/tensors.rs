//! `anygemm tensors`: what a model holds.

use std::path::PathBuf;

use anygemm::internal::arrays::Rules;
use anygemm_files::Model;
use anyhow::{Context, Result};

use crate::report::{self, say};

/// List a model's tensors, and say which can't be used
#[derive(clap::Args)]
pub struct Tensors {
    /// A safetensors, GGUF or .npz file, a shard, an index or a folder
    model: PathBuf,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

impl Tensors {
    pub fn run(&self) -> Result<()> {
        let model = Model::open(&self.model).with_context(|| self.model.display().to_string())?;
        if let Some(caveat) = model.caveat() {
            log::warn!("{caveat}");
        }
        let entries = model.entries();
        if self.json {
            return report::json(&entries);
        }
        // A file's names may hold anything, such as a terminal's escapes.
        let rows = entries.iter().map(|it| {
            [it.name.escape_debug().to_string(), it.kind.clone(), Rules::Command.show(&it.shape)]
        });
        let rows: Vec<_> = rows.collect();
        let widest = |column: usize| rows.iter().map(|it| it[column].chars().count()).max();
        let [names, kinds, shapes] = [0, 1, 2].map(|it| widest(it).unwrap_or(0).min(100));
        for ([name, kind, shape], entry) in rows.iter().zip(&entries) {
            let usable = if entry.quantised { "usable, quantised" } else { "usable" };
            let verdict = entry.reason.as_ref().map_or(usable.into(), |why| {
                format!("not usable: {}", why.replace(char::is_control, " "))
            });
            say!("{name:names$}  {kind:kinds$}  {shape:shapes$}  {verdict}")?;
        }
        let usable = entries.iter().filter(|it| it.usable).count();
        say!("{usable} of {} tensors can be used", entries.len())
    }
}
